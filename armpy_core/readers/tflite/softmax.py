"""Softmax and its logarithm, along the last axis."""

from functools import cache

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.graph.tensor import constant
from armpy_core.ops.quantized import tables
from armpy_core.ops.quantized.fixed_point import (
    INT32_MAX,
    fixed,
    logarithm,
    multiplier,
    normalize,
    reciprocal,
    rescale,
    wide_rounding_shift,
)
from armpy_core.ops.quantized.stored import label, scale_of, store, stored_range
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import clamp, log_softmax
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.quantized import is_quantized

# A Q5 whose exponential is 0 and that saturates a log-softmax, with room to subtract from it.
_NEGLIGIBLE = fixed(-23, 5)


@builtin("SOFTMAX")
def _softmax(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    beta = op.options["Beta"]
    if not is_quantized(x):
        return b.softmax(x if beta == 1 else b.mul(x, beta))
    require(beta >= 0, "beta is negative")
    if x.dtype.itemsize > 1:
        return _softmax_int16(b, op, x, beta)
    powers = b.gather(op.table(lambda: _exponentials(x, beta)), _below_largest(b, x))
    inverse, headroom = reciprocal(b, _total(b, powers))
    count = b.sub(42 - 8 * op.output.dtype.itemsize, headroom)
    lowest, highest = stored_range(op.output)
    steps = wide_rounding_shift(b, b.mul_high(powers, inverse), count)
    return label(b, b.minimum(b.add(steps, lowest), highest), op.output)


@builtin("LOG_SOFTMAX")
def _log_softmax(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return log_softmax(b, x, -1)
    require(
        x.dtype.itemsize == 1 and scale_of(op.output) == 1 / 16, "needs 8 bits and an output scale of 1/16"
    )
    distances = _below_largest(b, x)
    total = _total(b, b.gather(op.table(lambda: _exponentials(x, 1)), distances))
    exponents = b.gather(np.maximum(_exponents(x, 1)[0], _NEGLIGIBLE).astype(np.int32), distances)
    return store(b, b.rounding_shift(b.sub(exponents, logarithm(b, total)), 22), op.output)


def _below_largest(b: Lowering, x: Tensor) -> Tensor:
    return b.sub(b.cast(b.reduce_max(x, axes=[-1]), dtype=np.int32), b.cast(x, dtype=np.int32))


def _exponents(x: Tensor, beta: float) -> tuple[Array, Array]:
    """The Q5 exponent for each distance below the largest 8-bit value, and whether it counts at all."""
    mantissa, shift = map(int, multiplier(min(beta * scale_of(x.info) * 2**26, INT32_MAX)))
    distances = np.arange(256, dtype=np.int64)
    counts = distances * 2.0**shift <= fixed(31, 5)
    exponents = tables.multiply(-(distances * counts * 2.0**shift).astype(np.int64), mantissa, 32)
    return np.where(counts, exponents, _NEGLIGIBLE), counts


def _exponentials(x: Tensor, beta: float) -> Array:
    exponents, counts = _exponents(x, beta)
    return np.where(counts, tables.exp_of_negative(exponents, 5, 32), 0).astype(np.int32)


def _total(b: Lowering, powers: Tensor) -> Tensor:
    """The Q12 sum of Q0 terms."""
    return _saturating_sum(b, b.rounding_shift(powers, 12), term_bits=19)


def _saturating_sum(b: Lowering, terms: Tensor, term_bits: int) -> Tensor:
    if terms.shape[-1] << term_bits <= INT32_MAX:
        return b.reduce_sum(terms, axes=[-1])
    return b.cast(
        b.minimum(b.reduce_sum(b.cast(terms, dtype=np.int64), axes=[-1]), INT32_MAX), dtype=np.int32
    )


def _softmax_int16(b: Lowering, op: Operator, x: Tensor, beta: float) -> Tensor:
    exp_table, reciprocal_table = _int16_tables()
    factor = multiplier(scale_of(x.info) * beta / (10 / 65535))
    exponents = rescale(b, b.neg(_below_largest(b, x)), factor)
    powers = b.cast(b.gather(exp_table, clamp(b, b.add(exponents, 65535), 0, 65535)), dtype=np.int32)
    normal, headroom = normalize(b, _saturating_sum(b, powers, term_bits=15))
    fraction = b.minimum(b.sub(b.rounding_shift(normal, 14), 65536), 65535)
    inverse = b.cast(b.gather(reciprocal_table, fraction), dtype=np.int32)
    return label(
        b, b.minimum(b.rounding_shift(b.mul(powers, inverse), b.sub(30, headroom)), 32767), op.output
    )


@cache
def _int16_tables() -> tuple[Tensor, Tensor]:
    """exp(x) from -10 to 0, and 1 / (1 + x) from 0 to 1."""
    values, step = np.arange(-32768, 32768, dtype=np.int32), np.float64(1) / 65535
    return (
        constant(tables.interpolated(np.exp, values, np.float64(10) / 65535, 32767, 2 * step)),
        constant(tables.interpolated(lambda x: 1 / (1 + x), values, step, -32768, 2 * step)),
    )
