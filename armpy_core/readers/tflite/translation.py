"""Makes a Model of one signature: its public names, its calls and its state."""

from collections.abc import Mapping, Sequence

import numpy as np

from armpy_core.graph import Array, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.ops.registry import require
from armpy_core.readers.model import Call, Model, OnHost
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.tflite.bindings import item
from armpy_core.readers.tflite.file import File, Signature, Subgraph
from armpy_core.readers.tflite.scope import Scope, Translation, fresh, renaming
from armpy_core.readers.tflite.tensors import FileTensor, as_pairs
from armpy_core.readers.tflite.variables import first_value

# Backends have no complex type, so the host converts what enters and leaves.
_TO_PAIRS = OnHost(lambda numbers: [as_pairs(numbers)])
_TO_COMPLEX = OnHost(
    lambda pairs: [np.array(pairs, order="C").view(np.result_type(pairs, np.complex64))[..., 0]],
    foldable=False,
)


def translate(file: File, names: Signature, metadata: Mapping[str, str]) -> Model:
    graph = file.subgraph(names.subgraph)
    inputs = public_names(graph, names.inputs, graph.inputs)
    outputs = public_names(graph, names.outputs, graph.outputs)
    require(outputs, "the model has no outputs")
    require(sorted(inputs.values()) == sorted(set(graph.inputs)), "the signature names other inputs")
    translation = Translation(file, {*inputs, *outputs})
    scope = Scope(translation, graph, (names.subgraph,))
    _take_inputs(scope, inputs)
    scope.add_operators(
        {i: name for name, i in outputs.items() if name not in inputs and not graph.tensors[i].is_complex}
    )
    _publish(scope, outputs)
    state = _state(scope)
    return Model(
        inputs={name: _public_info(name, graph.tensors[index]) for name, index in inputs.items()},
        outputs={name: _public_info(name, graph.tensors[index]) for name, index in outputs.items()},
        constants=translation.constants,
        calls=scope.calls,
        state=state,
        unsupported=translation.unsupported,
        unranked=frozenset(name for name, index in outputs.items() if not graph.tensors[index].has_rank),
        metadata=metadata,
    )


def public_names(graph: Subgraph, named: Mapping[str, int], indices: Sequence[int]) -> dict[str, int]:
    """The signature's names, and the tensors' own for those it leaves out."""
    public = dict(named)
    for name, index in named.items():
        item(graph.tensors, index, "tensor")
        require(name, "the signature has an empty name")
    for index in indices:
        if index not in public.values():
            public[fresh(graph.tensors[index].name or f"tensor_{index}", public)] = index
    return public


def _public_info(name: str, tensor: FileTensor) -> TensorInfo:
    info = tensor.info
    shape = [
        f"{name}_{axis}" if axis in tensor.dynamic_axes else size for axis, size in enumerate(info.shape)
    ]
    return TensorInfo(shape, info.dtype, info.quantization)


def _take_inputs(scope: Scope, inputs: Mapping[str, int]) -> None:
    for name, index in inputs.items():
        tensor = scope.tensors[index]
        require_size(tensor.info.shape, tensor.info.dtype.itemsize)
        scope.note_unsupported(name, [index])
        scope.present[index] = name
        if tensor.is_complex:
            scope.calls.append(Call(name, (name,), (scope.write(index),), lambda b, x: _TO_PAIRS))


def _publish(scope: Scope, outputs: Mapping[str, int]) -> None:
    """Give their public names to outputs that have another: inputs, constants, repeated and complex ones."""
    sources = {name: scope.read(index, f"output {name!r}") for name, index in outputs.items()}
    numbers = [name for name, index in outputs.items() if scope.tensors[index].is_complex]
    if renamed := {name: source for name, source in sources.items() if name not in (source, *numbers)}:
        scope.calls.append(renaming("outputs", [*renamed.values()], [*renamed]))
    scope.calls += [Call(name, (sources[name],), (name,), lambda b, x: _TO_COMPLEX) for name in numbers]
    for name, index in outputs.items():
        scope.note_unsupported(name, [index])


def _state(scope: Scope) -> dict[str, tuple[str, Array]]:
    """A variable that nothing can assign is a weight, and becomes a constant."""
    state, is_shared = {}, len(scope.translation.file.signatures) > 1
    for variable, (start, info) in scope.entering.items():
        if variable not in scope.assigned and is_shared:
            scope.calls.append(renaming("state", [start], [scope.assign(variable, info)]))
        if variable in scope.assigned:
            state[start] = scope.assigned[variable], first_value(scope, variable)
        else:
            scope.translation.constants[start] = constant(first_value(scope, variable))
    return state
