"""Sums, means, products and extremes over axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from armpy_core.graph import Shape, Tensor, is_float
from armpy_core.ops.quantized.fixed_point import multiplier, rescale
from armpy_core.ops.quantized.pooling import sum_steps
from armpy_core.ops.quantized.stored import centred, scale_of, store
from armpy_core.ops.registry import axis_of
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import pad_axis, slice_axes, split
from armpy_core.readers.shared.sizes import require_steps
from armpy_core.readers.shared.values import int_of, ints_of
from armpy_core.readers.tflite.operator import BUILTIN, Operator, builtin
from armpy_core.readers.tflite.quantized import is_quantized, layer

Reducer: TypeAlias = Callable[[Lowering, Operator, Tensor, Shape], Tensor]


def _reduce(reducer: Reducer, b: Lowering, op: Operator, x: Tensor, axes: Tensor) -> Tensor:
    chosen = tuple(sorted({axis_of(axis, x.ndim) for axis in ints_of(b, axes)})) if x.ndim else ()
    y = reducer(b, op, x, chosen)
    return y if op.options["KeepDims"] else drop_axes(b, y, chosen)


def _sum(b: Lowering, op: Operator, x: Tensor, axes: Shape) -> Tensor:
    return (
        store(b, sum_steps(b, x, op.output, axes), op.output)
        if is_quantized(x)
        else b.reduce_sum(x, axes=axes)
    )


def _mean(b: Lowering, op: Operator, x: Tensor, axes: Shape) -> Tensor:
    if is_float(x.dtype):
        return b.reduce_mean(x, axes=axes)
    if is_quantized(x):
        return layer(b, "quantized_mean", [x], op.output, axes=axes)
    count = max(1, math.prod(x.shape[axis] for axis in axes))
    return b.cast(b.div(b.reduce_sum(b.cast(x, dtype=np.int64), axes=axes), count), dtype=x.dtype)


def _product(b: Lowering, op: Operator, x: Tensor, axes: Shape) -> Tensor:
    if not is_quantized(x):
        return b.reduce_prod(x, axes=axes)
    # The running product is rounded after each factor, so the factors are taken one by one.
    count = math.prod(x.shape[axis] for axis in axes)
    require_steps(count, nodes_each=8)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = b.reshape(b.transpose(centred(b, x), perm=(*axes, *kept)), shape=(count, math.prod(shape)))
    factor = multiplier(scale_of(x.info) / scale_of(op.output) ** (1 / max(count, 1)))
    product, *others = split(b, rows, [1] * count, 0)
    for other in others:
        product = rescale(b, b.mul(b.cast(product, dtype=np.int64), b.cast(other, dtype=np.int64)), factor)
    return b.reshape(store(b, rescale(b, b.cast(product, dtype=np.int64), factor), op.output), shape=shape)


def _extreme(primitive: str, b: Lowering, op: Operator, x: Tensor, axes: Shape) -> Tensor:
    if x.dtype == np.bool_:
        return b.cast(b.apply(primitive, b.cast(x, dtype=np.uint8), axes=axes), dtype=np.bool_)
    return b.apply(primitive, x, axes=axes)


BUILTIN["SUM"] = partial(_reduce, _sum)
BUILTIN["MEAN"] = partial(_reduce, _mean)
BUILTIN["REDUCE_PROD"] = partial(_reduce, _product)
BUILTIN["REDUCE_MAX"] = BUILTIN["REDUCE_ANY"] = partial(_reduce, partial(_extreme, "reduce_max"))
BUILTIN["REDUCE_MIN"] = BUILTIN["REDUCE_ALL"] = partial(_reduce, partial(_extreme, "reduce_min"))


def _position(primitive: str, b: Lowering, op: Operator, x: Tensor, axis: Tensor) -> Tensor:
    along = int_of(b, axis)
    found = b.apply(primitive, b.cast(x, dtype=np.uint8) if x.dtype == np.bool_ else x, axis=along)
    return drop_axes(b, b.cast(found, dtype=op.output.dtype), [along])


BUILTIN["ARG_MAX"] = partial(_position, "argmax")
BUILTIN["ARG_MIN"] = partial(_position, "argmin")


@builtin("CUMSUM")
def _cumsum(b: Lowering, op: Operator, x: Tensor, axis: Tensor) -> Tensor:
    along = axis_of(int_of(b, axis), x.ndim)
    order = {along: slice(None, None, -1 if op.options["Reverse"] else 1)}
    x = slice_axes(b, x, order)
    if op.options["Exclusive"]:
        x = slice_axes(b, pad_axis(b, x, along, (1, 0)), {along: slice(-1)})
    return slice_axes(b, b.cumsum(x, axis=along), order)
