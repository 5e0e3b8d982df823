"""From floats to integers and back."""

from typing import NamedTuple

import numpy as np

from armpy_core.graph import Quantization, Tensor
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import DType, along, widened
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.arithmetic import clamp, drop_axes
from armpy_core.readers.shared.indexing import repeat, slice_axes
from armpy_core.readers.shared.stored_weights import note_dequantized


class Dequantized(NamedTuple):
    """The inputs and attributes of the DequantizeLinear that made an operand."""

    stored: Tensor
    scale: Tensor
    zero: Tensor | None = None
    axis: int = 1
    block_size: int = 0

    @property
    def quantization(self) -> Quantization | None:
        """The parameters as a layer takes them, if they are constant lists."""
        scale, zero = self.scale, self.zero
        is_list = scale.size == 1 or (scale.ndim == 1 and -self.stored.ndim <= self.axis < self.stored.ndim)
        if not is_list or (zero and zero.size not in (1, scale.size)):
            return None
        return _fixed(self.stored, scale, zero, self.axis, self.block_size)

    def varies_only_along(self, axis: int | None) -> bool:
        """Whether it is 8-bit, with a scale that can be applied after summing over the other axes."""
        if self.stored.dtype not in (np.int8, np.uint8) or self.block_size:
            return False
        rank = self.stored.ndim
        return self.scale.size == 1 or (axis is not None and axis_of(self.axis, rank) == axis % rank)


def spread(b: Lowering, parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, shaped to broadcast against `x`."""
    if parameter.size == 1:
        return b.reshape(parameter, shape=())
    axis = axis_of(axis, x.ndim)
    if not block_size:
        require(
            parameter.shape == (x.shape[axis],), "there must be one scale, or one for each index of the axis"
        )
        return along(b, parameter, axis, x.ndim)
    require(parameter.ndim == x.ndim, "the scales of blocks must have the rank of the data")
    repeats = [min(block_size, x.shape[axis]) if i == axis else 1 for i in range(x.ndim)]
    return slice_axes(b, repeat(b, parameter, repeats), {axis: slice(x.shape[axis])})


def _fixed(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block_size: int) -> Quantization | None:
    """The parameters in the form that the composites take, if they have one."""
    if block_size or scale.dtype != np.float32 or not all(p is None or p.is_constant for p in (scale, zero)):
        return None
    if not scale.size:
        return None
    per_axis = axis_of(axis, x.ndim) if scale.size > 1 else None
    return Quantization(scale.value, 0 if zero is None else zero.value, per_axis)


@operator("QuantizeLinear")
def quantize(
    b: Lowering,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero is not None else np.dtype(np.uint8) if output_dtype is None else output_dtype
    precision = precision or (scale.dtype if scale.dtype.kind == "f" else np.dtype(np.float32))
    x = b.cast(x, dtype=precision)
    if precision == np.float32 and (fixed := _fixed(x, scale, zero, axis, block_size)):
        return b.quantize(x, dtype=dtype, quantization=fixed)
    steps = b.round(widened(b, b.div(x, spread(b, b.cast(scale, dtype=precision), x, axis, block_size))))
    if zero is not None:
        steps = b.add(steps, spread(b, b.cast(zero, dtype=steps.dtype), x, axis, block_size))
    return b.cast(steps, dtype=dtype)


@operator("DequantizeLinear")
def dequantize(
    b: Lowering,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    if fixed := _fixed(x, scale, zero, axis, block_size):
        y = b.dequantize(x, quantization=fixed)
    else:
        y = b.cast(x, dtype=np.float32)
        if zero is not None:
            y = b.sub(y, spread(b, b.cast(zero, dtype=np.float32), x, axis, block_size))
        y = b.mul(y, spread(b, b.cast(scale, dtype=np.float32), x, axis, block_size))
    y = b.cast(y, dtype=output_dtype or scale.dtype)
    note_dequantized(b, y, x, scale, zero, axis, block_size)
    return y


@operator("DynamicQuantizeLinear")
def _dynamic_quantize(b: Lowering, x: Tensor) -> list[Tensor]:
    axes = range(x.ndim)
    low = b.minimum(drop_axes(b, b.reduce_min(x, axes=axes), axes), 0)
    high = b.maximum(drop_axes(b, b.reduce_max(x, axes=axes), axes), 0)
    scale = b.where(b.equal(low, high), 1, b.div(b.sub(high, low), 255))
    zero = b.cast(b.round(clamp(b, b.div(b.neg(low), scale), 0, 255)), dtype=np.uint8)
    return [quantize(b, x, scale, zero), scale, zero]
