"""Operators that pick elements by position, by condition or by size."""

import math

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Lowering, OnHost
from armpy_core.readers.shared.indexing import gather_nd, positions, slice_axes
from armpy_core.readers.shared.stored_weights import lookup
from armpy_core.readers.shared.values import int_of, ints_of
from armpy_core.readers.tflite.operator import Operator, builtin


@builtin("SLICE")
def _slice(b: Lowering, op: Operator, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    require(begin.size == size.size == x.ndim, "each axis needs one start and one size")
    starts, counts = ints_of(b, begin), ints_of(b, size)
    shape = [
        n - start if count == -1 else count for n, start, count in zip(x.shape, starts, counts, strict=True)
    ]
    return b.slice(x, starts=starts, shape=shape)


@builtin("STRIDED_SLICE")
def _strided_slice(
    b: Lowering, op: Operator, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor
) -> Tensor:
    require(begin.size == end.size == strides.size <= 32, "begin, end and strides differ in length")

    def marked(mask: str, entry: int) -> bool:
        return bool(op.options[f"{mask}Mask"] >> entry & 1)

    named = sum(not (marked("Ellipsis", i) or marked("NewAxis", i)) for i in range(begin.size))
    require(named <= x.ndim, f"{named} axes are sliced, but {x.info} has fewer")
    slices: dict[int, slice] = {}
    kept: list[int | None] = []  # The result's axes. None is a new one.
    axis = 0
    entries = zip(ints_of(b, begin), ints_of(b, end), ints_of(b, strides), strict=True)
    for entry, (start, stop, step) in enumerate(entries):
        if marked("Ellipsis", entry):
            require(op.options["EllipsisMask"] == 1 << entry, "there is more than one ellipsis")
            kept += range(axis, axis + x.ndim - named)
            axis += x.ndim - named
        elif marked("NewAxis", entry):
            kept.append(None)
        else:
            require(step, "a stride is 0")
            size, first = x.shape[axis], None if marked("Begin", entry) else start
            if marked("ShrinkAxis", entry):
                index = first if first is not None else 0 if step > 0 else -1
                require(-size <= index < size, f"index {index} is outside {x.info}")
                slices[axis] = slice(index, index + 1 or None)
            else:
                if op.options["Offset"]:
                    stop += slice(first, None, step).indices(size)[0]
                slices[axis] = slice(first, None if marked("End", entry) else stop, step)
                kept.append(axis)
            axis += 1
    y = slice_axes(b, x, slices)
    return b.reshape(y, shape=(*(1 if each is None else y.shape[each] for each in kept), *y.shape[axis:]))


@builtin("REVERSE_V2")
def _reverse(b: Lowering, op: Operator, x: Tensor, axes: Tensor) -> Tensor:
    return slice_axes(b, x, {axis_of(axis, x.ndim): slice(None, None, -1) for axis in ints_of(b, axes)})


@builtin("GATHER")
def _gather(b: Lowering, op: Operator, x: Tensor, indices: Tensor) -> Tensor:
    axis, batch_dims = axis_of(op.options["Axis"], x.ndim), op.options["BatchDims"]
    batch_dims += indices.ndim if batch_dims < 0 else 0
    batch = x.shape[:batch_dims]
    require(0 <= batch_dims <= axis and indices.shape[:batch_dims] == batch, "the batch axes do not fit")
    require(indices.dtype.kind == "i", f"indices cannot be {indices.dtype}")
    b.check_indices(indices, 0, x.shape[axis])
    indices = b.cast(indices, dtype=np.promote_types(indices.dtype, np.int32))
    if not batch_dims:
        return lookup(b, x, indices, axis)
    # The axes before `axis` become rows, each with the indices of its batch.
    outer, picked, inner = x.shape[:axis], indices.shape[batch_dims:], x.shape[axis + 1 :]
    starts = b.mul(b.cast(positions(b, math.prod(outer)), dtype=indices.dtype), x.shape[axis])
    indices = b.reshape(indices, shape=batch + (1,) * (axis - batch_dims) + picked)
    rows = b.add(indices, b.reshape(starts, shape=outer + (1,) * len(picked)))
    return b.gather(b.reshape(x, shape=(starts.size * x.shape[axis], *inner)), rows)


@builtin("GATHER_ND")
def _gather_nd(b: Lowering, op: Operator, x: Tensor, indices: Tensor) -> Tensor:
    return gather_nd(b, x, indices, from_end=False)


@builtin("SELECT")
def _select(b: Lowering, op: Operator, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if condition.ndim == 1:
        condition = b.reshape(condition, shape=condition.shape + (1,) * (x.ndim - 1))
    return b.where(condition, x, y)


@builtin("SELECT_V2")
def _select_v2(b: Lowering, op: Operator, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return b.where(condition, x, y)


@builtin("TOPK_V2")
def _top_k(b: Lowering, op: Operator, x: Tensor, k: Tensor) -> list[Tensor]:
    count = int_of(b, k)
    require(x.ndim and 0 <= count <= x.shape[-1], f"{x.info} has no {count} largest elements")
    require(len(op.outputs) == 2, "needs two outputs")
    order = b.top_k(x, k=count)
    return [b.gather_along(x, order), b.cast(order, dtype=op.outputs[1].dtype)]


@builtin("REVERSE_SEQUENCE")
def _reverse_sequence(b: Lowering, op: Operator, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch = axis_of(op.options["SeqDim"], x.ndim), axis_of(op.options["BatchDim"], x.ndim)
    require(time != batch and lengths.shape == (x.shape[batch],), "each sequence needs one length")
    b.check_indices(lengths, 0, x.shape[time] + 1)
    lengths, times = (
        b.reshape(b.cast(values, dtype=np.int32), shape=(values.size, *[1] * (x.ndim - 1 - axis)))
        for values, axis in ((lengths, batch), (positions(b, x.shape[time]), time))
    )
    sources = b.where(b.less(times, lengths), b.sub(b.sub(lengths, times), 1), times)
    return b.gather_along(x, b.broadcast(sources, shape=x.shape), axis=time)


@builtin("WHERE")
def _where(b: Lowering, op: Operator, condition: Tensor) -> OnHost:
    return OnHost(lambda values: [np.argwhere(values).astype(np.int64)], shape=(None, condition.ndim))


@builtin("UNIQUE")
def _unique(b: Lowering, op: Operator, x: Tensor) -> OnHost:
    """The distinct values in the order of their first appearance, and each element's place among them."""
    require(x.ndim == 1 and len(op.outputs) == 2, "needs one axis, and two outputs")

    def compute(values: Array) -> list[Array]:
        _, firsts, places = np.unique(values, return_index=True, return_inverse=True)
        return [values[np.sort(firsts)], firsts.argsort().argsort()[places].astype(op.outputs[1].dtype)]

    return OnHost(compute)
