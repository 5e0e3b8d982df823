"""One subgraph of a TFLite file as LiteRT presents it: numbered tensors that keep their values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import index
from typing import Any

import numpy as np

from armpy_core import Network
from armpy_core.compat._errors import BadArgument, BadCall
from armpy_core.compat._networks import Choice, Use
from armpy_core.errors import ArmpyError, ModelError
from armpy_core.graph import Array, Shape, TensorInfo
from armpy_core.readers.model import Model
from armpy_core.readers.tflite.file import File
from armpy_core.readers.tflite.tensors import FileTensor
from armpy_core.readers.tflite.translation import public_names
from armpy_core.readers.tflite.variables import RESOURCE_PREFIX


class Subgraph:
    """`inputs` and `outputs` give each public name's tensor index. `graph` has the file's own order.

    `resources` has the values of the resource variables. All subgraphs of an interpreter share them, and they
    outlast a resize and `reset_variables`, so they are inputs and outputs of the network, and not its state.
    """

    def __init__(
        self,
        model: Model,
        file: File,
        key: str | None,
        choice: Choice,
        use: Use,
        keep_all: bool,
        resources: dict[str, Array],
    ) -> None:
        names = file.signature(key)
        self.graph = graph = file.subgraph(names.subgraph)
        self.tensors = tensors = graph.tensors
        self.inputs = public_names(graph, names.inputs, graph.inputs)
        self.outputs = public_names(graph, names.outputs, graph.outputs)
        self._results = (_intermediates(model, tensors) if keep_all else {}) | self.outputs
        shared = {name: entry for name, entry in model.state.items() if name.startswith(RESOURCE_PREFIX)}
        own = {name: entry for name, entry in model.state.items() if name not in shared}
        self._model, self._choice, self._use = replace(model, state=own), choice, use
        self._resources, self._next_values = resources, {name: later for name, (later, _) in shared.items()}
        for name, (_, first) in shared.items():
            resources.setdefault(name, np.array(first))
        self._shapes: dict[int, Shape] = {}
        self._arrays: dict[int, Array] = {}
        self._network: Network | None = None
        self._is_allocated = False
        self._has_loop = any(operator.kind == "WHILE" for operator in graph.operators)
        self._tried: dict[tuple[Shape, ...], dict[str, Shape]] = {}

    def details(self, tensor_index: int) -> dict[str, Any]:
        return tensor_details(self._tensor(tensor_index), index(tensor_index), self._shape(tensor_index))

    def resize(self, tensor_index: int, sizes: Sequence[int], strict: bool) -> None:
        tensor, shape = self._input(tensor_index), tuple(map(int, sizes))
        if min(shape, default=0) < 0:
            raise BadArgument(f"the shape {list(shape)} has a negative size")
        declared = tuple(
            "?" if axis in tensor.dynamic_axes else n for axis, n in enumerate(tensor.info.shape)
        )
        fits = len(shape) == len(declared) and all(
            n in ("?", m) for m, n in zip(shape, declared, strict=True)
        )
        if strict and not fits:
            raise BadCall(f"with strict, only the '?' of {list(declared)} may change, not to {list(shape)}")
        if shape != self._shape(tensor_index):
            self._shapes[tensor_index] = shape
            self._is_allocated = False

    def allocate(self) -> None:
        if self._is_allocated:
            return
        shapes = self._shapes_from_trial()
        if shapes is None:
            outputs = self._load(self._input_shapes()).outputs
            # An output whose rank only a run can tell is given as a scalar.
            shapes = {
                name: y.shape for name, y in outputs.items() if y.shape and str not in map(type, y.shape)
            }
        self._shapes.update((i, shapes[name]) for name, i in self._results.items() if name in shapes)
        self._arrays = {
            i: np.zeros(self._shape(i), self.tensors[i].info.dtype)
            for i in (*self.inputs.values(), *self._results.values())
        }
        self._is_allocated = True

    def array(self, tensor_index: int) -> Array:
        """The tensor's own memory."""
        tensor = self._tensor(tensor_index)
        if tensor.data is not None:
            return tensor.data
        if not self._is_allocated:
            raise BadArgument("the tensors have no memory yet: call allocate_tensors() first")
        if tensor_index not in self._arrays:
            raise BadArgument(
                f"tensor {tensor.name!r} is not kept: intermediate results need "
                "experimental_preserve_all_tensors=True, and a name of their own"
            )
        return self._arrays[tensor_index]

    def value(self, tensor_index: int) -> Array:
        """A copy. For rank 0 it is a NumPy scalar, as LiteRT's is."""
        return self.array(tensor_index).copy()[()]

    def set(self, tensor_index: int, value: Any) -> None:
        tensor, target = self._input(tensor_index), self.array(tensor_index)
        array = _as_array(value, target)
        if array.shape != target.shape or array.dtype.newbyteorder("=") != target.dtype:
            wanted, given = (f"{x.dtype.name}{list(x.shape)}" for x in (target, array))
            cure = " It is quantized." if tensor.info.quantization and array.dtype.kind == "f" else ""
            raise BadArgument(f"input {tensor.name!r} must be {wanted}, not {given}.{cure}")
        target[...] = array

    def invoke(self) -> None:
        if not (self._is_allocated and self._network):
            raise BadCall("the tensors have no memory yet: call allocate_tensors() first")
        resources = self._own_resources()
        # An assignment may have given a variable another shape.
        if any(x.shape != self._network.inputs[name].shape for name, x in resources.items()):
            self._load(self._input_shapes())
        results = self._network.run({name: self._arrays[i] for name, i in self.inputs.items()} | resources)
        self._use.count_run(self._network)
        self._resources.update((name, results[later]) for name, later in self._next_values.items())
        for name, i in self._results.items():
            self._arrays[i], self._shapes[i] = results[name], results[name].shape

    def reset_variables(self) -> None:
        if self._network:
            self._network.reset_state()

    def _shapes_from_trial(self) -> dict[str, Shape] | None:
        """After a resize, let the sizes that have changed be symbolic, so that the next one loads nothing.

        A run on zeros tells the outputs' shapes. None if that fails, or if a loop might not end on zeros.
        """
        network, shapes = self._network, self._input_shapes()
        if not network or self._has_loop:
            return None
        present = {name: network.inputs[name].shape for name in shapes}
        if any(len(shape) != len(present[name]) for name, shape in shapes.items()):
            return None
        widened = {
            name: tuple(n if n == present[name][axis] else f"{name}_{axis}" for axis, n in enumerate(shape))
            for name, shape in shapes.items()
        }
        key = tuple(shapes.values())
        try:
            network = network if widened == present else self._load(widened)
            if key not in self._tried:
                zeros = {name: np.zeros(shape, network.inputs[name].dtype) for name, shape in shapes.items()}
                results = network.run(zeros | self._own_resources())
                self._tried[key] = {name: y.shape for name, y in results.items()}
        except ArmpyError:
            return None
        network.reset_state()
        return self._tried[key]

    def _load(self, shapes: Mapping[str, Sequence[int | str]]) -> Network:
        declared = {name: self.tensors[i].info for name, i in self.inputs.items()}
        inputs = {name: TensorInfo(shapes[name], x.dtype, x.quantization) for name, x in declared.items()}
        resources = {name: TensorInfo(x.shape, x.dtype) for name, x in self._own_resources().items()}
        try:
            model = replace(self._model, inputs=inputs | resources)
            outputs = [*self._results, *self._next_values.values()]
            network = self._choice.load(model, outputs=outputs, keep_state=True)
        except ModelError as error:
            if not self._shapes:
                raise
            raise BadCall(f"the model cannot take {', '.join(map(str, inputs.values()))}: {error}") from None
        earlier, self._network, self._use.backends = self._network, network, network.backends
        if earlier:
            earlier.close()
        return network

    def _input_shapes(self) -> dict[str, Shape]:
        return {name: self._shape(i) for name, i in self.inputs.items()}

    def _own_resources(self) -> dict[str, Array]:
        return {name: self._resources[name] for name in self._next_values}

    def _shape(self, tensor_index: int) -> Shape:
        return self._shapes.get(tensor_index, self.tensors[tensor_index].info.shape)

    def _tensor(self, tensor_index: int) -> FileTensor:
        if not 0 <= index(tensor_index) < len(self.tensors):
            raise BadArgument(f"there is no tensor {tensor_index}: the subgraph has {len(self.tensors)}")
        return self.tensors[tensor_index]

    def _input(self, tensor_index: int) -> FileTensor:
        tensor = self._tensor(tensor_index)
        if tensor_index not in self.inputs.values():
            raise BadArgument(f"tensor {tensor_index} is no input: those are {list(self.inputs.values())}")
        return tensor


def tensor_details(tensor: FileTensor, tensor_index: int, shape: Shape) -> dict[str, Any]:
    quantization, declared = tensor.info.quantization, tensor.info.shape
    scales, zeros = (quantization.scale, quantization.zero_point) if quantization else ((), ())
    signature = [-1 if axis in tensor.dynamic_axes else size for axis, size in enumerate(declared)]
    return {
        "name": tensor.name,
        "index": tensor_index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(signature if tensor.dynamic_axes else shape, np.int32),
        "dtype": tensor.info.dtype.type,
        "quantization": (scales[0], zeros[0]) if len(scales) == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(scales, np.float32),
            "zero_points": np.array(zeros, np.int32),
            "quantized_dimension": (quantization and quantization.axis) or 0,
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }


def _as_array(value: Any, target: Array) -> Array:
    """Plain bytes and Python's numbers have no type, and take the target's where they fit it."""
    if isinstance(value, bytes | bytearray) and len(value) == target.nbytes:
        return np.frombuffer(value, target.dtype).reshape(target.shape)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise BadArgument(f"these values make no array: {error}") from None
    if type(value) in (list, tuple, int, float) and array.dtype.kind in "fiub":
        with np.errstate(all="ignore"):
            converted = array.astype(target.dtype)
        if target.dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    return array


def _intermediates(model: Model, tensors: Sequence[FileTensor]) -> dict[str, int]:
    """The reader keeps a tensor's name unless another has it too."""
    computed = {name for call in model.calls for name in call.outputs if name}
    counts = Counter(tensor.name for tensor in tensors)
    return {
        tensor.name: i
        for i, tensor in enumerate(tensors)
        if tensor.name in computed and counts[tensor.name] == 1 and not tensor.is_variable
    }
