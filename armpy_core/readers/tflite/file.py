"""Reads a TFLite flatbuffer into plain data, and checks that all it points to lies inside it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Quantization, Shape, TensorInfo
from armpy_core.ops.registry import require
from armpy_core.readers.shared.sizes import MOST_AXES

T = TypeVar("T")

_BUILTIN_CODE_SLOT = 10
_NUMPY_TYPES = {
    *("BOOL", "FLOAT16", "FLOAT32", "FLOAT64"),
    *("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
}


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_OPERATOR_NAMES = _names(tflite.BuiltinOperator)
_OPTION_TABLES = _names(tflite.BuiltinOptions)
_TYPE_NAMES = _names(tflite.TensorType)


class Options(dict[str, Any]):
    """An operator's options, by the names of the schema's accessors. One that is absent is 0."""

    def __missing__(self, name: str) -> int:
        return 0


@dataclass(frozen=True)
class FileTensor:
    """`unsupported` says why armpy cannot use the tensor. Then `info` and `data` mean nothing."""

    name: str
    info: TensorInfo
    dynamic_axes: Shape = ()
    has_rank: bool = True
    is_variable: bool = False
    data: Array | None = None
    unsupported: str = ""


@dataclass(frozen=True)
class FileOperator:
    """Tensors are known by their index. An omitted input is -1."""

    kind: str
    is_custom: bool
    inputs: Shape
    outputs: Shape
    intermediates: Shape
    options: Options
    custom_options: bytes


@dataclass(frozen=True)
class Subgraph:
    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: Shape
    outputs: Shape


@dataclass(frozen=True)
class Signature:
    """Public names for the inputs and outputs of a subgraph, each with its tensor's index."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@contextmanager
def damage_as_model_error() -> Iterator[None]:
    """The flatbuffers library checks no offset, so a bad one shows as one of these errors."""
    try:
        yield
    except (struct.error, ValueError, TypeError, LookupError, OverflowError):
        raise ModelError("the TFLite file is truncated or damaged: it points outside itself") from None


class File:
    """A subgraph is read only on request, since a network runs just one."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        with damage_as_model_error():
            self._model = tflite.Model.GetRootAs(data)
            version = self._model.Version()
            require(version == 3, f"the TFLite file has schema version {version}, and only 3 is known")
            self.description = _text(self._model.Description())
            self.signatures = {
                _text(entry.SignatureKey()): _signature(entry)
                for entry in _each(self._model, "SignatureDefs")
            }

    @property
    def main_key(self) -> str | None:
        """The key of the first signature of the first subgraph."""
        return next((key for key, entry in self.signatures.items() if entry.subgraph == 0), None)

    def signature(self, key: str | None) -> Signature:
        """For None, the first subgraph under its tensors' own names."""
        return Signature(0, {}, {}) if key is None else self.signatures[key]

    def subgraph(self, index: int) -> Subgraph:
        with damage_as_model_error():
            require(index < self._model.SubgraphsLength(), f"the file has no subgraph {index}")
            graph = self._model.Subgraphs(index)
            kinds = [_operator_kind(code) for code in _each(self._model, "OperatorCodes")]
            subgraph = Subgraph(
                [self._tensor(tensor) for tensor in _each(graph, "Tensors")],
                [self._operator(operator, kinds) for operator in _each(graph, "Operators")],
                _integers(graph.InputsAsNumpy),
                _integers(graph.OutputsAsNumpy),
            )
        used = {*subgraph.inputs, *subgraph.outputs}
        for operator in subgraph.operators:
            used.update(operator.outputs, operator.intermediates, set(operator.inputs) - {-1})
        for tensor in used:
            item(subgraph.tensors, tensor, "tensor")
        return subgraph

    def _tensor(self, tensor: Any) -> FileTensor:
        name, shape = _text(tensor.Name()), _integers(tensor.ShapeAsNumpy)
        sound = len(shape) <= MOST_AXES and min(shape, default=0) >= 0
        require(sound, f"tensor {name!r} has a negative size or more than {MOST_AXES} axes")
        type_name = _TYPE_NAMES.get(tensor.Type(), f"number {tensor.Type()}")
        stored, parameters = self._buffer(tensor.Buffer()), tensor.Quantization()
        if problem := _unsupported(tensor, type_name, parameters, bool(stored.size)):
            return FileTensor(name, TensorInfo(shape, np.uint8), unsupported=problem)
        dtype = np.dtype("int8" if type_name == "INT4" else type_name.lower())
        try:
            info = TensorInfo(shape, dtype, _quantization(parameters, shape, dtype))
            data = _data(stored, info, type_name == "INT4") if stored.size else None
        except ModelError as error:
            raise ModelError(f"tensor {name!r}: {error}") from None
        sizes = _integers(tensor.ShapeSignatureAsNumpy)[: len(shape)]
        dynamic_axes = tuple(axis for axis, size in enumerate(sizes) if size < 0)
        return FileTensor(
            name, info, dynamic_axes, bool(shape or tensor.HasRank()), tensor.IsVariable(), data
        )

    def _buffer(self, index: int) -> Array:
        if index == 0:
            return np.empty(0, np.uint8)
        require(index < self._model.BuffersLength(), f"the file has no buffer {index}")
        buffer = self._model.Buffers(index)
        return self._bytes(buffer.DataAsNumpy, buffer.Offset(), buffer.Size())

    def _bytes(self, vector: Callable[[], Any], offset: int, size: int) -> Array:
        """Large files keep their data after the flatbuffer. An offset of 1 is a placeholder."""
        return np.frombuffer(self._data, np.uint8, size, offset) if offset > 1 else _array(vector)

    def _operator(self, operator: Any, kinds: list[tuple[str, bool]]) -> FileOperator:
        kind, is_custom = item(kinds, operator.OpcodeIndex(), "operator code")
        custom_options = b""
        if is_custom:
            elsewhere = operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize()
            custom_options = self._bytes(operator.CustomOptionsAsNumpy, *elsewhere).tobytes()
        vectors = operator.InputsAsNumpy, operator.OutputsAsNumpy, operator.IntermediatesAsNumpy
        inputs, outputs, intermediates = map(_integers, vectors)
        return FileOperator(
            kind, is_custom, inputs, outputs, intermediates, _options(operator), custom_options
        )


def item(items: Sequence[T], index: int, what: str) -> T:
    require(0 <= index < len(items), f"the file has no {what} {index}")
    return items[index]


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _each(table: Any, field: str) -> Iterator[Any]:
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


def _array(vector: Callable[[], Any]) -> Array:
    """The bindings give 0 for a vector that is absent."""
    array = vector()
    return array if isinstance(array, np.ndarray) else np.empty(0, np.uint8)


def _integers(vector: Callable[[], Any]) -> Shape:
    return tuple(_array(vector).tolist())


def _signature(entry: Any) -> Signature:
    inputs, outputs = (
        {_text(pair.Name()): pair.TensorIndex() for pair in _each(entry, side)}
        for side in ("Inputs", "Outputs")
    )
    return Signature(entry.SubgraphIndex(), inputs, outputs)


def _operator_kind(entry: Any) -> tuple[str, bool]:
    # A file may set either field alone, and the bindings' BuiltinCode() then reads the newer one as ADD.
    code = max(entry.DeprecatedBuiltinCode(), entry._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags))
    if code == tflite.BuiltinOperator.CUSTOM:
        return _text(entry.CustomCode()), True
    return _OPERATOR_NAMES.get(code, f"number {code}"), False


def _options(operator: Any) -> Options:
    table, kind = operator.BuiltinOptions(), _OPTION_TABLES.get(operator.BuiltinOptionsType(), "NONE")
    if table is None or kind == "NONE":
        return Options()
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    return Options({name: getattr(options, name)() for name in _accessors(kind)})


@cache
def _accessors(kind: str) -> list[str]:
    table = getattr(tflite, kind)
    methods = {name: member for name, member in vars(table).items() if isinstance(member, FunctionType)}
    return [name for name, method in methods.items() if method.__code__.co_argcount == 1]


def _unsupported(tensor: Any, type_name: str, parameters: Any, has_data: bool) -> str:
    if type_name not in _NUMPY_TYPES and not (type_name == "INT4" and has_data):
        return f"tensors of type {type_name}"
    if tensor.Sparsity() is not None:
        return "sparse tensors"
    if parameters is not None and parameters.DetailsType():
        return "blockwise or custom quantization"
    return ""


def _quantization(parameters: Any, shape: Shape, dtype: np.dtype[Any]) -> Quantization | None:
    if parameters is None or dtype.kind not in "iu":
        return None
    scales, zeros = _array(parameters.ScaleAsNumpy), _array(parameters.ZeroPointAsNumpy)
    require(np.isfinite(scales).all() and (scales >= 0).all(), "a scale is negative or not finite")
    if not scales.any():
        return None
    bounds = np.iinfo(dtype if dtype.itemsize < 4 else np.int32)
    require(((bounds.min <= zeros) & (zeros <= bounds.max)).all(), f"a zero point is no value of {dtype}")
    # Some converters gave a bias the quantized dimension of its weights.
    axis = 0 if len(shape) == 1 else parameters.QuantizedDimension()
    fits = scales.size == 1 or (0 <= axis < len(shape) and shape[axis] == scales.size)
    require(fits, f"{scales.size} scales do not fit axis {axis} of {list(shape)}")
    return Quantization(scales, zeros if zeros.size else 0, axis)


def _data(stored: Array, info: TensorInfo, two_in_a_byte: bool) -> Array:
    needed = (info.size + 1) // 2 if two_in_a_byte else info.nbytes
    require(stored.size >= needed, f"{info} needs {needed} bytes, but its buffer has {stored.size}")
    stored = stored[:needed]
    if two_in_a_byte:
        values = np.stack([stored << 4, stored], axis=1).view(np.int8).ravel()[: info.size] >> 4
    else:
        values = stored != 0 if info.dtype == np.bool_ else stored.view(info.dtype)
    return np.require(values, requirements="A").reshape(info.shape)
