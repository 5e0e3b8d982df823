"""Turns a subgraph, whose tensors are numbered and may be overwritten, into calls over named values."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from inspect import Parameter, signature

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.ops.quantized.stored import label, zero_of
from armpy_core.ops.registry import require
from armpy_core.readers.model import Call, Lowered, Lowering, Model
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.tflite.file import (
    FileOperator,
    FileTensor,
    Signature,
    Subgraph,
    damage_as_model_error,
    item,
)
from armpy_core.readers.tflite.operator import BUILTIN, CUSTOM, UPDATED_INPUTS, Lower, Operator


def translate(graph: Subgraph, names: Signature, metadata: Mapping[str, str]) -> Model:
    inputs = public_names(graph, names.inputs, graph.inputs)
    outputs = public_names(graph, names.outputs, graph.outputs)
    require(outputs, "the model has no outputs")
    require(sorted(inputs.values()) == sorted(set(graph.inputs)), "the signature names other inputs")
    values = _Values(graph.tensors, inputs, outputs)
    for operator in graph.operators:
        values.add(operator)
    values.publish()
    return Model(
        inputs={name: _public_info(name, graph.tensors[index]) for name, index in inputs.items()},
        outputs={name: _public_info(name, graph.tensors[index]) for name, index in outputs.items()},
        constants=values.constants,
        calls=values.calls,
        state=values.state(),
        unsupported=values.unsupported,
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
            public[_fresh(graph.tensors[index].name or f"tensor_{index}", public)] = index
    return public


def _fresh(name: str, taken: Container[str], number: int = 1) -> str:
    candidate = name
    while candidate in taken:
        candidate, number = f"{name}_{number}", number + 1
    return candidate


def _public_info(name: str, tensor: FileTensor) -> TensorInfo:
    info = tensor.info
    shape = [
        f"{name}_{axis}" if axis in tensor.dynamic_axes else size for axis, size in enumerate(info.shape)
    ]
    return TensorInfo(shape, info.dtype, info.quantization)


class _Values:
    """Follows the operators in order, and knows the name of each tensor's present value."""

    def __init__(self, tensors: list[FileTensor], inputs: dict[str, int], outputs: dict[str, int]) -> None:
        self.calls: list[Call] = []
        self.constants: dict[str, Tensor] = {}
        self.unsupported: list[tuple[str, str]] = []
        self._tensors, self._outputs = tensors, outputs
        self._present = {index: name for name, index in inputs.items()}
        self._taken = {*inputs, *outputs}
        self._output_names = {index: name for name, index in outputs.items() if name not in inputs}
        self._first_values: dict[int, tuple[str, Array]] = {}
        for name, index in inputs.items():
            require_size(tensors[index].info.shape, tensors[index].info.dtype.itemsize)
            self._note_unsupported(name, [index])

    def add(self, operator: FileOperator) -> None:
        name = (operator.outputs and self._tensors[operator.outputs[0]].name) or operator.kind
        reads = tuple(
            "" if index < 0 else self._read(index, f"operator {name!r}") for index in operator.inputs
        )
        for index in operator.outputs:
            written = index in self._present or self._tensors[index].data is not None
            require(not written, f"operator {name!r} overwrites tensor {self._tensors[index].name!r}")
        writes = tuple(self._write(index) for index in operator.outputs)
        self._note_unsupported(name, [*operator.inputs, *operator.outputs])
        if operator.kind not in (CUSTOM if operator.is_custom else BUILTIN):
            what = f"custom operator {operator.kind!r}" if operator.is_custom else f"operator {operator.kind}"
            self.unsupported.append((name, f"the TFLite {what}"))
            return
        lower, options = BUILTIN.get(operator.kind), operator.options
        if operator.is_custom or lower is None:
            lower, parse_options = CUSTOM[operator.kind]
            with damage_as_model_error():
                options = parse_options(operator.custom_options)
        _require_inputs(name, operator, lower)
        updated = [i for at, i in enumerate(operator.inputs) if at in UPDATED_INPUTS.get(operator.kind, ())]
        writes += tuple(self._write(index) if index in self._first_values else "" for index in updated)
        op = Operator(options, self._infos(operator.outputs), self._infos(operator.intermediates))
        results = self._infos([*operator.outputs, *updated])
        typed = _TypedLowering(operator.kind, lower, op, self._infos(operator.inputs), results)
        self.calls.append(Call(name, reads, writes, typed))

    def publish(self) -> None:
        """Give their public names to outputs that have another: inputs, constants and repeated ones."""
        sources = {name: self._read(index, f"output {name!r}") for name, index in self._outputs.items()}
        if renamed := {name: source for name, source in sources.items() if source != name}:
            self.calls.append(Call("outputs", (*renamed.values(),), (*renamed,), lambda b, *values: values))
        for name, index in self._outputs.items():
            self._note_unsupported(name, [index])

    def state(self) -> dict[str, tuple[str, Array]]:
        return {name: (self._present[index], first) for index, (name, first) in self._first_values.items()}

    def _read(self, index: int, reader: str) -> str:
        if index in self._present:
            return self._present[index]
        tensor, name = self._tensors[index], self._write(index, public=False)
        if tensor.is_variable:
            self._first_values[index] = name, _resting_value(tensor.info)
        elif tensor.data is not None:
            self.constants[name] = constant(tensor.data, tensor.info.quantization)
        elif not tensor.info.size:
            require_size(tensor.info.shape, tensor.info.dtype.itemsize)
            self.constants[name] = constant(np.empty(tensor.info.shape, tensor.info.dtype))
        elif not tensor.unsupported:
            raise ModelError(
                f"{reader} reads tensor {tensor.name!r}, which has no data and which nothing before it"
                " computes: the operators are out of order or form a cycle"
            )
        return name

    def _write(self, index: int, public: bool = True) -> str:
        tensor = self._tensors[index]
        name = self._output_names.get(index) if public and not tensor.is_variable else None
        self._present[index] = name or _fresh(tensor.name or "tensor", self._taken, index)
        self._taken.add(self._present[index])
        return self._present[index]

    def _infos(self, indices: Sequence[int]) -> list[TensorInfo]:
        return [self._tensors[index].info for index in indices]

    def _note_unsupported(self, name: str, indices: Sequence[int]) -> None:
        reasons = [self._tensors[index].unsupported for index in indices if index >= 0]
        self.unsupported += [(name, reason) for reason in reasons if reason]


def _resting_value(info: TensorInfo) -> Array:
    require_size(info.shape, info.dtype.itemsize)
    return np.broadcast_to(np.array(zero_of(info) if info.quantization else 0, info.dtype), info.shape)


def _require_inputs(name: str, operator: FileOperator, lower: Lower) -> None:
    least, most = _input_counts(lower)
    given = operator.inputs
    fits = least <= len(given) <= most and -1 not in given[:least] and operator.outputs
    require(fits, f"operator {name!r}: {operator.kind} has the wrong number of inputs or outputs")


@cache
def _input_counts(lower: Lower) -> tuple[int, float]:
    parameters = list(signature(lower).parameters.values())[2:]
    single = [p for p in parameters if p.kind is not Parameter.VAR_POSITIONAL]
    return sum(p.default is Parameter.empty for p in single), len(single) if single == parameters else np.inf


@dataclass(frozen=True)
class _TypedLowering:
    """Holds an operator's inputs and results to the types and quantizations that the file declares."""

    kind: str
    lower: Lower
    op: Operator
    inputs: list[TensorInfo]
    results: list[TensorInfo]

    def __call__(self, b: Lowering, *inputs: Tensor | None) -> Lowered:
        labelled = [x and label(b, x, info) for x, info in zip(inputs, self.inputs, strict=True)]
        try:
            with np.errstate(all="ignore"):
                lowered = self.lower(b, self.op, *labelled)
        except ModelError as error:
            raise ModelError(f"{self.kind}: {error}") from None
        results = [lowered] if isinstance(lowered, Tensor) else lowered
        if not isinstance(results, Sequence):
            return results
        require(len(results) == len(self.results), f"{self.kind} has the wrong number of outputs")
        for y, info in zip(results, self.results, strict=True):
            if y is not None and y.dtype != info.dtype:
                raise ModelError(f"{self.kind} gives {y.dtype} here, but the file declares {info.dtype}")
        return [y and label(b, y, info) for y, info in zip(results, self.results, strict=True)]
