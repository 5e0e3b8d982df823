"""Transposed convolutions of any rank, in terms of ordinary ones.

No zero is put among the weights: an infinity in the image would turn it into a NaN that the model does
not compute.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops import GraphBuilder
from armpy_core.ops.registry import none_negative, require
from armpy_core.ops.window import Window
from armpy_core.readers.shared.convolution import conv_nd, require_fit
from armpy_core.readers.shared.indexing import insert_axis, pad_axis, slice_axes
from armpy_core.readers.shared.sizes import require_size, require_steps


class _Phases(NamedTuple):
    """Neighbouring phases of the stride, along one axis, that read the same places of the image.

    Output position `step * stride + phase` reads the image at `step - shift` for each of `shifts`. The first
    phase does so with `taps` of the window, and each further one with the taps after those.
    """

    length: int
    taps: range
    shifts: range


def conv_transpose(
    b: GraphBuilder, x: Tensor, weights: Tensor, window: Window, sizes: Sequence[int], groups: int = 1
) -> Tensor:
    """Input position i adds `x[i] * weights[k]` to output position `i * stride + k * dilation - before`,
    where `before` is the first of the window's pair of pads and may be negative. `sizes` are the output's.

    Weights are [out, *window, in / groups]. Integer inputs give int32, as conv2d does.
    """
    require_fit(x, weights, window, groups)
    require(len(sizes) == window.rank and none_negative(sizes), "the output's sizes do not fit")
    # Convolutions pad the image with zeros, which only finite weights leave as zeros.
    if weights.dtype.kind == "f" and not (weights.is_constant and np.isfinite(weights.value).all()):
        return _by_taps(b, x, weights, window, sizes, groups)
    return _by_phases(b, x, weights, window, sizes, groups)


def _by_phases(
    b: GraphBuilder, x: Tensor, weights: Tensor, window: Window, sizes: Sequence[int], groups: int
) -> Tensor:
    """Each phase of the stride is an ordinary convolution. Those alike run as one; all are interleaved."""
    rank, batch, channels = window.rank, x.shape[0], weights.shape[0]
    firsts = [before // stride for (before, _), stride in zip(window.pads, window.strides, strict=True)]
    offsets = [before % stride for (before, _), stride in zip(window.pads, window.strides, strict=True)]
    steps = [-(-(at + size) // by) for at, size, by in zip(offsets, sizes, window.strides, strict=True)]
    phases = [_phases(*axis) for axis in zip(window.extents, window.strides, window.dilations, strict=True)]

    def joined(chosen: Sequence[_Phases]) -> Tensor:
        """[batch, *steps, groups, *phases, channels / groups], for the phases chosen on the first axes."""
        if len(chosen) == rank:
            y = _convolved(b, x, _weights_of(b, weights, chosen, groups), chosen, firsts, steps, groups)
            lengths = [each.length for each in chosen]
            return b.reshape(y, shape=(batch, *steps, groups, *lengths, channels // groups))
        axis, parts = 2 + rank + len(chosen), []
        for each in phases[len(chosen)]:
            if each.taps:
                parts.append(joined([*chosen, each]))
            else:
                parts[-1] = pad_axis(b, parts[-1], axis, (0, each.length))
        return parts[0] if len(parts) == 1 else b.concat(*parts, axis=axis)

    interleaved = [axis for i in range(rank) for axis in (1 + i, 2 + rank + i)]
    y = b.transpose(joined([]), perm=(0, *interleaved, 1 + rank, -1))
    full = [count * stride for count, stride in zip(steps, window.strides, strict=True)]
    return _cut(b, b.reshape(y, shape=(batch, *full, channels)), offsets, sizes)


def _phases(extent: int, stride: int, dilation: int) -> list[_Phases]:
    """All phases, in order. The first always has a tap."""
    require_steps(stride, 1)
    shifts = defaultdict(list)
    for tap in range(extent):
        shifts[tap * dilation % stride].append(tap * dilation // stride)
    shared, found = math.gcd(stride, dilation), []
    for own, alike in groupby(range(stride), shifts.__getitem__):
        first, *others = alike
        taps = range((own[0] * stride + first) // dilation, extent, stride // shared) if own else range(0)
        spaced = range(own[0], own[-1] + 1, dilation // shared) if own else range(0)
        found.append(_Phases(1 + len(others), taps, spaced))
    return found


def _weights_of(b: GraphBuilder, weights: Tensor, chosen: Sequence[_Phases], groups: int) -> Tensor:
    """[groups * phases * out / groups, *taps, in / groups], with the taps reversed."""
    channels, depth, rank = weights.shape[0], weights.shape[-1], len(chosen)
    # Each axis of the window is folded into rows, so that a phase's taps are a column.
    pads = [(0, -weights.shape[1 + i] % each.taps.step) for i, each in enumerate(chosen)]
    weights = b.pad(weights, pads=[(0, 0), *pads, (0, 0)])
    folded: list[int] = []
    wanted: dict[int, slice] = {}
    for i, (length, taps, _) in enumerate(chosen):
        folded += [weights.shape[1 + i] // taps.step, taps.step]
        wanted |= {2 + 2 * i: slice(len(taps) - 1, None, -1), 3 + 2 * i: slice(taps[0], taps[0] + length)}
    weights = slice_axes(b, b.reshape(weights, shape=(groups, channels // groups, *folded, depth)), wanted)
    tap_axes, phase_axes = range(2, 2 + 2 * rank, 2), range(3, 2 + 2 * rank, 2)
    weights = b.transpose(weights, perm=(0, *phase_axes, 1, *tap_axes, -1))
    outputs = channels * math.prod(each.length for each in chosen)
    return b.reshape(weights, shape=(outputs, *(len(each.taps) for each in chosen), depth))


def _convolved(
    b: GraphBuilder,
    x: Tensor,
    weights: Tensor,
    chosen: Sequence[_Phases],
    firsts: Sequence[int],
    steps: Sequence[int],
    groups: int,
) -> Tensor:
    """On each axis, `steps` results from the step `firsts` on."""
    pads, skipped = [], []
    for each, first, count, size in zip(chosen, firsts, steps, x.shape[1:-1], strict=True):
        before, after = each.shifts[-1] - first, first + count - each.shifts[0] - size
        pads.append((max(0, before), max(0, after)))
        skipped.append(max(0, -before))
    window = Window.of(weights.shape[1:-1], dilations=[each.shifts.step for each in chosen], pads=pads)
    return _cut(b, conv_nd(b, x, weights, window, groups), skipped, steps)


def _by_taps(
    b: GraphBuilder, x: Tensor, weights: Tensor, window: Window, sizes: Sequence[int], groups: int
) -> Tensor:
    """Multiply each pixel by every tap, and then add the products where they land, an axis at a time."""
    require_steps(sum(window.extents), 8)
    channels, *extents, depth = weights.shape
    pointwise = b.reshape(weights, shape=(channels * math.prod(extents), *[1] * window.rank, depth))
    # float16 products are summed in float32.
    wide = np.promote_types(x.dtype, np.float32)
    y = conv_nd(b, b.cast(x, dtype=wide), b.cast(pointwise, dtype=wide), Window.of([1] * window.rank), groups)
    y = b.reshape(y, shape=(*x.shape[:-1], channels, *extents))
    for i in reversed(range(window.rank)):
        axis, stride, terms = 1 + i, window.strides[i], []
        shape = (*y.shape[:axis], y.shape[axis] * stride, *y.shape[axis + 1 : -1])
        require_size(shape, wide.itemsize)
        for tap in range(extents[i]):
            products = insert_axis(b, slice_axes(b, y, {-1: slice(tap, tap + 1)}), axis + 1)
            spread = b.reshape(pad_axis(b, products, axis + 1, (0, stride - 1)), shape=shape)
            start = window.pads[i][0] - tap * window.dilations[i]
            spread = pad_axis(b, spread, axis, (max(0, -start), max(0, start + sizes[i] - shape[axis])))
            terms.append(slice_axes(b, spread, {axis: slice(max(0, start), max(0, start) + sizes[i])}))
        y = reduce(b.add, terms)
    return b.cast(y, dtype=x.dtype)


def _cut(b: GraphBuilder, image: Tensor, starts: Sequence[int], sizes: Sequence[int]) -> Tensor:
    spans = zip(starts, sizes, strict=True)
    return slice_axes(b, image, {1 + i: slice(start, start + size) for i, (start, size) in enumerate(spans)})
