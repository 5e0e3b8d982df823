"""Activations and other functions of one element. Most quantized ones are a lookup in a table."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from armpy_core.graph import Array, Tensor, is_float
from armpy_core.ops.quantized import tables
from armpy_core.ops.quantized.fixed_point import Multiplier, inverse_sqrt, multiplier, rescale, rescale_by
from armpy_core.ops.quantized.stored import Bounds, centred, scale_of, store, stored_range, to_scale, zero_of
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import clamp, leaky_relu
from armpy_core.readers.tflite.operator import BUILTIN, Operator, builtin
from armpy_core.readers.tflite.quantized import activation, is_quantized, look_up

_exp, _log, _tanh = map(tables.rounded_once, (np.exp, np.log, np.tanh))


def _sample(b: Lowering, op: Operator, x: Tensor, curve: tables.Curve) -> Tensor:
    return look_up(b, op, x, lambda values: tables.sampled(curve, values, x.info, op.output))


def _function(
    steps: Callable[[Lowering, Tensor], Tensor], curve: tables.Curve, b: Lowering, op: Operator, x: Tensor
) -> Tensor:
    return _sample(b, op, x, curve) if is_quantized(x) else steps(b, x)


for _kind, _steps, _curve in (
    ("CEIL", lambda b, x: b.ceil(x), np.ceil),
    ("COS", lambda b, x: b.cos(x), tables.rounded_once(np.cos)),
    ("EXP", lambda b, x: b.exp(x), _exp),
    ("FLOOR", lambda b, x: b.floor(x), np.floor),
    ("ROUND", lambda b, x: b.round(x), np.rint),
    ("SIN", lambda b, x: b.sin(x), tables.rounded_once(np.sin)),
    ("SQUARE", lambda b, x: b.mul(x, x), np.square),
):
    BUILTIN[_kind] = partial(_function, _steps, _curve)


def _relu(bounds: Bounds, b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return clamp(b, x, *bounds)
    return activation(b, op, x, bounds=bounds)


BUILTIN["RELU"] = partial(_relu, (0, None))
BUILTIN["RELU6"] = partial(_relu, (0, 6))
BUILTIN["RELU_0_TO_1"] = partial(_relu, (0, 1))
BUILTIN["RELU_N1_TO_1"] = partial(_relu, (-1, 1))


@builtin("LEAKY_RELU")
def _leaky_relu(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    slope = op.options["Alpha"]
    if not is_quantized(x):
        return leaky_relu(b, x, slope)
    return activation(b, op, x, "leaky_relu", slope=slope)


@builtin("ELU")
def _elu(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.where(b.less(x, 0), b.expm1(x), x)
    return activation(b, op, x, "elu", slope=1) if x.dtype.itemsize == 1 else _sample(b, op, x, tables.elu)


@builtin("ABS")
def _abs(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.abs(x)
    return store(b, to_scale(b, b.abs(centred(b, x)), x.info, op.output), op.output)


@builtin("NEG")
def _neg(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    return b.neg(x)


@builtin("LOGICAL_NOT")
def _logical_not(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    return b.logical_not(x)


@builtin("LOGISTIC")
def _logistic(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.sigmoid(x)
    if x.dtype.itemsize == 1:
        return activation(b, op, x, "sigmoid")
    if x.dtype == np.int16 and _has_15_fraction_bits(op):
        return look_up(b, op, x, lambda values: tables.logistic_int16(values, scale_of(x.info)))
    return _sample(b, op, x, tables.sigmoid)


@builtin("TANH")
def _hyperbolic_tangent(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.tanh(x)
    if x.dtype.itemsize == 1:
        return activation(b, op, x, "tanh")
    if x.dtype == np.int16 and _has_15_fraction_bits(op):
        return look_up(b, op, x, lambda values: tables.tanh_int16(values, scale_of(x.info)))
    return _sample(b, op, x, _tanh)


def _has_15_fraction_bits(op: Operator) -> bool:
    return tables.power_of_two(scale_of(op.output)) == -15


@builtin("HARD_SWISH")
def _hard_swish(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.mul(b.mul(x, clamp(b, b.add(x, 3), 0, 6)), 1 / 6)
    if x.dtype.itemsize == 1:
        return activation(b, op, x, "hard_swish")
    return _sample(b, op, x, lambda real: real * np.clip(real + 3, 0, 6) / 6)


@builtin("GELU")
def _gelu(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.gelu(x, approximate=op.options["Approximate"])
    if x.dtype.itemsize == 1:
        return activation(b, op, x, "gelu_tanh" if op.options["Approximate"] else "gelu")
    return _sample(b, op, x, tables.gelu_tanh if op.options["Approximate"] else tables.gelu)


@builtin("LOG")
def _logarithm(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.log(x)
    lowest = np.float32((stored_range(op.output)[0] - zero_of(op.output)) * scale_of(op.output))
    return _sample(b, op, x, lambda real: np.where(real > 0, _log(real), lowest))


@builtin("SQRT")
def _sqrt(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.sqrt(x)

    def truncated(values: Array) -> Array:
        roots = np.sqrt((values - zero_of(x.info)).astype(np.float32) * scale_of(x.info))
        return np.asarray(np.trunc(roots / scale_of(op.output)) + zero_of(op.output))

    return look_up(b, op, x, truncated)


@builtin("RSQRT")
def _rsqrt(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return b.rsqrt(x)
    highest = stored_range(op.output)[1]
    if x.dtype.itemsize > 1:
        return _sample(b, op, x, lambda v: np.where(v > 0, 1 / np.sqrt(v), highest * scale_of(op.output)))

    def in_fixed_point(values: Array) -> Array:
        steps = values - zero_of(x.info)
        mantissa, exponent = inverse_sqrt(b, b.constant(steps))
        factor = multiplier(1 / (math.sqrt(scale_of(x.info)) * scale_of(op.output)))
        roots = rescale_by(b, b.constant(1, np.int32), mantissa, b.add(exponent, 20))
        roots = rescale(b, roots, Multiplier(factor.mantissa, np.maximum(factor.exponent - 20, -31)))
        return np.where(steps > 0, roots.value + zero_of(op.output), highest)

    return look_up(b, op, x, in_fixed_point)


@builtin("SIGN")
def _sign(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    return b.sign(x)


@builtin("BUCKETIZE")
def _bucketize(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    """How many of the boundaries each element has reached."""
    boundaries = op.options["BoundariesAsNumpy"] if op.options["BoundariesLength"] else []
    x = x if is_float(x.dtype) else b.cast(x, dtype=np.float32)
    below = b.less(b.reshape(x, shape=(*x.shape, 1)), np.asarray(boundaries, x.dtype))
    return b.reshape(b.reduce_sum(b.cast(b.logical_not(below), dtype=np.int32), axes=[-1]), shape=x.shape)
