"""Primitives that move elements without changing them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from armpy_core.graph import Array, Shape, TensorInfo
from armpy_core.ops.registry import Inferred, axis_of, broadcast_shapes, define, ints, none_negative, require

_COMBINERS = {"add": np.add, "mul": np.multiply, "minimum": np.minimum, "maximum": np.maximum}


def _moved(x: TensorInfo, shape: Sequence[int]) -> TensorInfo:
    per_tensor = x.quantization if x.quantization and x.quantization.axis is None else None
    return TensorInfo(shape, x.dtype, per_tensor)


@define("reshape", lambda x, shape: x.reshape(shape))
def _reshape(x: TensorInfo, *, shape: Sequence[int]) -> Inferred:
    """The same elements in another shape, of which one size may be -1. It is a view, except where a
    graph output needs memory of its own.
    """
    shape = ints(shape)
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0:
        shape = tuple(x.size // rest if size == -1 else size for size in shape)
    require(none_negative(shape) and math.prod(shape) == x.size, "the number of elements differs")
    return _moved(x, shape), {"shape": shape}


@define("transpose", lambda x, perm: x.transpose(perm))
def _transpose(x: TensorInfo, *, perm: Sequence[int]) -> Inferred:
    """Axis `i` of the result is axis `perm[i]` of the input."""
    perm = tuple(axis_of(axis, len(x.shape)) for axis in perm)
    require(sorted(perm) == list(range(len(x.shape))), "perm must name each axis once")
    return _moved(x, [x.shape[axis] for axis in perm]), {"perm": perm}


@define("broadcast", lambda x, shape: np.broadcast_to(x, shape))
def _broadcast(x: TensorInfo, *, shape: Sequence[int]) -> Inferred:
    """`np.broadcast_to`."""
    shape = ints(shape)
    require(none_negative(shape), "a size is negative")
    require(broadcast_shapes(x.shape, shape) == shape, "the shapes do not broadcast")
    return _moved(x, shape), {"shape": shape}


def _take_slice(x: Array, starts: Shape, steps: Shape, shape: Shape) -> Array:
    from_starts = x[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    return np.asarray(from_starts[tuple(map(slice, shape))])


@define("slice", _take_slice)
def _slice(
    x: TensorInfo, *, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int] | None = None
) -> Inferred:
    """On each axis, `shape` elements from `starts` on, `steps` apart. A step may be negative."""
    starts, shape = ints(starts), ints(shape)
    steps = (1,) * len(shape) if steps is None else ints(steps)
    require(len(starts) == len(steps) == len(shape) == len(x.shape), "each axis needs one entry")
    for start, step, count, size in zip(starts, steps, shape, x.shape, strict=True):
        inside = count == 0 or (0 <= start < size and 0 <= start + (count - 1) * step < size)
        require(step and count >= 0 and inside, "the slice leaves the tensor")
    steps = tuple(step if count > 1 else 1 for step, count in zip(steps, shape, strict=True))
    return _moved(x, shape), {"starts": starts, "steps": steps, "shape": shape}


def _fill_around(x: Array, pads: tuple[tuple[int, int], ...], value: Any) -> Array:
    padded = np.full([size + sum(pad) for size, pad in zip(x.shape, pads, strict=True)], value, x.dtype)
    padded[tuple(slice(pad[0], pad[0] + size) for size, pad in zip(x.shape, pads, strict=True))] = x
    return padded


@define("pad", _fill_around)
def _pad(x: TensorInfo, *, pads: Sequence[Sequence[int]], value: Any = 0) -> Inferred:
    """Surround with `value`: `pads` has a pair (before, after) for each axis."""
    pads = tuple(ints(pad) for pad in pads)
    require(len(pads) == len(x.shape), "each axis needs one pair of pads")
    require(all(len(pad) == 2 and none_negative(pad) for pad in pads), "pads are pairs, and not negative")
    shape = [size + sum(pad) for size, pad in zip(x.shape, pads, strict=True)]
    return _moved(x, shape), {"pads": pads, "value": np.asarray(value).astype(x.dtype).item()}


@define("concat", lambda *parts, axis: np.concatenate(parts, axis))
def _concat(first: TensorInfo, *rest: TensorInfo, axis: int) -> Inferred:
    """Join any number of inputs along `axis`."""
    axis = axis_of(axis, len(first.shape))
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in rest:
        require(x.dtype == first.dtype, "the inputs differ in type")
        require(len(x.shape) == len(first.shape), "the inputs differ in rank")
        require((x.shape[:axis], x.shape[axis + 1 :]) == (before, after), "the other axes differ in size")
    return _moved(first, (*before, sum(x.shape[axis] for x in (first, *rest)), *after)), {"axis": axis}


def clamped_positions(indices: Array, size: int) -> Array:
    return np.asarray(np.clip(np.where(indices < 0, indices.astype(np.int64) + size, indices), 0, size - 1))


def require_indices(indices: TensorInfo, size: int) -> None:
    require(indices.dtype in (np.int32, np.int64), "indices must be int32 or int64")
    require(size or not indices.size, "there is nothing to index")


@define("gather", lambda x, indices, axis: np.take(x, clamped_positions(indices, x.shape[axis]), axis))
def _gather(x: TensorInfo, indices: TensorInfo, *, axis: int = 0) -> Inferred:
    """`np.take`. A negative index counts from the end; one that is still outside is clamped."""
    axis = axis_of(axis, len(x.shape))
    require_indices(indices, x.shape[axis])
    return _moved(x, x.shape[:axis] + indices.shape + x.shape[axis + 1 :]), {"axis": axis}


def _scatter_rows(x: Array, indices: Array, updates: Array, combine: str) -> Array:
    result, rows = x.copy(), clamped_positions(indices, len(x))
    if combine == "replace":
        # NumPy does not promise which of several writes to one row stays.
        distinct, from_end = np.unique(rows[::-1], return_index=True)
        result[distinct] = updates[::-1][from_end]
    else:
        _COMBINERS[combine].at(result, rows, updates)
    return result


@define("scatter", _scatter_rows)
def _scatter(
    x: TensorInfo, indices: TensorInfo, updates: TensorInfo, *, combine: str = "replace"
) -> Inferred:
    """A copy of `x` in which, in order, row `indices[i]` is combined with `updates[i]`: by replace, add,
    mul, minimum or maximum. Indices are one-dimensional, and read as in `gather`.
    """
    require(x.shape and len(indices.shape) == 1, "the data needs rows, and the indices one axis")
    require_indices(indices, x.shape[0])
    require(
        (updates.shape, updates.dtype) == (indices.shape + x.shape[1:], x.dtype), "the updates do not fit"
    )
    require(combine == "replace" or (combine in _COMBINERS and x.dtype.kind in "fiu"), "unknown combination")
    return _moved(x, x.shape), {"combine": combine}
