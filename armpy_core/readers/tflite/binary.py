"""Arithmetic, comparisons and logic on two tensors, which broadcast."""

from functools import partial, reduce

import numpy as np

from armpy_core.graph import Tensor, is_float
from armpy_core.ops.formulas import clamp
from armpy_core.ops.quantized.arithmetic import on_common_scale, product_steps
from armpy_core.ops.quantized.fixed_point import multiplier, normalize, reciprocal, rescale, rescale_by
from armpy_core.ops.quantized.stored import centred, scale_of, store, to_scale
from armpy_core.ops.quantized.tables import power_of_two
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import atan2, floor_mod, leaky_relu
from armpy_core.readers.tflite.operator import BUILTIN, Operator, builtin
from armpy_core.readers.tflite.quantized import activate, fused_bounds, fused_range, is_quantized, layer


def _add_or_sub(primitive: str, b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    if not is_quantized(x):
        return activate(b, op, b.apply(primitive, x, y))
    if counts := _power_of_two_shifts(op, x, y):
        terms = [b.rounding_shift(centred(b, t), count) for t, count in zip((x, y), counts, strict=True)]
        return store(b, b.apply(primitive, *terms), op.output, fused_range(op))
    return layer(b, f"quantized_{primitive}", [x, y], op.output, fused_bounds(op))


BUILTIN["ADD"] = partial(_add_or_sub, "add")
BUILTIN["SUB"] = partial(_add_or_sub, "sub")


def _power_of_two_shifts(op: Operator, x: Tensor, y: Tensor) -> list[int]:
    """Where int16 scales are all powers of two, each input is rounded to the output's scale first."""
    if x.dtype != np.int16 or not op.options["PotScaleInt16"]:
        return []
    first, second, target = (power_of_two(scale_of(info)) for info in (x.info, y.info, op.output))
    if first is None or second is None or target != max(first, second):
        return []
    return [min(max(first, second) - exponent, 31) for exponent in (first, second)]


@builtin("ADD_N")
def _add_n(b: Lowering, op: Operator, first: Tensor, *rest: Tensor) -> Tensor:
    require(not is_quantized(first), "not defined for quantized tensors")
    return reduce(b.add, rest, first)


@builtin("MUL")
def _mul(b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    if not is_quantized(x):
        return activate(b, op, b.mul(x, y))
    return layer(b, "quantized_mul", [x, y], op.output, fused_bounds(op))


@builtin("DIV")
def _div(b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    if not is_quantized(x):
        return activate(b, op, b.div(x, y))
    mantissa, exponent = multiplier(scale_of(x.info) / (scale_of(y.info) * scale_of(op.output)))
    dividend, divisor = centred(b, x), centred(b, y)
    dividend = b.mul(dividend, b.sign(divisor))
    inverse, divisor_headroom = reciprocal(b, b.abs(divisor))
    _, headroom = normalize(b, b.bit_xor(dividend, b.shift_right(dividend, 31)))
    quotient = b.mul_high(b.shift_left(dividend, headroom), inverse)
    count = b.add(b.sub(divisor_headroom, headroom), int(exponent) - 30)
    steps = rescale_by(b, quotient, b.constant(mantissa), b.minimum(count, 0))
    return store(b, steps, op.output, fused_range(op))


@builtin("SQUARED_DIFFERENCE")
def _squared_difference(b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.mul(b.sub(x, y), b.sub(x, y))
    x, y, unit = on_common_scale(b, x, y, spare_bits=7 if x.dtype.itemsize == 1 else 0)
    square = b.mul(b.sub(x, y), b.sub(x, y))
    return store(b, rescale(b, square, multiplier(unit * unit / scale_of(op.output))), op.output)


@builtin("PRELU")
def _prelu(b: Lowering, op: Operator, x: Tensor, slope: Tensor) -> Tensor:
    if not is_quantized(x):
        return leaky_relu(b, x, slope)
    steps = centred(b, x)
    kept = to_scale(b, steps, x.info, op.output)
    return store(b, b.where(b.less(steps, 0), product_steps(b, x, slope, op.output), kept), op.output)


@builtin("FLOOR_DIV")
def _floor_div(b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    if is_float(x.dtype):
        return b.floor(b.div(x, y))
    rounded_up = b.logical_not(b.equal(floor_mod(b, x, y), b.rem(x, y)))
    return b.sub(b.div(x, y), b.cast(rounded_up, dtype=x.dtype))


@builtin("FLOOR_MOD")
def _floor_mod(b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    return floor_mod(b, x, y)


@builtin("POW")
def _pow(b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    require(not is_quantized(x), "not defined for quantized tensors")
    return b.pow(x, y)


@builtin("RIGHT_SHIFT")
def _right_shift(b: Lowering, op: Operator, x: Tensor, count: Tensor) -> Tensor:
    return b.shift_right(x, clamp(b, count, 0, 8 * x.dtype.itemsize - 1))


@builtin("ATAN2")
def _atan2(b: Lowering, op: Operator, y: Tensor, x: Tensor) -> Tensor:
    return atan2(b, y, x)


def _on_stored_values(primitive: str, b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    return b.apply(primitive, x, y)


BUILTIN["MAXIMUM"] = partial(_on_stored_values, "maximum")
BUILTIN["MINIMUM"] = partial(_on_stored_values, "minimum")
BUILTIN["BITWISE_XOR"] = partial(_on_stored_values, "bit_xor")
BUILTIN["LOGICAL_AND"] = partial(_on_stored_values, "bit_and")
BUILTIN["LOGICAL_OR"] = partial(_on_stored_values, "bit_or")


def _compare(primitive: str, b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    # Real values are compared in units of 1/256, but int16 is put in order by its stored values.
    if is_quantized(x) and (x.dtype.itemsize == 1 or primitive == "equal"):
        x, y = (rescale(b, b.shift_left(centred(b, t), 8), multiplier(scale_of(t.info))) for t in (x, y))
    return b.apply(primitive, x, y)


BUILTIN["EQUAL"] = partial(_compare, "equal")
BUILTIN["NOT_EQUAL"] = lambda b, op, x, y: b.logical_not(_compare("equal", b, op, x, y))
BUILTIN["LESS"] = partial(_compare, "less")
BUILTIN["LESS_EQUAL"] = partial(_compare, "less_equal")
BUILTIN["GREATER"] = lambda b, op, x, y: _compare("less", b, op, y, x)
BUILTIN["GREATER_EQUAL"] = lambda b, op, x, y: _compare("less_equal", b, op, y, x)
