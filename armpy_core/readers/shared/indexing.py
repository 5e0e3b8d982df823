"""Moving axes, slicing, padding, tiling, and gathering or scattering by coordinates."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import index
from typing import Any, Literal

import numpy as np

from armpy_core.graph import Array, Shape, Tensor, same_size
from armpy_core.graph.storable import storable
from armpy_core.ops import GraphBuilder
from armpy_core.ops.registry import axis_of, none_negative, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.sizes import require_size

PadMode = Literal["edge", "reflect", "symmetric", "wrap"]


def slice_axes(b: GraphBuilder, x: Tensor, slices: Mapping[int, slice]) -> Tensor:
    """Slice some axes as Python does."""
    starts, steps, shape = [0] * x.ndim, [1] * x.ndim, list(x.shape)
    for axis, part in slices.items():
        require(part.step != 0, "a slice's step is 0")
        axis = axis_of(axis, x.ndim)
        starts[axis], steps[axis], shape[axis] = _sliced(part, x.shape[axis])
    if same_size(tuple(shape), x.shape) and set(steps) <= {1}:
        return x
    return b.slice(x, starts=starts, steps=steps, shape=shape)


def _sliced(part: slice, size: int) -> tuple[int, int, int]:
    """The start, step and length of `range(size)[part]`, which would pin a symbolic size."""
    step = 1 if part.step is None else index(part.step)
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def end(given: int | None, default: int) -> int:
        if given is None:
            return default
        return max(given + size, lowest) if given < 0 else min(given, highest)

    start, stop = (
        (end(part.start, lowest), end(part.stop, highest))
        if step > 0
        else (end(part.start, highest), end(part.stop, lowest))
    )
    count = max(-((start - stop) // step), 0)
    return start, step if count > 1 else 1, count


def split(b: GraphBuilder, x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    require(none_negative(sizes) and sum(sizes) == x.shape[axis], "the parts do not add up to the axis")
    ends = accumulate(sizes)
    return [slice_axes(b, x, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]


def move_axis(b: GraphBuilder, x: Tensor, source: int, target: int) -> Tensor:
    perm = list(range(x.ndim))
    perm.insert(axis_of(target, x.ndim), perm.pop(axis_of(source, x.ndim)))
    return x if perm == sorted(perm) else b.transpose(x, perm=perm)


def insert_axis(b: GraphBuilder, x: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, x.ndim + 1)
    return b.reshape(x, shape=(*x.shape[:axis], 1, *x.shape[axis:]))


def pad_with_value(b: GraphBuilder, x: Tensor, pads: Sequence[Sequence[int]], value: Tensor) -> Tensor:
    """Pad with a tensor of one element, which a run may compute."""
    if value.is_constant:
        return b.pad(x, pads=pads, value=value.value.item())
    inside = b.pad(b.broadcast(np.True_, shape=x.shape), pads=pads)
    return b.where(inside, b.pad(x, pads=pads), b.reshape(value, shape=()))


def pad_axis(b: GraphBuilder, x: Tensor, axis: int, pair: tuple[int, int], value: Any = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    return b.pad(x, pads=[pair if i == axis else (0, 0) for i in range(x.ndim)], value=value)


def pad_with_own(b: Lowering, x: Tensor, pads: Sequence[Sequence[int]], mode: PadMode) -> Tensor:
    """Pad with the tensor's own elements, as `np.pad` does in the same mode."""
    # The constant pad checks the pads and the size of the result, and is then left unused.
    b.pad(x, pads=pads)
    for axis, (before, after) in enumerate(pads):
        if before or after:
            require(x.shape[axis], "an empty axis has nothing to pad with")
            shape = (before + x.shape[axis] + after,)
            x = b.gather(x, b.table(shape, _padded_positions, x.shape[axis], before, after, mode), axis=axis)
    return x


@storable
def _padded_positions(size: int, before: int, after: int, mode: PadMode) -> Array:
    return np.pad(np.arange(size, dtype=np.int32), (before, after), mode)


def positions(b: Lowering, size: int) -> Tensor:
    """0, 1 and so on below `size`, as int64."""
    require_size((size,))
    return b.table((size,), np.arange, size)


def tile(b: GraphBuilder, x: Tensor, repeats: Sequence[int]) -> Tensor:
    """`np.tile`, with one count for each axis."""
    require(len(repeats) == x.ndim, "each axis needs one count")
    return _spread(b, x, repeats, whole=True)


def repeat(b: GraphBuilder, x: Tensor, repeats: Sequence[int]) -> Tensor:
    """`np.repeat` on every axis."""
    return _spread(b, x, repeats, whole=False)


def _spread(b: GraphBuilder, x: Tensor, repeats: Sequence[int], whole: bool) -> Tensor:
    narrow: list[int] = []
    wide: list[int] = []
    for size, count in zip(x.shape, repeats, strict=True):
        narrow += [size] if count == 1 else [1, size] if whole else [size, 1]
        wide += [size] if count == 1 else [count, size] if whole else [size, count]
    spread = b.broadcast(b.reshape(x, shape=narrow), shape=wide)
    return b.reshape(spread, shape=[size * count for size, count in zip(x.shape, repeats, strict=True)])


def gather_nd(b: Lowering, x: Tensor, indices: Tensor, batch_dims: int = 0, from_end: bool = True) -> Tensor:
    """The last axis of `indices` holds coordinates in the axes of `x` after the batch axes.
    A negative coordinate counts from the end, or without `from_end` is an error.
    """
    require(0 <= batch_dims < indices.ndim, "the indices have too few axes")
    batch = indices.shape[:batch_dims]
    require(x.shape[:batch_dims] == batch, "the data and the indices differ in their batch axes")
    rows, depth = _row_numbers(b, x.shape[batch_dims:], indices, from_end), batch_dims + indices.shape[-1]
    if batch:
        starts = b.mul(positions(b, math.prod(batch)), math.prod(x.shape[batch_dims:depth]))
        rows = b.add(rows, b.reshape(starts, shape=batch + (1,) * (rows.ndim - batch_dims)))
    return b.gather(b.reshape(x, shape=(math.prod(x.shape[:depth]), *x.shape[depth:])), rows, axis=0)


def scatter_nd(
    b: Lowering, x: Tensor, indices: Tensor, updates: Tensor, combine: str = "replace", from_end: bool = True
) -> Tensor:
    """A copy of `x` combined with `updates` at the coordinates that `gather_nd` would read."""
    require(indices.ndim, "the indices need an axis")
    rows, depth = _row_numbers(b, x.shape, indices, from_end), indices.shape[-1]
    require(updates.shape == rows.shape + x.shape[depth:], "the updates do not fit")
    table = b.reshape(x, shape=(math.prod(x.shape[:depth]), *x.shape[depth:]))
    updates = b.reshape(updates, shape=(rows.size, *x.shape[depth:]))
    return b.reshape(
        b.scatter(table, b.reshape(rows, shape=[rows.size]), updates, combine=combine), shape=x.shape
    )


def _row_numbers(b: Lowering, shape: Shape, indices: Tensor, from_end: bool) -> Tensor:
    require(indices.dtype.kind in "iu", "indices must be integers")
    require(indices.shape[-1] <= len(shape), "the indices have more coordinates than the data has axes")
    sizes = shape[: indices.shape[-1]]
    b.check_indices(indices, tuple(-size for size in sizes) if from_end else 0, sizes)
    indices = b.cast(indices, dtype=np.int64)
    if from_end:
        indices = b.where(b.less(indices, 0), b.add(indices, b.constant(sizes, np.int64)), indices)
    strides = b.constant([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    return b.reshape(b.reduce_sum(b.mul(indices, strides), axes=[-1]), shape=indices.shape[:-1])
