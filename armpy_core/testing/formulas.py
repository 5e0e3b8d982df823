"""Matrix products, convolution and pooling, written for reading and shared with no backend.

Floats arrive as float64. Integers are summed in int64, which wraps around as every narrower type does.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from armpy_core.graph import Array
from armpy_core.ops.reductions import extremes

Pair = tuple[int, int]


def matmul(a: Array, b: Array, dtype: np.dtype[Any]) -> Array:
    return _narrow(_wide(a) @ _wide(b), dtype)


def conv2d(x: Array, weights: Array, groups: int, dtype: np.dtype[Any], **slide: Any) -> Array:
    outputs, height, width, depth = weights.shape
    factors = _wide(weights).reshape(groups, outputs // groups, height * width, depth)
    total: Any = 0
    for i, tap in enumerate(_taps(_wide(x), 0, (height, width), **slide)):
        by_group = tap.reshape(-1, groups, depth).swapaxes(0, 1)
        total = total + (by_group @ factors[:, :, i].mT).swapaxes(0, 1).reshape(*tap.shape[:3], outputs)
    return _narrow(total, dtype)


def max_pool2d(x: Array, **slide: Any) -> Array:
    return np.asarray(np.max(list(_taps(x, extremes(x.dtype)[0], **slide)), axis=0))


def sum_pool2d(x: Array, **slide: Any) -> Array:
    return _narrow(np.sum(list(_taps(_wide(x), 0, **slide)), axis=0), x.dtype)


FORMULAS: dict[str, Callable[..., Array]] = {
    "matmul": matmul,
    "conv2d": conv2d,
    "max_pool2d": max_pool2d,
    "sum_pool2d": sum_pool2d,
}


def _taps(
    x: Array, fill: float, window: Pair, strides: Pair, dilations: Pair, pads: tuple[Pair, Pair]
) -> Iterator[Array]:
    """For each place in the window, the pixel that every output pixel finds there."""
    padded = np.pad(x, ((0, 0), *pads, (0, 0)), constant_values=np.array(fill, x.dtype))
    height, width = (padded.shape[1 + i] - (window[i] - 1) * dilations[i] for i in (0, 1))
    for row, column in np.ndindex(window):
        top, left = row * dilations[0], column * dilations[1]
        yield padded[:, top : top + height : strides[0], left : left + width : strides[1]]


def _wide(x: Array) -> Array:
    return x.astype(np.float64 if x.dtype.kind == "f" else np.int64)


def _narrow(sums: Array, dtype: np.dtype[Any]) -> Array:
    return sums if dtype.kind == "f" else sums.astype(dtype)
