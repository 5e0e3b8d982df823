"""LiteRT's approximations of curves, evaluated in NumPy to fill lookup tables.

Fixed-point numbers have `bits` bits, one of them the sign, and are held in int64 arrays.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from armpy_core.graph import Array, TensorInfo
from armpy_core.ops.quantized.fixed_point import fixed, multiplier, round_away
from armpy_core.ops.quantized.stored import scale32_of, zero_of

Curve: TypeAlias = Callable[[Array], Array]


def rounded_once(function: Curve) -> Curve:
    """NumPy's float32 functions are less exact than C's, and differ between processors."""
    return lambda x: function(x.astype(np.float64)).astype(np.float32)


def sigmoid(real: Array) -> Array:
    return np.asarray(1 / (1 + rounded_once(np.exp)(-real)))


def elu(real: Array, slope: float = 1) -> Array:
    return np.where(real < 0, slope * rounded_once(np.expm1)(real), real)


def gelu(real: Array) -> Array:
    return np.asarray(0.5 * real * rounded_once(np.vectorize(math.erfc))(real * -math.sqrt(0.5)))


def gelu_tanh(real: Array) -> Array:
    cubic = real + 0.044715 * real * real * real
    return np.asarray(0.5 * real * (1 + rounded_once(np.tanh)(math.sqrt(2 / math.pi) * cubic)))


def sampled(curve: Curve, values: Array, source: TensorInfo, target: TensorInfo) -> Array:
    """A real function of stored values: computed for each 8-bit one, and interpolated for 16 bits."""
    scale, target_scale = scale32_of(source), scale32_of(target)
    if source.dtype == np.int16:
        return interpolated(curve, values, scale, zero_of(source), target_scale)
    real = curve(scale * (values - zero_of(source)).astype(np.float32))
    return round_away(np.clip(real * (1 / target_scale), -1e6, 1e6)) + zero_of(target)


def interpolated(curve: Curve, values: Array, scale: np.floating, zero: int, target: np.floating) -> Array:
    """512 straight pieces over the int16 range, computed in the precision of the scales."""
    first, last = scale * (-32768 - zero), scale * (32767 - zero)
    step = (last - first) / 512
    per_unit = 65536 / (target * 32767 - target * -32768)
    starts = first + np.arange(513, dtype=scale.dtype) * step

    def level(points: Array) -> Array:
        return np.asarray(np.clip(curve(points) * per_unit, -1e9, 1e9))

    ends, middles = level(starts), round_away(level(starts[:-1] + step / 2))
    knots = round_away(ends[:-1])
    # Each knot takes up half of the error in the middle of its piece.
    knots -= round_away((round_away((ends[1:] + knots) / 2) - middles) / 2)
    knots = np.append(knots, round_away(level(np.array([last]))))
    knots = np.clip(np.nan_to_num(knots), -32768, 32767).astype(np.int32)
    piece = 256 + (values >> 7)
    slope = (knots[piece + 1] - knots[piece]).astype(np.int16)
    return np.asarray((knots[piece] + ((slope * (values & 127) + 64) >> 7)).astype(np.int16))


def logistic_int16(values: Array, scale: float) -> Array:
    position = _table_position(values, scale, exact_scales=[2**-12])
    level = _sigmoid_pieces(np.abs(position), 9, saturated=0x7FFF << 10)
    return np.asarray(np.where(position >= 0, level + 512, (1 << 25) - level + 511) >> 10)


def tanh_int16(values: Array, scale: float) -> Array:
    position = _table_position(values, scale, exact_scales=[2**-12, 2**-11])
    level = _sigmoid_pieces(np.abs(position), 8, saturated=0xFFFF << 8) - (1 << 23)
    return np.asarray(np.where(position >= 0, level + 128, 127 - level) >> 8)


def power_of_two(scale: float | np.floating) -> int | None:
    """The exponent, if the scale is close enough to a power of two for LiteRT to take it as one."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def _table_position(values: Array, scale: float, exact_scales: list[float]) -> Array:
    """The real values in units of 1 / (3 * 4096)."""
    exponent = power_of_two(scale)
    factor = 3 * 4096 * (2.0**exponent if exponent and 2.0**exponent in exact_scales else scale)
    count = 0
    while factor <= 32767 / 2 and count <= 30:
        factor, count = factor * 2, count + 1
    return (values.astype(np.int64) * int(min(factor, 2**31)) + (1 << count >> 1)) >> count


def _sigmoid_pieces(position: Array, fraction_bits: int, saturated: int) -> Array:
    halves = 65536 / (1 + np.exp(-np.arange(511) / 48))
    ends, middles = halves[::2], halves[1::2]
    knots = np.append(np.rint(ends[:-1] + (middles - (ends[:-1] + ends[1:]) / 2) / 2), 65535).astype(np.int64)
    piece, fraction = np.divmod(position, 1 << fraction_bits)
    inside = np.minimum(piece, 254)
    level = (knots[inside] << fraction_bits) + fraction * (knots[inside + 1] - knots[inside])
    return np.where(piece < 255, level, saturated)


def hard_swish_int8(values: Array, source: TensorInfo, target: TensorInfo) -> Array:
    fine, fine_scale = (values.astype(np.int64) - zero_of(source)) << 7, scale32_of(source) / 128
    mantissa, exponent = _short_multiplier(fine_scale / np.float32(3 / 32768))
    gate = multiply(_saturate(fine << min(max(exponent - 1, 0), 16), 16), mantissa, 16)
    gate = _saturate(gate << 1, 16) if exponent > 0 else _shift(gate, -exponent)
    mantissa, exponent = _short_multiplier(fine_scale / scale32_of(target))
    product = ((gate + (1 << 15)) >> 1) * multiply(fine, mantissa, 16)
    product = np.sign(product) * (np.abs(product) >> 15)
    return (_shift(product, -exponent) if exponent <= 0 else product << min(exponent, 16)) + zero_of(target)


def _short_multiplier(real: np.float32) -> tuple[int, int]:
    mantissa, exponent = map(int, multiplier(real))
    return min((mantissa + (1 << 15)) >> 16, 0x7FFF), exponent


def exp_of_negative(x: Array, integer_bits: int, bits: int) -> Array:
    """A series for the last quarter, times a constant for each higher bit. The result has no integer bit."""
    fraction_bits = bits - 1 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    rest: Array = (x & (quarter - 1)) - quarter
    t = (rest << integer_bits) + (1 << (bits - 4))
    square = multiply(t, t, bits)
    higher = _shift(multiply(square, square, bits), 2) + multiply(square, t, bits)
    series = t + _shift(multiply(higher, _constant(1 / 3, 0, bits), bits) + square, 1)
    centre = _constant(math.exp(-1 / 8), 0, bits)
    result = _saturate(centre + multiply(series, centre, bits), bits)
    for power in range(-2, min(integer_bits, 5)):
        smaller = multiply(result, _constant(math.exp(-(2.0**power)), 0, bits), bits)
        result = np.where((rest - x) >> (fraction_bits + power) & 1, smaller, result)
    return np.where(x == 0, (1 << (bits - 1)) - 1, np.where(x < -32 << fraction_bits, 0, result))


def gate_logistic(x: Array) -> Array:
    """The logistic function of an integer LSTM: 16 bits, of which the input has 3 integer ones."""
    positive = _saturate(_two_over_one_plus(exp_of_negative(-np.abs(x), 3, 16)) << 1, 16)
    return np.where(x == 0, 1 << 14, np.where(x > 0, positive, 0x7FFF - positive))


def gate_tanh(x: Array, integer_bits: int) -> Array:
    """The tanh of an integer LSTM, in 16 bits."""
    doubled = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1, 16))
    return np.asarray(np.sign(x) * _saturate((doubled - (1 << 13)) << 2, 16))


def _two_over_one_plus(x: Array) -> Array:
    """Three Newton steps in 16 bits. The result has 2 integer ones."""
    half = (x >> 1) + (1 << 14)
    estimate = _constant(48 / 17, 2, 16) + multiply(half, _constant(-32 / 17, 2, 16), 16)
    for _ in range(3):
        estimate += multiply(estimate, (1 << 13) - multiply(half, estimate, 16), 16) << 2
    return estimate


def multiply(x: Array, y: Array | int, bits: int) -> Array:
    return _saturate(np.right_shift(x * y + (1 << (bits - 2)), bits - 1), bits)


def _constant(value: float, integer_bits: int, bits: int) -> int:
    return int(_shift(np.array(fixed(value, integer_bits)), 32 - bits))


def _shift(x: Array, count: int) -> Array:
    return np.asarray(np.sign(x) * ((np.abs(x) + (1 << count >> 1)) >> count))


def _saturate(x: Array, bits: int) -> Array:
    return np.asarray(np.clip(x, -(1 << (bits - 1)), (1 << (bits - 1)) - 1))
