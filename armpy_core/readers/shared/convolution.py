"""Convolutions of any rank, and transposed ones, in terms of conv2d.

Weights are [out, *window, in / groups]. Integer inputs give int32, as conv2d does.
"""

import math
from collections.abc import Sequence
from functools import reduce

from armpy_core.graph import Tensor
from armpy_core.ops import GraphBuilder
from armpy_core.ops.registry import require
from armpy_core.readers.shared.indexing import pad_axis, slice_axes
from armpy_core.readers.shared.window import Window


def conv_nd(
    b: GraphBuilder, x: Tensor, weights: Tensor, window: Window, groups: int = 1, bias: Tensor | None = None
) -> Tensor:
    _require_fit(x, weights, window, groups)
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


def conv_transpose(
    b: GraphBuilder, x: Tensor, weights: Tensor, window: Window, sizes: Sequence[int], groups: int = 1
) -> Tensor:
    """Input position i adds `x[i] * weights[k]` to output position `i * stride + k * dilation - before`,
    where `before` is the first of the window's pair of pads and may be negative. `sizes` are the output's.

    Each phase of the stride is an ordinary convolution. They run as one, and are then interleaved.
    """
    _require_fit(x, weights, window, groups)
    require(len(sizes) == window.rank and min(sizes) >= 0, "the output's sizes do not fit")
    by_phase = _weights_by_phase(b, weights, window, groups)
    taps = by_phase.shape[1:-1]
    pads, crop = [], {}
    for axis, (size, stride, (before, _)) in enumerate(zip(sizes, window.strides, window.pads, strict=True)):
        first_step = max(0, taps[axis] - 1 - before // stride) - (taps[axis] - 1)
        pads.append((first_step + taps[axis] - 1, max(0, -(-(before + size) // stride) - x.shape[1 + axis])))
        crop[1 + axis] = slice(before + first_step * stride, before + first_step * stride + size)
    y = conv_nd(b, x, by_phase, Window.of(taps, pads=pads), groups)

    batch, *steps, _ = y.shape
    rank, channels = window.rank, weights.shape[0]
    y = b.reshape(y, shape=(batch, *steps, groups, *window.strides, channels // groups))
    interleaved = [axis for i in range(rank) for axis in (1 + i, 2 + rank + i)]
    y = b.transpose(y, perm=(0, *interleaved, 1 + rank, -1))
    full = [count * stride for count, stride in zip(steps, window.strides, strict=True)]
    return slice_axes(b, b.reshape(y, shape=(batch, *full, channels)), crop)


def _require_fit(x: Tensor, weights: Tensor, window: Window, groups: int) -> None:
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


def _weights_by_phase(b: GraphBuilder, weights: Tensor, window: Window, groups: int) -> Tensor:
    """[groups * phases * out / groups, *taps, in / groups], with the taps reversed."""
    channels, depth, rank = weights.shape[0], weights.shape[-1], window.rank
    taps = [-(-span // stride) for span, stride in zip(window.spans, window.strides, strict=True)]
    for axis in range(1, 1 + rank):
        weights = _dilate(b, weights, axis, window.dilations[axis - 1])
        missing = taps[axis - 1] * window.strides[axis - 1] - weights.shape[axis]
        weights = pad_axis(b, weights, axis, (0, missing))
    split = [size for pair in zip(taps, window.strides, strict=True) for size in pair]
    weights = b.reshape(weights, shape=(groups, channels // groups, *split, depth))
    tap_axes, phase_axes = range(2, 2 + 2 * rank, 2), range(3, 2 + 2 * rank, 2)
    weights = slice_axes(b, weights, dict.fromkeys(tap_axes, slice(None, None, -1)))
    weights = b.transpose(weights, perm=(0, *phase_axes, 1, *tap_axes, -1))
    return b.reshape(weights, shape=(channels * math.prod(window.strides), *taps, depth))


def _dilate(b: GraphBuilder, x: Tensor, axis: int, dilation: int) -> Tensor:
    """Put `dilation - 1` zeros between neighbours."""
    if dilation == 1:
        return x
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = pad_axis(b, b.reshape(x, shape=(*before, size, 1, *after)), axis + 1, (0, dilation - 1))
    spread = b.reshape(spread, shape=(*before, size * dilation, *after))
    return slice_axes(b, spread, {axis: slice((size - 1) * dilation + 1)})
