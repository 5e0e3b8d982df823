"""Softmax and its logarithm, along the last axis."""

from functools import cache

import numpy as np

from armpy_core.graph import Tensor, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.ops.quantized import tables
from armpy_core.ops.quantized.fixed_point import (
    logarithm,
    multiplier,
    normalize,
    rescale,
)
from armpy_core.ops.quantized.softmax import (
    NEGLIGIBLE,
    below_largest,
    exponentials,
    exponents,
    saturating_sum,
    shares_of_one,
    total,
)
from armpy_core.ops.quantized.stored import label, scale_of, store
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import clamp, log_softmax
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.quantized import is_quantized, layer


@builtin("SOFTMAX")
def _softmax(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    beta = op.options["Beta"]
    if not is_quantized(x):
        return b.softmax(x if beta == 1 else b.mul(x, beta))
    require(beta >= 0, "beta is negative")
    if x.dtype.itemsize > 1:
        return _softmax_int16(b, op, x, beta)
    # LiteRT stores the result in one way, whatever scale the file claims.
    output = TensorInfo((), op.output.dtype, shares_of_one(op.output))
    return layer(b, "quantized_softmax", [x], output, axis=-1, beta=beta)


@builtin("LOG_SOFTMAX")
def _log_softmax(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if not is_quantized(x):
        return log_softmax(b, x, -1)
    require(
        x.dtype.itemsize == 1 and scale_of(op.output) == 1 / 16, "needs 8 bits and an output scale of 1/16"
    )
    distances = below_largest(b, x)
    powers = b.gather(op.table(lambda: exponentials(scale_of(x.info))), distances)
    logarithms = b.gather(np.maximum(exponents(scale_of(x.info))[0], NEGLIGIBLE).astype(np.int32), distances)
    return store(b, b.rounding_shift(b.sub(logarithms, logarithm(b, total(b, powers))), 22), op.output)


def _softmax_int16(b: Lowering, op: Operator, x: Tensor, beta: float) -> Tensor:
    exp_table, reciprocal_table = _int16_tables()
    factor = multiplier(scale_of(x.info) * beta / (10 / 65535))
    logarithms = rescale(b, b.neg(below_largest(b, x)), factor)
    powers = b.cast(b.gather(exp_table, clamp(b, b.add(logarithms, 65535), 0, 65535)), dtype=np.int32)
    normal, headroom = normalize(b, saturating_sum(b, powers, term_bits=15))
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
