"""The fixed-point arithmetic of LiteRT's reference kernels, step for step, as integer primitives.

Qn is an int32 with n integer bits and 31 - n fractional bits. `mul_high` of a Qm and a Qn is a Q(m + n).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from armpy_core.graph import Array, Tensor
from armpy_core.ops.builder import GraphBuilder
from armpy_core.ops.formulas import clamp
from armpy_core.ops.registry import require

INT32_MAX = 2**31 - 1


class Multiplier(NamedTuple):
    """`mantissa * 2**(exponent - 31)`, as int32 scalars or one for each channel."""

    mantissa: Array
    exponent: Array


def round_away(x: ArrayLike) -> Array:
    """Round with ties away from zero, as C does."""
    whole = np.trunc(x)
    return np.asarray(whole + np.trunc(2 * (x - whole)))


def fixed(value: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(value, 31 - integer_bits))


def multiplier(real: ArrayLike) -> Multiplier:
    require(np.isfinite(real).all(), "the scales are too far apart")
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    mantissa = round_away(fraction * 2**31)
    carry = mantissa == 2**31
    mantissa, exponent = np.where(carry, 2**30, mantissa), exponent + carry
    mantissa, exponent = (np.where(exponent < -31, 0, part).astype(np.int32) for part in (mantissa, exponent))
    return Multiplier(mantissa, exponent)


def rescale(b: GraphBuilder, x: Tensor, factor: Multiplier) -> Tensor:
    """`x * factor` as int32. An int32 is rounded twice; an int64 once, with a mantissa of 16 bits."""
    mantissa, exponent = factor
    if x.dtype == np.int64:
        short = np.minimum((mantissa.astype(np.int64) + (1 << 15)) >> 16, 0x7FFF)
        count = np.asarray(15 - exponent, np.int64)
        require((count > 0).all(), "the scales are too far apart")
        return b.cast(b.shift_right(b.add(b.mul(x, short), 1 << (count - 1)), count), dtype=np.int32)
    if (exponent > 0).any():
        x = b.shift_left(x, np.maximum(exponent, 0))
    x = b.mul_high(x, mantissa)
    return b.rounding_shift(x, np.maximum(-exponent, 0)) if (exponent < 0).any() else x


def rescale_by(b: GraphBuilder, x: Tensor, mantissa: Tensor, exponent: Tensor) -> Tensor:
    """`rescale` of an int32 by a multiplier that is computed in the run."""
    x = b.mul_high(b.shift_left(x, b.maximum(exponent, 0)), mantissa)
    return wide_rounding_shift(b, x, b.maximum(b.neg(exponent), 0))


def wide_rounding_shift(b: GraphBuilder, x: Tensor, count: Tensor) -> Tensor:
    """`rounding_shift` by a count that may pass 31."""
    return b.where(b.less(31, count), 0, b.rounding_shift(x, b.minimum(count, 31)))


def round_product(b: GraphBuilder, x: Tensor, factor: Array) -> Tensor:
    """`round(x * factor)` as int32, as float64 gives it, with ties away from zero, in integers alone.

    `x` is below 2**35 in magnitude. Results that no 16-bit type holds are only kept that large.
    """
    fraction, exponent = np.frexp(np.minimum(factor, 2.0**17))
    # One unit more lets a product that float64 rounds to a tie reach that tie here too.
    high, low = np.divmod(np.asarray(fraction * 2**53).astype(np.int64) + 1, 1 << 26)
    count = np.minimum(27 - exponent, 63).astype(np.int64)
    magnitude = b.abs(b.cast(x, dtype=np.int64))
    product = b.add(b.mul(magnitude, high), b.shift_right(b.mul(magnitude, low), 26))
    rounded = b.shift_right(b.add(product, 1 << (count - 1)), count)
    result = b.cast(b.minimum(rounded, 1 << 17), dtype=np.int32)
    return b.where(b.less(x, 0), b.neg(result), result)


def divide_rounding(b: GraphBuilder, x: Tensor, divisor: Tensor | Array) -> Tensor:
    """`x / divisor` for positive divisors, with ties away from zero."""
    half = b.div(b.cast(divisor, dtype=x.dtype), 2)
    return b.div(b.add(x, b.where(b.less(x, 0), b.neg(half), half)), divisor)


def normalize(b: GraphBuilder, x: Tensor) -> tuple[Tensor, Tensor]:
    """Shift a positive int32 left until bit 30 is set. Gives the result and the count."""
    count = b.constant(0, np.int32)
    for bits in (16, 8, 4, 2, 1):
        step = b.where(b.less(x, 1 << (31 - bits)), np.int32(bits), np.int32(0))
        x, count = b.shift_left(x, step), b.add(count, step)
    return x, count


def reciprocal(b: GraphBuilder, x: Tensor) -> tuple[Tensor, Tensor]:
    """For a positive int32, a Q0 `r` and a count with `1 / x = r * 2**(count - 30)`."""
    normal, count = normalize(b, x)
    return _one_over_one_plus(b, b.shift_left(b.sub(normal, 1 << 30), 1)), count


def inverse_sqrt(b: GraphBuilder, x: Tensor) -> tuple[Tensor, Tensor]:
    """The mantissa and exponent of `1 / sqrt(x)`. An int32 below 2 counts as 1."""
    _, headroom = normalize(b, x)
    pairs = b.sub(b.shift_right(headroom, 1), 1)
    scaled = b.where(b.less(pairs, 0), b.shift_right(x, 2), b.shift_left(x, b.add(pairs, pairs)))
    half = b.rounding_shift(b.shift_right(scaled, 1), 1)
    root = b.constant(fixed(1, 3), np.int32)
    for _ in range(5):
        cube = _saturating_shift(b, b.mul_high(b.mul_high(root, root), root), 6)
        root = b.shift_left(b.sub(b.mul_high(root, fixed(1.5, 3)), b.mul_high(half, cube)), 3)
    exponent, at_most_one = b.sub(pairs, 11), b.less(x, 2)
    mantissa = b.shift_left(b.mul_high(root, fixed(math.sqrt(0.5))), b.maximum(exponent, 0))
    return b.where(at_most_one, INT32_MAX, mantissa), b.where(at_most_one, 0, b.minimum(exponent, 0))


def logarithm(b: GraphBuilder, x: Tensor) -> Tensor:
    """The Q5 logarithm of a Q12 that is at least 1: a power of 2 split off, and a rational function."""
    root_half, fourth_root = fixed(0.5**0.5), 2**0.25
    normal, headroom = normalize(b, x)
    _, later_headroom = normalize(b, b.mul_high(x, root_half))
    rest = b.minimum(
        _saturating_shift(b, b.mul_high(normal, root_half), 1), _saturating_shift(b, x, later_headroom)
    )
    power = b.maximum(
        b.sub(fixed(11.25, 6), b.shift_left(headroom, 25)),
        b.sub(fixed(11.75, 6), b.shift_left(later_headroom, 25)),
    )
    centre = fixed(1 / fourth_root)
    mean = b.add(b.shift_right(rest, 1), (centre + 1) // 2)
    offset = b.shift_left(b.sub(rest, centre), 1)
    square = b.mul_high(offset, offset)
    cubic = b.mul_high(b.mul_high(offset, square), fixed(11 / 240 * fourth_root))
    numerator = b.add(b.mul_high(offset, rest), cubic)
    series = b.add(offset, b.mul_high(square, fixed(fourth_root / 20)))
    series = b.mul_high(mean, b.add(series, fixed(2 / fourth_root - fourth_root)))
    inverse = _one_over_one_plus(b, b.add(series, b.mul_high(offset, fixed(fourth_root / 4))))
    quotient = b.mul_high(b.rounding_shift(numerator, 6), inverse)
    return b.shift_left(b.add(b.mul_high(power, fixed(math.log(2))), quotient), 1)


def saturate(b: GraphBuilder, x: Tensor, bits: int) -> Tensor:
    """Clamp to the range of a signed type."""
    return clamp(b, x, -(1 << (bits - 1)), (1 << (bits - 1)) - 1)


def _one_over_one_plus(b: GraphBuilder, x: Tensor) -> Tensor:
    """Three Newton steps, from Q0 to Q0."""
    half = b.add(b.shift_right(x, 1), 1 << 30)
    estimate = b.add(b.mul_high(half, fixed(-32 / 17, 2)), fixed(48 / 17, 2))
    for _ in range(3):
        error = b.sub(fixed(1, 2), b.mul_high(half, estimate))
        estimate = b.add(estimate, b.shift_left(b.mul_high(estimate, error), 2))
    return _saturating_shift(b, estimate, 1)


def _saturating_shift(b: GraphBuilder, positive: Tensor, count: Tensor | int) -> Tensor:
    largest = b.shift_right(b.constant(INT32_MAX, np.int32), count)
    return b.where(b.less(largest, positive), INT32_MAX, b.shift_left(positive, count))
