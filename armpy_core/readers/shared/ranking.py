"""Sorting and box suppression, which run on the host."""

import numpy as np

from armpy_core.graph import Array


def top_positions(values: Array, count: int, axis: int = -1, largest: bool = True) -> Array:
    """The positions of the `count` largest or smallest values, in order. Ties go to the lower position."""
    # Both reverse the order without overflow.
    keys = values if not largest else -values if values.dtype.kind == "f" else ~values
    return np.argsort(keys, axis, kind="stable").take(np.arange(count), axis)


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
