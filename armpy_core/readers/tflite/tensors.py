"""A file's tensors: their types, quantizations and data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Quantization, Shape, Tensor, TensorInfo
from armpy_core.graph.tensor import constant, lazy_constant
from armpy_core.ops import GraphBuilder
from armpy_core.ops.registry import require
from armpy_core.readers.shared.sizes import MOST_AXES, require_size
from armpy_core.readers.shared.stored_weights import note_dequantized
from armpy_core.readers.tflite.bindings import (
    TYPE_NAMES,
    array,
    integer_field,
    integers,
    integers_field,
    item,
    text,
)
from armpy_core.readers.tflite.sparsity import stored_positions

_NUMPY_TYPES = {
    *("BOOL", "FLOAT16", "FLOAT32", "FLOAT64", "COMPLEX64", "COMPLEX128"),
    *("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
}
# Weights that share bytes, with their bits and the type that they are read as.
_PACKED_TYPES = {"INT4": (4, "int8"), "UINT4": (4, "uint8"), "INT2": (2, "int8")}
_BLOCKWISE = 2
_EXTERNAL_BUFFER_FIELD = 10


class Blocks(NamedTuple):
    """Each `size` neighbours along the last axis share a scale. Scales and zero points are other tensors."""

    scales: int
    zero_points: int
    size: int


@dataclass(frozen=True)
class FileTensor:
    """`unsupported` says why armpy cannot use the tensor. Then `info` and `data` mean nothing."""

    name: str
    info: TensorInfo
    dynamic_axes: Shape = ()
    has_rank: bool = True
    is_variable: bool = False
    data: Array | None = None
    blocks: Blocks | None = None
    is_resource: bool = False
    unsupported: str = ""

    @property
    def is_complex(self) -> bool:
        return self.info.dtype.kind == "c"

    @property
    def lowered_info(self) -> TensorInfo:
        """What lowerings get: floats for weights in blocks, and (real, imaginary) for a complex number."""
        if self.is_complex:
            return TensorInfo((*self.info.shape, 2), np.finfo(self.info.dtype).dtype)
        return TensorInfo(self.info.shape, np.float32) if self.blocks else self.info


def read_tensor(tensor: Any, stored: Array) -> FileTensor:
    """`stored` has the bytes of its buffer."""
    name, shape = text(tensor.Name()), integers(tensor.ShapeAsNumpy)
    sound = len(shape) <= MOST_AXES and min(shape, default=0) >= 0
    require(sound, f"tensor {name!r} has a negative size or more than {MOST_AXES} axes")
    type_name, parameters = TYPE_NAMES.get(tensor.Type(), f"number {tensor.Type()}"), tensor.Quantization()
    if problem := _unsupported(tensor, type_name, parameters, bool(stored.size)):
        is_resource = type_name == "RESOURCE"
        return FileTensor(name, TensorInfo(shape, np.uint8), is_resource=is_resource, unsupported=problem)
    bits, numpy_name = _PACKED_TYPES.get(type_name, (0, type_name.lower()))
    dtype, data = np.dtype(numpy_name), None
    try:
        info = TensorInfo(shape, dtype, _quantization(parameters, shape, dtype))
        if (sparsity := tensor.Sparsity()) is not None:
            positions = stored_positions(sparsity, shape)
            data = np.zeros(shape, dtype)
            data.put(positions, _elements(stored, TensorInfo(positions.shape, dtype), bits))
        elif stored.size:
            data = _elements(stored, info, bits)
    except ModelError as error:
        raise ModelError(f"tensor {name!r}: {error}") from None
    sizes = integers(tensor.ShapeSignatureAsNumpy)[: len(shape)]
    dynamic_axes = tuple(axis for axis, size in enumerate(sizes) if size < 0)
    has_rank = bool(shape or tensor.HasRank())
    return FileTensor(name, info, dynamic_axes, has_rank, tensor.IsVariable(), data, _blocks(parameters))


def constant_of(tensor: FileTensor, tensors: Sequence[FileTensor]) -> Tensor:
    """The data of a tensor that has some, or is empty, in the form of its `lowered_info`."""
    info = tensor.lowered_info
    if tensor.data is None:
        require_size(info.shape, info.dtype.itemsize)
        return constant(np.empty(info.shape, info.dtype))
    if tensor.blocks:
        return _dequantized(tensor.name, tensor.data, tensor.blocks, tensors)
    return constant(as_pairs(tensor.data) if tensor.is_complex else tensor.data, info.quantization)


def as_pairs(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], -1)


def _dequantized(name: str, steps: Array, blocks: Blocks, tensors: Sequence[FileTensor]) -> Tensor:
    fits = steps.ndim and blocks.size > 0 and steps.shape[-1] % blocks.size == 0
    require(fits, f"tensor {name!r}: blocks of {blocks.size} do not fit {list(steps.shape)}")

    def for_each_block(index: int) -> Array:
        values = item(tensors, index, "tensor").data
        if values is None or values.size != steps.size // blocks.size or values.dtype.kind == "c":
            raise ModelError(f"tensor {name!r} needs one constant scale and zero point for each block")
        return values.reshape(-1, 1)

    scales = for_each_block(blocks.scales)
    zeros = np.zeros(()) if blocks.zero_points < 0 else for_each_block(blocks.zero_points)

    def load() -> Array:
        centred = np.subtract(steps.reshape(-1, blocks.size), zeros, dtype=np.float32)
        with np.errstate(all="ignore"):
            return np.asarray(np.multiply(centred, scales, dtype=np.float32).reshape(steps.shape))

    real = lazy_constant(TensorInfo(steps.shape, np.float32), load)
    given_zeros = None if blocks.zero_points < 0 else constant(zeros)
    note_dequantized(GraphBuilder(), real, constant(steps), constant(scales), given_zeros, 1, blocks.size)
    return real


def _unsupported(tensor: Any, type_name: str, parameters: Any, has_data: bool) -> str:
    if integer_field(tensor._tab, _EXTERNAL_BUFFER_FIELD):
        return "weights in another file"
    if type_name not in _NUMPY_TYPES and not (type_name in _PACKED_TYPES and has_data):
        return f"tensors of type {type_name}"
    if parameters is None or not parameters.DetailsType():
        return ""
    if not (_blocks(parameters) and has_data and "INT" in type_name):
        return "custom or multi-axis quantization"
    return "blocks over several axes" if np.prod(integers_field(parameters.Details(), 3)[:-1]) > 1 else ""


def _blocks(parameters: Any) -> Blocks | None:
    if parameters is None or parameters.DetailsType() != _BLOCKWISE or parameters.Details() is None:
        return None
    scales, zero_points, size = (integer_field(parameters.Details(), number) for number in range(3))
    block_shape = integers_field(parameters.Details(), 3)
    return Blocks(scales, zero_points, int(block_shape[-1]) if block_shape.size else size)


def _quantization(parameters: Any, shape: Shape, dtype: np.dtype[Any]) -> Quantization | None:
    if parameters is None or dtype.kind not in "iu":
        return None
    scales, zeros = array(parameters.ScaleAsNumpy), array(parameters.ZeroPointAsNumpy)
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


def _elements(stored: Array, info: TensorInfo, bits: int) -> Array:
    """With `bits`, several elements share a byte, and the first has its lowest bits."""
    needed = (info.size * bits + 7) // 8 if bits else info.nbytes
    require(stored.size >= needed, f"{info} needs {needed} bytes, but its buffer has {stored.size}")
    stored = stored[:needed]
    if bits:
        highest = np.stack([stored << count for count in range(8 - bits, -1, -bits)], axis=1)
        values = highest.view(info.dtype).ravel()[: info.size] >> (8 - bits)
    else:
        values = stored != 0 if info.dtype == np.bool_ else stored.view(info.dtype)
    return np.asarray(np.require(values, requirements="A")).reshape(info.shape)
