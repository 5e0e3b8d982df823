"""Changes of type and of scale."""

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Array, Tensor, is_float
from armpy_core.graph.types import broadcast_parameters
from armpy_core.ops.quantized.fixed_point import round_away
from armpy_core.ops.quantized.stored import label, quantization_of, stored_range
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering, OnHost
from armpy_core.readers.shared.arithmetic import clamp
from armpy_core.readers.shared.stored_weights import note_dequantized
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.quantized import activation


@builtin("CAST")
def _cast(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    return label(b, x, op.output)


@builtin("BITCAST")
def _bitcast(b: Lowering, op: Operator, x: Tensor) -> Tensor | OnHost:
    """A narrower type adds a last axis, and a wider one takes it away."""
    dtype, size = op.output.dtype, x.dtype.itemsize
    if dtype == x.dtype or (dtype.itemsize == size and {dtype.kind, x.dtype.kind} <= {"i", "u"}):
        return b.cast(x, dtype=dtype)
    require(dtype.itemsize <= size or x.shape[-1:] == (dtype.itemsize // size,), "the last axis does not fit")

    def compute(values: Array) -> list[Array]:
        viewed = np.array(values if dtype.itemsize > size else values[..., None], order="C").view(dtype)
        return [viewed if dtype.itemsize < size else viewed[..., 0]]

    return OnHost(compute)


@builtin("FAKE_QUANT")
def _fake_quant(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    """Rounds to even steps over a range that is moved until 0 is one of them."""
    low, high, bits = np.float32(op.options["Min"]), np.float32(op.options["Max"]), op.options["NumBits"]
    require(is_float(x.dtype) and low < high and 2 <= bits <= 16, "needs floats, a range and 2 to 16 bits")
    count = (1 << bits) - 1 - bool(op.options["NarrowRange"])
    step = (high - low) / np.float32(count)
    zero = round_away(np.clip(-low / step, 0, count))
    first, last = float(-zero * step), float((count - zero) * step)
    steps = b.floor(b.add(b.mul(b.sub(clamp(b, x, first, last), first), float(1 / step)), 0.5))
    return b.add(b.mul(steps, float(step)), first)


@builtin("DENSIFY")
def _densify(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    """Sparse tensors are made dense as the file is read."""
    return x


@builtin("DEQUANTIZE")
def _dequantize(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if is_float(x.dtype):
        return b.cast(x, dtype=np.float32)
    y, quantization = b.dequantize(x), quantization_of(x.info)
    scales, zeros = b.constant(quantization.scale, np.float32), b.constant(quantization.zero_point)
    note_dequantized(b, y, x, scales, zeros, quantization.axis or 0, 0)
    return y


@builtin("QUANTIZE")
def _quantize(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if is_float(x.dtype):
        return _quantize_floats(b, op, b.cast(x, dtype=np.float32))
    return activation(b, op, x)


def _quantize_floats(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    """`round(x / scale)` with ties away from zero, which the shared `quantize` rounds to even.

    A device's division may be inexact enough to flip a tie. So a product finds the step below,
    and a table says from which float on the step above is right.
    """
    quantization = quantization_of(op.output)
    require(op.output.dtype.itemsize <= 2, f"floats cannot be quantized to {op.output.dtype}")
    if quantization.axis is not None and op.output.dtype.itemsize > 1:
        raise UnsupportedError("QUANTIZE to 16 bits with a scale for each channel")
    scales, zeros = broadcast_parameters(quantization, x.ndim)
    count = 1 << 8 * op.output.dtype.itemsize
    magnitude = b.abs(x)
    below = b.cast(b.minimum(b.mul(magnitude, 1 / scales), count - 1), dtype=np.int32)
    rows = count * np.arange(scales.size, dtype=np.int32).reshape(scales.shape)
    ties = b.gather(op.table(lambda: _ties(scales, count)), b.add(below, rows) if rows.any() else below)
    steps = b.add(below, b.cast(b.less_equal(ties, magnitude), dtype=np.int32))
    steps = b.add(b.where(b.less(x, 0), b.neg(steps), steps), zeros)
    return label(b, clamp(b, steps, *stored_range(op.output)), op.output)


def _ties(scales: Array, count: int) -> Array:
    """For each scale and each n below `count`, the least float32 whose quotient is n + 0.5 or more."""
    scales, halves = scales.reshape(-1, 1), np.arange(count, dtype=np.float32) + 0.5
    ties = halves * scales
    for _ in range(2):
        ties = np.where(ties / scales < halves, np.nextafter(ties, np.inf), ties)
        lower = np.nextafter(ties, 0)
        ties = np.where(lower / scales >= halves, lower, ties)
    return np.asarray(ties.ravel())
