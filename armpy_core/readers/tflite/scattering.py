"""Operators that write into a tensor at positions that other tensors give."""

import math
from functools import partial

import numpy as np

from armpy_core.graph import Array, Tensor, is_float
from armpy_core.ops.formulas import clamp
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Lowering, OnHost
from armpy_core.readers.shared.indexing import insert_axis, positions, scatter_nd, slice_axes, split
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import int_of, ints_of
from armpy_core.readers.tflite.operator import BUILTIN, Operator, builtin


@builtin("SCATTER_ND")
def _scatter_nd(b: Lowering, op: Operator, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    """Updates for one position add up."""
    numbers = b.cast(updates, dtype=np.int32) if updates.dtype == np.bool_ else updates
    zeros = b.broadcast(np.zeros((), numbers.dtype), shape=ints_of(b, shape))
    return b.cast(scatter_nd(b, zeros, indices, numbers, "add", from_end=False), dtype=updates.dtype)


@builtin("SPARSE_TO_DENSE")
def _sparse_to_dense(
    b: Lowering, op: Operator, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor
) -> Tensor:
    indices = indices if indices.ndim == 2 else b.reshape(indices, shape=(indices.size, 1))
    dense = b.broadcast(b.reshape(default, shape=()), shape=ints_of(b, shape))
    return scatter_nd(b, dense, indices, b.broadcast(values, shape=indices.shape[:1]), from_end=False)


def scatter_where(
    b: Lowering, x: Tensor, rows: Tensor, updates: Tensor, valid: Tensor, combine: str
) -> Tensor:
    """`scatter`, but the updates that are not valid go to a spare row, which is then dropped."""
    count = x.shape[0]
    spare = b.pad(x, pads=[(0, 1)] + [(0, 0)] * (x.ndim - 1))
    rows = b.reshape(b.where(valid, rows, count), shape=[rows.size])
    updates = b.reshape(updates, shape=(rows.size, *x.shape[1:]))
    return slice_axes(b, b.scatter(spare, rows, updates, combine=combine), {0: slice(count)})


def _unsorted_segments(
    combine: str, b: Lowering, op: Operator, x: Tensor, segments: Tensor, count: Tensor
) -> Tensor:
    """An element whose segment is negative is left out."""
    require(x.shape[: segments.ndim] == segments.shape, "the segment numbers do not fit the data")
    total = int_of(b, count)
    b.check_indices(segments, np.iinfo(np.int32).min, total)
    bounds = np.finfo(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    first = np.array({"add": 0, "mul": 1, "maximum": bounds.min, "minimum": bounds.max}[combine], x.dtype)
    empty = b.broadcast(first, shape=(total, *x.shape[segments.ndim :]))
    return scatter_where(b, empty, segments, x, b.less_equal(0, segments), combine)


for _kind, _combine in (("SUM", "add"), ("PROD", "mul"), ("MAX", "maximum"), ("MIN", "minimum")):
    BUILTIN[f"UNSORTED_SEGMENT_{_kind}"] = partial(_unsorted_segments, _combine)


@builtin("SEGMENT_SUM")
def _segment_sum(b: Lowering, op: Operator, x: Tensor, segments: Tensor) -> OnHost:
    """The last segment number decides the result's shape."""
    fits = x.ndim and segments.shape == x.shape[:1] and segments.dtype.kind == "i"
    require(fits, "each row needs one segment number")

    def compute(data: Array, numbers: Array) -> list[Array]:
        require((np.diff(numbers, prepend=0) >= 0).all(), "the segment numbers are negative or out of order")
        shape = (int(numbers.max(initial=-1)) + 1, *data.shape[1:])
        require_size(shape, data.itemsize)
        sums = np.zeros(shape, data.dtype)
        np.add.at(sums, numbers, data)
        return [sums]

    return OnHost(compute)


@builtin("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(b: Lowering, op: Operator, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """The starts are moved until the update fits. No shape depends on them, so they stay on the device."""
    require(update.ndim == x.ndim and starts.shape == (x.ndim,), "each axis needs one start")
    if not update.size:
        return x
    inside = b.constant(True)
    for axis, start in enumerate(split(b, starts, [1] * x.ndim, 0)):
        size, extent = x.shape[axis], update.shape[axis]
        require(extent <= size, "the update is larger than the tensor")
        if extent == size:
            continue
        offsets = b.sub(positions(b, size), b.cast(clamp(b, start, 0, size - extent), dtype=np.int64))
        covered = b.bit_and(b.less_equal(0, offsets), b.less(offsets, extent))
        inside = b.bit_and(inside, b.reshape(covered, shape=(size, *[1] * (x.ndim - 1 - axis))))
        update = update if extent == 1 else b.gather(update, offsets, axis=axis)
    return b.where(inside, update, x)


@builtin("ONE_HOT")
def _one_hot(b: Lowering, op: Operator, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    axis, count = axis_of(op.options["Axis"], indices.ndim + 1), int_of(b, depth)
    classes = b.reshape(positions(b, count), shape=(count, *[1] * (indices.ndim - axis)))
    chosen = b.equal(insert_axis(b, indices, axis), b.cast(classes, dtype=indices.dtype))
    return b.where(chosen, b.reshape(on, shape=()), b.reshape(off, shape=()))


def on_diagonal(b: Lowering, rows: int, columns: int) -> Tensor:
    return b.equal(insert_axis(b, positions(b, rows), 1), positions(b, columns))


@builtin("MATRIX_DIAG")
def _matrix_diag(b: Lowering, op: Operator, diagonal: Tensor) -> Tensor:
    require(diagonal.ndim, "the diagonal needs an axis")
    size = diagonal.shape[-1]
    return b.where(on_diagonal(b, size, size), insert_axis(b, diagonal, -1), np.zeros((), diagonal.dtype))


@builtin("MATRIX_SET_DIAG")
def _matrix_set_diag(b: Lowering, op: Operator, x: Tensor, diagonal: Tensor) -> Tensor:
    require(x.ndim >= 2, "needs matrices")
    *batch, rows, columns = x.shape
    require(diagonal.size == math.prod(batch) * min(rows, columns), "the diagonal does not fit")
    spread = b.reshape(diagonal, shape=(*batch, rows, 1) if rows <= columns else (*batch, 1, columns))
    return b.where(on_diagonal(b, rows, columns), spread, x)
