"""Operators that make a tensor from sizes."""

import math

import numpy as np

from armpy_core.graph import Tensor, is_float
from armpy_core.ops.registry import broadcast_shapes, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import ints_of
from armpy_core.readers.tflite.operator import Operator, builtin


def positions(b: Lowering, count: int) -> Tensor:
    """0 to `count` - 1, as int32."""
    require_size([count], itemsize=4)
    return b.constant(np.arange(count, dtype=np.int32))


@builtin("RANK")
def _rank(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    return b.constant(x.ndim, np.int32)


@builtin("BROADCAST_ARGS")
def _broadcast_args(b: Lowering, op: Operator, first: Tensor, second: Tensor) -> Tensor:
    return b.constant(broadcast_shapes(tuple(ints_of(b, first)), tuple(ints_of(b, second))), op.output.dtype)


@builtin("ZEROS_LIKE")
def _zeros_like(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    return b.broadcast(np.zeros((), x.dtype), shape=x.shape)


@builtin("SHAPE")
def _shape(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    return b.constant(x.shape, op.output.dtype)


@builtin("FILL")
def _fill(b: Lowering, op: Operator, shape: Tensor, value: Tensor) -> Tensor:
    return b.broadcast(b.reshape(value, shape=()), shape=ints_of(b, shape))


@builtin("RANGE")
def _range(b: Lowering, op: Operator, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    require(start.size == limit.size == delta.size == 1, "start, limit and delta must be single numbers")
    first, last, step = (b.value(x).ravel()[0] for x in (start, limit, delta))
    require(np.isfinite([first, last, step]).all() and step, "the bounds must be finite, and delta not 0")
    if is_float(start.dtype):
        count = math.ceil((last - first) / step)
    else:
        count = -((int(first) - int(last)) // int(step))
    require(count >= 0, "delta leads away from the limit")
    require_size([count], start.dtype.itemsize)
    # Floats are added up one by one, and gather their rounding errors as LiteRT's do.
    steps = np.full(count, step)
    steps[:1] = first
    return b.constant(np.cumsum(steps, dtype=start.dtype))
