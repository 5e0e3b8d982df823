"""NON_MAX_SUPPRESSION_V4 and V5. Their results have room for the most boxes allowed, and end in zeros."""

import heapq

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Array, Tensor, is_float
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowered, Lowering, OnHost
from armpy_core.readers.shared.indexing import pad_axis, positions
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import int_of
from armpy_core.readers.tflite.operator import Operator, builtin


@builtin("NON_MAX_SUPPRESSION_V4")
def _suppress(
    b: Lowering, op: Operator, boxes: Tensor, scores: Tensor, most: Tensor, overlap: Tensor, least: Tensor
) -> list[Tensor]:
    """The boxes' numbers, and their count."""
    room = _room(b, boxes, scores, most)
    kept = min(room, scores.size)
    # Here an overlap that equals the threshold is too much. This is the next float below it.
    overlap = b.sub(b.mul(b.reshape(overlap, shape=()), 1 - 2**-24), 2**-126)
    rows = b.non_max_suppression(
        b.reshape(boxes, shape=(1, *boxes.shape)),
        b.reshape(scores, shape=(1, 1, scores.size)),
        overlap,
        b.reshape(least, shape=()),
        most=kept,
    )
    numbers = b.reshape(b.slice(rows, starts=(1, 2), shape=(kept, 1)), shape=[kept])
    count = b.reshape(b.slice(rows, starts=(0, 0), shape=(1, 1)), shape=())
    return [pad_axis(b, numbers, 0, (0, room - kept)), count]


@builtin("NON_MAX_SUPPRESSION_V5")
def _suppress_with_scores(
    b: Lowering,
    op: Operator,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    overlap: Tensor,
    least: Tensor,
    sigma: Tensor,
) -> Lowered:
    """The boxes' numbers, their scores and their count."""
    if not sigma.is_constant or sigma.value.any() or not scores.size:
        require(overlap.size == least.size == sigma.size == 1, "a threshold is one number")
        _room(b, boxes, scores, most)
        return OnHost(_suppress_softly)
    numbers, count = _suppress(b, op, boxes, scores, most, overlap, least)
    is_chosen = b.less(positions(b, numbers.size), b.cast(count, dtype=np.int64))
    return [numbers, b.where(is_chosen, b.gather(scores, numbers), 0), count]


def _room(b: Lowering, boxes: Tensor, scores: Tensor, most: Tensor) -> int:
    if not is_float(boxes.dtype):
        raise UnsupportedError("NON_MAX_SUPPRESSION of quantized boxes")
    require(scores.ndim == 1 and boxes.shape == (scores.size, 4), "each score needs a box of four numbers")
    room = int_of(b, most)
    require_size([room])
    return room


def _suppress_softly(
    boxes: Array, scores: Array, most: Array, overlap: Array, least: Array, sigma: Array
) -> list[Array]:
    """Each box that is chosen lowers the scores of those that it overlaps, when their turn comes."""
    require(sigma.item() >= 0, "sigma is negative")
    decay = np.float32(-0.5 / sigma.item() if sigma.item() else 0)
    lows, highs = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (highs - lows).prod(1)
    numbers, lowered, count = np.zeros(most.item(), np.int32), np.zeros(most.item(), scores.dtype), 0
    # A candidate remembers how many of the chosen boxes its score already accounts for.
    waiting = sorted((-scores[box], box, 0) for box in np.flatnonzero(scores > least.item()))
    while waiting and count < len(numbers):
        negated, box, seen = heapq.heappop(waiting)
        others = numbers[seen:count]
        sides = np.minimum(highs[box], highs[others]) - np.maximum(lows[box], lows[others])
        common = np.maximum(sides, 0).prod(1)
        shares = np.where(common > 0, common / (areas[box] + areas[others] - common), 0)
        score = -negated * np.exp(decay * shares * shares).prod()
        if (shares >= overlap.item()).any() or not score > least.item():
            continue
        if score == -negated:
            numbers[count], lowered[count], count = box, score, count + 1
        else:
            heapq.heappush(waiting, (-score, box, count))
    return [numbers, lowered, np.array(count, np.int32)]
