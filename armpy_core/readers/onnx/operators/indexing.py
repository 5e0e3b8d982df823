"""Operators whose inputs say which elements to read or write."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import along, filled, one_of, widened
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.arithmetic import floor_mod
from armpy_core.readers.shared.indexing import (
    gather_nd,
    insert_axis,
    move_axis,
    positions,
    scatter_nd,
    slice_axes,
)
from armpy_core.readers.shared.stored_weights import lookup
from armpy_core.readers.shared.values import scalar_of

_COMBINERS = {
    "none": "replace",
    "add": "add",
    "mul": "mul",
    "max": "maximum",
    "min": "minimum",
    "mean": "add",
}


@operator("Gather")
def _gather(b: Lowering, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    size = x.shape[axis_of(axis, x.ndim)]
    b.check_indices(indices, -size, size)
    if indices.is_constant and indices.size == 1 and not x.is_constant:
        axis, index = axis % x.ndim, indices.value.item()
        index += size * (index < 0)
        part = slice_axes(b, x, {axis: slice(index, index + 1)})
        return b.reshape(part, shape=x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return lookup(b, x, indices, axis)


@operator("GatherND")
def _gather_nd(b: Lowering, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return gather_nd(b, x, indices, batch_dims)


@operator("GatherElements")
def _gather_elements(b: Lowering, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return b.gather(b.reshape(x, shape=[x.size]), _element_numbers(b, x, indices, axis), axis=0)


@operator("ScatterND")
def _scatter_nd(
    b: Lowering, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return _reduce_into(
        b, lambda y, values, combine: scatter_nd(b, y, indices, values, combine), x, updates, reduction
    )


@operator("Scatter")
@operator("ScatterElements")
def _scatter_elements(
    b: Lowering, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    require(indices.shape == updates.shape, "the indices and the updates differ in shape")
    numbers = _element_numbers(b, x, indices, axis)
    return _reduce_into(b, partial(scatter_flat, b, numbers), x, updates, reduction)


def scatter_flat(
    b: Lowering, numbers: Tensor, x: Tensor, updates: Tensor, combine: str = "replace"
) -> Tensor:
    """Scatter by the elements' positions in the flattened tensor."""
    flat = (b.reshape(tensor, shape=[tensor.size]) for tensor in (x, numbers, updates))
    return b.reshape(b.scatter(*flat, combine=combine), shape=x.shape)


def _reduce_into(
    b: Lowering, scatter: Callable[[Tensor, Tensor, str], Tensor], x: Tensor, updates: Tensor, reduction: str
) -> Tensor:
    combine = _COMBINERS[one_of(reduction, _COMBINERS)]
    if x.dtype == np.bool_ and reduction != "none":
        stored, values = (b.cast(tensor, dtype=np.uint8) for tensor in (x, updates))
        return b.cast(scatter(stored, values, "maximum" if combine == "add" else combine), dtype=np.bool_)
    if reduction != "mean":
        return scatter(x, updates, combine)
    wide = widened(b, x).dtype if x.dtype.kind == "f" else np.dtype(f"{x.dtype.kind}8")
    sums = scatter(b.cast(x, dtype=wide), b.cast(updates, dtype=wide), combine)
    counts = scatter(filled(b, x.shape, 1, wide), filled(b, updates.shape, 1, wide), combine)
    if x.dtype.kind != "f":
        sums = b.sub(sums, floor_mod(b, sums, counts))
    return b.cast(b.div(sums, counts), dtype=x.dtype)


def _element_numbers(b: Lowering, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Where in flattened `x` each index points. On the other axes, it points at its own position."""
    axis = axis_of(axis, x.ndim)
    require(indices.ndim == x.ndim, "the data and the indices differ in rank")
    size = x.shape[axis]
    b.check_indices(indices, -size, size)
    indices = b.cast(indices, dtype=np.int64)
    numbers = b.mul(
        b.where(b.less(indices, 0), b.add(indices, size), indices), math.prod(x.shape[axis + 1 :])
    )
    for other, count in enumerate(indices.shape):
        require(other == axis or count <= x.shape[other], "the indices are larger than the data")
        if other != axis and count > 1:
            numbers = b.add(
                numbers, along(b, b.mul(positions(b, count), math.prod(x.shape[other + 1 :])), other, x.ndim)
            )
    return numbers


@operator("TensorScatter")
def _tensor_scatter(
    b: Lowering,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = axis_of(axis, cache.ndim)
    require(axis, "the axis must not be the batch")
    capacity, length = cache.shape[axis], update.shape[axis]
    starts = b.constant([0], np.int64) if starts is None else starts
    places = b.add(along(b, starts, 0, axis + 1), positions(b, length))
    if one_of(mode, ("linear", "circular")) == "circular":
        places = floor_mod(b, places, b.constant(capacity, np.int64))
    else:
        b.check_indices(starts, 0, capacity - length + 1)
    firsts = b.reshape(
        b.mul(positions(b, math.prod(cache.shape[:axis])), capacity), shape=(*cache.shape[:axis], 1)
    )
    rows, width = b.add(places, firsts), math.prod(cache.shape[axis + 1 :])
    table = b.reshape(cache, shape=(firsts.size * capacity, width))
    table = b.scatter(table, b.reshape(rows, shape=[rows.size]), b.reshape(update, shape=(rows.size, width)))
    return b.reshape(table, shape=cache.shape)


@operator("ReverseSequence")
def _reverse_sequence(
    b: Lowering, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require({batch_axis, time_axis} == {0, 1}, "the batch and time axes must be 0 and 1")
    x = move_axis(b, x, time_axis, 0)
    steps, batch, *rest = x.shape
    require(lengths.shape == (batch,), "each sequence needs one length")
    b.check_indices(lengths, 0, steps + 1)
    lengths, times = b.cast(lengths, dtype=np.int64), along(b, positions(b, steps), 0, 2)
    sources = b.where(b.less(times, lengths), b.sub(b.sub(lengths, 1), times), times)
    y = b.gather(
        b.reshape(x, shape=(steps * batch, *rest)), b.add(b.mul(sources, batch), positions(b, batch)), axis=0
    )
    return move_axis(b, y, 0, time_axis)


@operator("OneHot")
def _one_hot(b: Lowering, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    classes, axis = int(scalar_of(b, depth)), axis_of(axis, indices.ndim + 1)
    require(values.size == 2, "there must be two values, off and on")
    indices = insert_axis(b, b.cast(indices, dtype=np.int64), axis)
    indices = b.where(b.less(indices, 0), b.add(indices, classes), indices)
    off, on = (slice_axes(b, b.reshape(values, shape=[2]), {0: slice(i, i + 1)}) for i in range(2))
    return b.where(b.equal(indices, along(b, positions(b, classes), axis, indices.ndim)), on, off)


@operator("Trilu")
def _trilu(b: Lowering, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require(x.ndim >= 2, "the input needs two axes")
    rows, columns = along(b, positions(b, x.shape[-2]), 0, 2), positions(b, x.shape[-1])
    edge = rows if k is None else b.add(rows, b.reshape(k, shape=()))
    kept = b.less_equal(edge, columns) if upper else b.less_equal(columns, edge)
    return b.where(kept, x, np.zeros((), x.dtype))
