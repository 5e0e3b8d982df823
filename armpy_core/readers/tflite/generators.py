"""Operators that make a tensor from sizes."""

import math
from typing import Any

import numpy as np

from armpy_core.graph import Array, Tensor, is_float
from armpy_core.ops.registry import broadcast_shapes, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import int_of, ints_of
from armpy_core.readers.tflite.operator import Operator, builtin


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
    if is_float(start.dtype):
        first, last, step = (b.value(x).ravel()[0] for x in (start, limit, delta))
        require(np.isfinite([first, last, step]).all() and step, "the bounds must be finite, and delta not 0")
        count = math.ceil((last - first) / step)
    else:
        first, last, step = (int_of(b, x) for x in (start, limit, delta))
        require(step, "delta is 0")
        count = -((first - last) // step)
    require(count >= 0, "delta leads away from the limit")
    require_size([count], start.dtype.itemsize)
    return b.table((count,), _added_up, first, step, count, start.dtype)


def _added_up(first: float, step: float, count: int, dtype: np.dtype[Any]) -> Array:
    """Floats gather their rounding errors as LiteRT's do."""
    steps = np.full(count, step, dtype)
    steps[:1] = first
    return np.cumsum(steps, dtype=dtype)
