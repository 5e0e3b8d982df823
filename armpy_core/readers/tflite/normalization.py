"""Normalization across the last axis."""

import math

import numpy as np

from armpy_core.graph import Tensor, is_float
from armpy_core.ops.quantized.fixed_point import inverse_sqrt, rescale_by
from armpy_core.ops.quantized.stored import centred, scale_of, store
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.quantized import activate, fused_range


@builtin("L2_NORMALIZATION")
def _l2_normalization(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if is_float(x.dtype):
        length = b.sqrt(b.reduce_sum(b.mul(x, x), axes=[-1]))
        return activate(b, op, b.div(x, b.maximum(length, 1e-6)))
    require(
        x.dtype.itemsize == 1 and scale_of(op.output) == 1 / 128, "needs 8 bits and an output scale of 1/128"
    )
    steps = centred(b, x)
    mantissa, exponent = inverse_sqrt(b, b.reduce_sum(b.mul(steps, steps), axes=[-1]))
    # The two 8-bit kernels bring in the factor of 128 at different points, and so round differently.
    if x.dtype == np.uint8:
        steps = b.shift_left(steps, 7)
    else:
        exponent = b.add(exponent, 7)
    return store(b, rescale_by(b, steps, mantissa, exponent), op.output, fused_range(op))


@builtin("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    require(is_float(x.dtype) and x.ndim, "needs floats with channels")
    channels = x.shape[-1]
    radius = min(op.options["Radius"], channels)
    squares = b.reshape(b.mul(x, x), shape=(1, math.prod(x.shape[:-1]), channels, 1))
    sums = b.sum_pool2d(squares, window=(1, 2 * radius + 1), pads=((0, 0), (radius, radius)))
    base = b.add(b.mul(b.reshape(sums, shape=x.shape), op.options["Alpha"]), op.options["Bias"])
    return b.mul(x, b.pow(base, -op.options["Beta"]))
