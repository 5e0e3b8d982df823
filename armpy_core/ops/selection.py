"""Operators that select by value. Where no backend takes one, the core runs its NumPy meaning on the host."""

import numpy as np

from armpy_core.graph import Array, TensorInfo
from armpy_core.ops.movement import clamped_positions, require_indices
from armpy_core.ops.registry import Inferred, axis_of, define, ints, require


def _top_positions(x: Array, k: int, axis: int, largest: bool) -> Array:
    # Both reverse the order without overflow.
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    return np.argsort(keys, axis, kind="stable").take(np.arange(k), axis).astype(np.int64, copy=False)


@define("top_k", _top_positions, since=2)
def _top_k(x: TensorInfo, *, k: int, axis: int = -1, largest: bool = True) -> Inferred:
    """The int64 positions along `axis` of the `k` largest or smallest elements, best first. Ties go to the
    lower position, and NaN comes last.
    """
    axis, (k,) = axis_of(axis, len(x.shape)), ints([k])
    require(x.dtype.kind in "fiu", "not defined for this type")
    require(0 <= k <= x.shape[axis], "the axis does not have that many elements")
    output = TensorInfo((*x.shape[:axis], k, *x.shape[axis + 1 :]), np.int64)
    return output, {"k": k, "axis": axis, "largest": bool(largest)}


def _take_along(x: Array, indices: Array, axis: int) -> Array:
    return np.take_along_axis(x, clamped_positions(indices, x.shape[axis]), axis)


@define("gather_along", _take_along, since=2)
def _gather_along(x: TensorInfo, indices: TensorInfo, *, axis: int = -1) -> Inferred:
    """`np.take_along_axis`, which gives the values at the positions from `top_k`. The other axes are equal
    in size, and indices are read as in `gather`.
    """
    axis = axis_of(axis, len(x.shape))
    others = [(*each.shape[:axis], *each.shape[axis + 1 :]) for each in (x, indices)]
    require(len(x.shape) == len(indices.shape) and others[0] == others[1], "the other axes differ in size")
    require_indices(indices, x.shape[axis])
    return TensorInfo(indices.shape, x.dtype), {"axis": axis}


def surviving_boxes(lows: Array, highs: Array, ranked: Array, most: int, overlap: float) -> list[int]:
    """Up to `most` of `ranked`. A box goes if its IoU with an earlier survivor is above `overlap`."""
    kept: list[int] = []
    while ranked.size and len(kept) < most:
        best, ranked = ranked[0], ranked[1:]
        kept.append(best)
        low, high = lows[ranked], highs[ranked]
        common = np.maximum(0, np.minimum(high, highs[best]) - np.maximum(low, lows[best])).prod(1)
        union = (high - low).prod(1) + (highs[best] - lows[best]).prod() - common
        ranked = ranked[~(common / union > overlap)]
    return kept


def _suppress(
    boxes: Array, scores: Array, overlap: Array, least: Array | None = None, *, most: int, centred: bool
) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if centred:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for image, label in np.ndindex(scores.shape[:2]):
        own = scores[image, label]
        ranked = np.arange(len(own)) if least is None else np.flatnonzero(own > least)
        ranked = ranked[np.argsort(-own[ranked], kind="stable")]
        kept = surviving_boxes(lows[image], highs[image], ranked, most, overlap.item())
        selected += [(image, label, box) for box in kept]
    rows = np.zeros((1 + scores.shape[0] * scores.shape[1] * most, 3), np.int32)
    rows[: 1 + len(selected)] = [(len(selected), 0, 0), *selected]
    return rows


@define("non_max_suppression", _suppress, since=2)
def _non_max_suppression(
    boxes: TensorInfo,
    scores: TensorInfo,
    overlap: TensorInfo,
    *least: TensorInfo,
    most: int,
    centred: bool = False,
) -> Inferred:
    """For each image and class, up to `most` of `boxes` [images, boxes, 4] in order of `scores` [images,
    classes, boxes], without those whose IoU with a better one that is kept is above the scalar `overlap`.
    With the optional scalar `least`, only scores above it count. A box is two opposite corners, or if
    `centred` a centre and a size. The result is int32 [1 + images * classes * most, 3]: the row (count, 0,
    0), that many rows (image, class, box), and then zeros.
    """
    fits = len(scores.shape) == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    require(fits, "the boxes and the scores do not fit")
    require(all(x.dtype.kind == "f" for x in (boxes, scores, overlap, *least)), "needs floats")
    require(len(least) < 2 and not any(x.shape for x in (overlap, *least)), "a threshold is one scalar")
    (most,) = ints([most])
    require(most >= 0, "the number of boxes to keep is negative")
    output = TensorInfo((1 + scores.shape[0] * scores.shape[1] * most, 3), np.int32)
    return output, {"most": most, "centred": bool(centred)}
