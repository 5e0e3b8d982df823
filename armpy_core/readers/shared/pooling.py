"""Pooling over any number of spatial axes, in terms of the two-dimensional primitives."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from armpy_core.graph import Array, Shape, Tensor, is_symbolic, same_size
from armpy_core.graph.storable import storable
from armpy_core.ops import GraphBuilder
from armpy_core.ops.registry import require
from armpy_core.ops.window import Pads, Window, window_counts
from armpy_core.readers.model import Lowering


def max_pool(b: GraphBuilder, x: Tensor, window: Window) -> Tensor:
    return _pool(b, "max_pool2d", x, window)


def sum_pool(b: GraphBuilder, x: Tensor, window: Window) -> Tensor:
    return _pool(b, "sum_pool2d", x, window)


def average_pool(b: Lowering, x: Tensor, window: Window, counted: Pads | None = None) -> Tensor:
    """The mean of floats. Padding takes no part, except that `counted` of it counts as zeros."""
    # A float16 sum can overflow where the mean does not.
    wide = np.promote_types(x.dtype, np.float32)
    sums = sum_pool(b, b.cast(x, dtype=wide), window)
    sizes, shape = x.shape[1:-1], (*sums.shape[1:-1], 1)
    shares = partial(_shares, window, wide)
    if not is_symbolic(sizes):
        factors = b.constant(shares(sizes, window.pads, counted, None))
    elif same_size(window.pads, counted or ((0, 0),) * window.rank):
        factors = b.constant(1 / math.prod(window.extents), wide)
    else:
        factors = b.table(shape, shares, sizes, window.pads, counted, shape)
    return b.cast(b.mul(sums, factors), dtype=x.dtype)


@storable
def _shares(
    window: Window, dtype: np.dtype[Any], sizes: Shape, pads: Pads, counted: Pads | None, shape: Shape | None
) -> Array:
    counts = window_counts(sizes, replace(window, pads=pads), counted)
    return np.broadcast_to(1 / np.maximum(counts, 1), shape or counts.shape).astype(dtype)


def _pool(b: GraphBuilder, op: str, x: Tensor, window: Window) -> Tensor:
    require(x.ndim == window.rank + 2, "the image and the window differ in rank")
    batch, *sizes, channels = x.shape
    if window.rank > 2:
        # Both pools are separable. The first axis joins the batch, and then the others join the channels.
        y = _pool(b, op, b.reshape(x, shape=(batch * sizes[0], *sizes[1:], channels)), window[1:])
        rest = y.shape[1:]
        y = _pool(b, op, b.reshape(y, shape=(batch, sizes[0], math.prod(rest))), window[:1])
        return b.reshape(y, shape=(*y.shape[:2], *rest))
    plane = window.as_2d()
    x = x if window.rank == 2 else b.reshape(x, shape=(batch, 1, *sizes, channels))
    y = b.apply(
        op, x, window=plane.extents, strides=plane.strides, dilations=plane.dilations, pads=plane.pads
    )
    return y if window.rank == 2 else b.reshape(y, shape=(batch, y.shape[2], channels))
