"""Convolutions of any rank, in terms of conv2d.

Weights are [out, *window, in / groups]. Integer inputs give int32, as conv2d does.
"""

from functools import reduce

from armpy_core.graph import Tensor
from armpy_core.ops import GraphBuilder
from armpy_core.ops.registry import require
from armpy_core.ops.window import Window
from armpy_core.readers.shared.indexing import pad_axis, slice_axes


def conv_nd(
    b: GraphBuilder, x: Tensor, weights: Tensor, window: Window, groups: int = 1, bias: Tensor | None = None
) -> Tensor:
    require_fit(x, weights, window, groups)
    if window.rank > 2:
        y = _conv_by_planes(b, x, weights, window, groups)
        return y if bias is None else b.add(y, bias)
    if window.rank == 1:
        x, weights = (b.reshape(t, shape=(t.shape[0], 1, *t.shape[1:])) for t in (x, weights))
    plane = window.as_2d()
    y = b.conv2d(
        x, weights, bias, strides=plane.strides, dilations=plane.dilations, pads=plane.pads, groups=groups
    )
    return y if window.rank == 2 else b.reshape(y, shape=(y.shape[0], *y.shape[2:]))


def require_fit(x: Tensor, weights: Tensor, window: Window, groups: int) -> None:
    require(x.ndim == weights.ndim == window.rank + 2, "the image and the weights differ in rank")
    require(weights.shape[1:-1] == window.extents, "the weights are for another window")
    require(groups > 0 and weights.shape[0] % groups == 0, "groups must divide the output channels")


def _conv_by_planes(b: GraphBuilder, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
    """Sum over the taps of the first spatial axis, which joins the batch."""
    batch, stride = x.shape[0], window.strides[0]
    (depth,) = window[:1].output_sizes(x.shape[1:2])
    require(depth >= 0, "the window is larger than the padded image")
    x = pad_axis(b, x, 1, window.pads[0])
    terms = []
    for tap in range(window.extents[0]):
        start = tap * window.dilations[0]
        planes = slice_axes(b, x, {1: slice(start, start + depth * stride, stride)})
        planes = b.reshape(planes, shape=(batch * depth, *x.shape[2:]))
        layer = slice_axes(b, weights, {1: slice(tap, tap + 1)})
        layer = b.reshape(layer, shape=(weights.shape[0], *weights.shape[2:]))
        terms.append(conv_nd(b, planes, layer, window[1:], groups))
    return b.reshape(reduce(b.add, terms), shape=(batch, depth, *terms[0].shape[1:]))
