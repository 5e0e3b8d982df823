"""The quantized softmax."""

import math
from typing import Any

import numpy as np

from armpy_core.graph import Array, Quantization, Shape, Tensor, TensorInfo
from armpy_core.ops.builder import GraphBuilder
from armpy_core.ops.quantized import tables
from armpy_core.ops.quantized.fixed_point import INT32_MAX, fixed, multiplier, reciprocal, wide_rounding_shift
from armpy_core.ops.quantized.layers import FIXED_POINT, TIES_EVEN, Layer, between_floats, define_layer
from armpy_core.ops.quantized.stored import label, stored_range
from armpy_core.ops.registry import axis_of, require

# A Q5 whose exponential is 0 and that saturates a log-softmax, with room to subtract from it.
NEGLIGIBLE = fixed(-23, 5)


def shares_of_one(output: TensorInfo) -> Quantization:
    """How a softmax in fixed point stores its result: from 0 to 1 over the whole of the type."""
    return Quantization(2.0 ** (-8 * output.dtype.itemsize), stored_range(output)[0])


def below_largest(b: GraphBuilder, x: Tensor, axis: int = -1) -> Tensor:
    return b.sub(b.cast(b.reduce_max(x, axes=[axis]), dtype=np.int32), b.cast(x, dtype=np.int32))


def exponents(scale: float) -> tuple[Array, Array]:
    """The Q5 exponent for each distance below the largest 8-bit value, and whether it counts at all."""
    mantissa, shift = map(int, multiplier(min(scale * 2**26, INT32_MAX)))
    distances = np.arange(256, dtype=np.int64)
    counts = distances * 2.0**shift <= fixed(31, 5)
    products = tables.multiply(-(distances * counts * 2.0**shift).astype(np.int64), mantissa, 32)
    return np.where(counts, products, NEGLIGIBLE), counts


def exponentials(scale: float) -> Array:
    values, counts = exponents(scale)
    return np.where(counts, tables.exp_of_negative(values, 5, 32), 0).astype(np.int32)


def total(b: GraphBuilder, powers: Tensor, axis: int = -1) -> Tensor:
    """The Q12 sum of Q0 terms."""
    return saturating_sum(b, b.rounding_shift(powers, 12), term_bits=19, axis=axis)


def saturating_sum(b: GraphBuilder, terms: Tensor, term_bits: int, axis: int = -1) -> Tensor:
    if terms.shape[axis] <= INT32_MAX >> term_bits:
        return b.reduce_sum(terms, axes=[axis])
    wide = b.reduce_sum(b.cast(terms, dtype=np.int64), axes=[axis])
    return b.cast(b.minimum(wide, INT32_MAX), dtype=np.int32)


def _in_fixed_point(b: GraphBuilder, layer: Layer, x: Tensor, *, axis: int, beta: float) -> Tensor:
    powers = b.gather(exponentials(beta * layer.inputs[0].scale[0]), below_largest(b, x, axis))
    inverse, headroom = reciprocal(b, total(b, powers, axis))
    count = b.sub(42 - 8 * layer.output.dtype.itemsize, headroom)
    steps = wide_rounding_shift(b, b.mul_high(powers, inverse), count)
    stored = b.minimum(b.add(steps, stored_range(layer.output)[0]), layer.bounds[1])
    low, _ = layer.narrower_bounds()
    return label(b, stored if low is None else b.maximum(stored, low), layer.output)


def _of_reals(b: GraphBuilder, x: Tensor, *, axis: int, beta: float) -> Tensor:
    return b.softmax(x if beta == 1 else b.mul(x, beta), axis=axis)


@define_layer("quantized_softmax", {FIXED_POINT: _in_fixed_point, TIES_EVEN: between_floats(_of_reals)})
def _softmax(layer: Layer, x: TensorInfo, *, axis: int = -1, beta: float = 1) -> tuple[Shape, dict[str, Any]]:
    """The softmax of `beta * x` along `axis`. In `fixed_point` the output's scale is 1/256, and its zero
    point the lowest value of its type.
    """
    require(0 <= beta < math.inf, "beta is negative or not finite")
    fits = layer.rounding != FIXED_POINT or layer.output.quantization == shares_of_one(layer.output)
    require(fits, "in fixed point the output's scale is 1/256, and its zero point the lowest of its type")
    return x.shape, {"axis": axis_of(axis, len(x.shape)), "beta": float(beta)}
