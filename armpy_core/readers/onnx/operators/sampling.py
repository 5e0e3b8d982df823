"""Operators that read an image at coordinates that are themselves data."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.ops.window import Window
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import (
    along,
    channels_first,
    channels_last,
    one_of,
    widened,
)
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.onnx.operators.windows import window_of
from armpy_core.readers.shared.arithmetic import clamp, drop_axes
from armpy_core.readers.shared.convolution import conv_nd
from armpy_core.readers.shared.indexing import move_axis, positions, split

_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}
_CUBIC_A = -0.75


class _Tap(NamedTuple):
    """A whole coordinate on one axis, still as floats, and its weight unless that is 1."""

    position: Tensor
    weight: Tensor | None


@operator("GridSample")
def _grid_sample(
    b: Lowering,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    mode, padding = _MODES[one_of(mode, _MODES)], one_of(padding_mode, ("zeros", "border", "reflection"))
    require(grid.ndim == x.ndim and grid.shape[0] == x.shape[0], "the grid does not fit the image")
    # The grid lists its coordinates from the last axis to the first.
    coordinates = split(b, widened(b, grid), [1] * (x.ndim - 2), -1)[::-1]
    taps = []
    for size, unit in zip(x.shape[2:], coordinates, strict=True):
        low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
        at = b.add(b.mul(b.add(drop_axes(b, unit, [-1]), 1), (high - low) / 2), low)
        if mode == "cubic":
            taps.append([_Tap(_confine(b, p, size, padding, low, high), w) for p, w in _taps(b, at, mode)])
        else:
            taps.append(_taps(b, _confine(b, at, size, padding, low, high), mode))
    image = channels_last(b, x if mode == "nearest" else b.cast(x, dtype=coordinates[0].dtype))
    return channels_first(b, b.cast(_interpolate(b, image, taps), dtype=x.dtype))


def _confine(b: Lowering, at: Tensor, size: int, padding: str, low: float, high: float) -> Tensor:
    if padding == "reflection" and high > low:
        phase = b.rem(b.abs(b.sub(at, low)), 2 * (high - low))
        at = b.sub(high, b.abs(b.sub(phase, high - low)))
    return at if padding == "zeros" else clamp(b, at, 0, size - 1)


def _taps(b: Lowering, at: Tensor, mode: str) -> list[_Tap]:
    if mode == "nearest":
        return [_Tap(b.round(at), None)]
    left = b.floor(at)
    past = b.sub(at, left)
    short = b.sub(1, past)
    if mode == "linear":
        return [_Tap(left, short), _Tap(b.add(left, 1), past)]

    def near(distance: Tensor) -> Tensor:
        return b.add(b.mul(b.sub(b.mul(distance, _CUBIC_A + 2), _CUBIC_A + 3), b.mul(distance, distance)), 1)

    def far(beyond_one: Tensor, short_of_two: Tensor) -> Tensor:
        return b.mul(b.mul(beyond_one, _CUBIC_A), b.mul(short_of_two, short_of_two))

    weights = far(past, short), near(past), near(short), far(short, past)
    return [_Tap(b.add(left, offset), weight) for offset, weight in enumerate(weights, start=-1)]


def _interpolate(b: Lowering, image: Tensor, taps: Sequence[Sequence[_Tap]]) -> Tensor:
    """[batch, *points, channels] from a channels-last image, which is 0 outside, and each axis's taps."""
    batch, *sizes, channels = image.shape
    pixels = b.reshape(image, shape=(batch * math.prod(sizes), channels))
    points = taps[0][0].position.shape
    require(math.prod(map(len, taps)) <= 256, "the image has too many axes")
    terms = []
    for corner in itertools.product(*taps):
        rows, inside = along(b, positions(b, batch), 0, len(points)), []
        for size, tap in zip(sizes, corner, strict=True):
            confined = clamp(b, tap.position, 0, size - 1)
            rows = b.add(b.mul(rows, size), b.cast(confined, dtype=np.int64))
            inside.append(b.equal(confined, tap.position))
        mask = b.reshape(reduce(b.bit_and, inside), shape=(*points, 1))
        term = b.where(mask, b.gather(pixels, rows, axis=0), np.zeros((), image.dtype))
        if weights := [tap.weight for tap in corner if tap.weight is not None]:
            term = b.mul(term, b.reshape(reduce(b.mul, weights), shape=(*points, 1)))
        terms.append(term)
    return reduce(b.add, terms)


@operator("DeformConv")
def _deform_conv(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Sample the image at every tap of every window, and convolve the samples with a window of 1."""
    batch, channels, *sizes = x.shape
    window = window_of(tuple(sizes), kernel_shape or weights.shape[2:], strides, dilations, pads)
    rank, results = window.rank, window.output_sizes(sizes)
    points = (batch * offset_group, math.prod(window.extents), math.prod(results))
    shifts = split(b, b.reshape(widened(b, offsets), shape=(*points[:2], rank, points[2])), [1] * rank, 2)
    taps = []
    for axis, shift in enumerate(shifts):
        others = [other for other in range(2 * rank) if other % rank != axis]
        regular = np.expand_dims(window.positions(axis, sizes[axis]).T, others).astype(shift.dtype)
        regular = np.broadcast_to(regular, window.extents + results).reshape(points[1:])
        taps.append(_taps(b, b.add(b.reshape(shift, shape=points), regular), "linear"))
    image = b.reshape(widened(b, x), shape=(points[0], channels // offset_group, *sizes))
    samples = b.cast(_interpolate(b, channels_last(b, image), taps), dtype=x.dtype)
    samples = samples if mask is None else b.mul(samples, b.reshape(mask, shape=(*points, 1)))
    samples = b.reshape(samples, shape=(batch, offset_group, *samples.shape[1:]))
    columns = b.reshape(
        b.transpose(samples, perm=(0, 3, 1, 4, 2)), shape=(batch, points[2], channels * points[1])
    )
    flat = b.reshape(weights, shape=(weights.shape[0], 1, math.prod(weights.shape[1:])))
    y = move_axis(b, conv_nd(b, columns, flat, Window.of([1]), group, bias), 2, 1)
    return b.reshape(y, shape=(batch, weights.shape[0], *results))
