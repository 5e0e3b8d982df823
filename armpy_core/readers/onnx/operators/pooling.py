"""Pooling over windows and over whole images."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.ops.window import Window
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import channels_first, channels_last, counting, filled, widened
from armpy_core.readers.onnx.operators.indexing import scatter_flat
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.onnx.operators.windows import window_of, with_partial_windows
from armpy_core.readers.shared.pooling import average_pool, max_pool, sum_pool
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import ints_of


@operator("MaxPool")
def max_pool_with_indices(
    b: Lowering,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
    wanted: Sequence[bool],
) -> list[Tensor]:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = with_partial_windows(window, x.shape[2:], ceil_mode)
    y = channels_first(b, max_pool(b, channels_last(b, x), window))
    return [y, _positions_of_maxima(b, x, window, storage_order)] if any(wanted[1:]) else [y]


def _positions_of_maxima(b: Lowering, x: Tensor, window: Window, column_major: int) -> Tensor:
    batch, channels, *sizes = x.shape
    results = window.output_sizes(sizes)
    require_size((*results, *window.extents))
    coordinates = []
    for axis, size in enumerate(sizes):
        positions = window.positions(axis, size)
        inside = (positions >= 0) & (positions < size)
        # A tap in the padding reads the window's first element again, which changes nothing.
        first = np.take_along_axis(positions, inside.argmax(1, keepdims=True), 1)
        others = [other for other in range(2 * window.rank) if other % window.rank != axis]
        coordinates.append(np.expand_dims(np.where(inside, positions, first), others))
    read = np.ravel_multi_index(coordinates, sizes, "clip").reshape(-1, math.prod(window.extents))
    reported = np.ravel_multi_index(coordinates, sizes, "clip", "F" if column_major else "C").ravel()
    windows = b.gather(b.reshape(x, shape=(batch * channels, math.prod(sizes))), read, axis=1)
    taps = b.add(b.argmax(windows, axis=2), counting(len(read))[:, None] * read.shape[1])
    planes = counting(batch * channels)[:, None, None] * math.prod(sizes)
    return b.reshape(b.add(b.gather(reported, taps), planes), shape=(batch, channels, *results))


@operator("MaxUnpool")
def _max_unpool(
    b: Lowering,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, pads=pads)
    sizes = np.subtract(x.shape[2:], 1) * window.strides + window.extents - np.sum(window.pads, axis=1)
    shape = [*x.shape[:2], *sizes.tolist()] if output_shape is None else ints_of(b, output_shape)
    require(indices.shape == x.shape, "the input and the indices differ in shape")
    b.check_indices(indices, 0, math.prod(shape))
    return scatter_flat(b, indices, filled(b, shape, 0, x.dtype), x)


@operator("AveragePool")
def _average_pool(
    b: Lowering,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    # What a partial window lacks is never counted.
    counted = window.pads if count_include_pad else None
    window = with_partial_windows(window, x.shape[2:], ceil_mode)
    return channels_first(b, average_pool(b, channels_last(b, x), window, counted))


@operator("LpPool", since=2)
def _lp_pool(
    b: Lowering,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = with_partial_windows(window, x.shape[2:], ceil_mode)
    return channels_first(b, _lp_norm(b, channels_last(b, x), p, lambda powers: sum_pool(b, powers, window)))


@operator("GlobalLpPool", since=2)
def _global_lp_pool(b: Lowering, x: Tensor, *, p: int = 2) -> Tensor:
    return _lp_norm(b, x, p, lambda powers: b.reduce_sum(powers, axes=range(2, x.ndim)))


def _lp_norm(b: Lowering, x: Tensor, p: int, total: Callable[[Tensor], Tensor]) -> Tensor:
    return b.cast(b.pow(total(b.pow(b.abs(widened(b, x)), p)), 1 / p), dtype=x.dtype)


@operator("GlobalAveragePool")
def _global_average_pool(b: Lowering, x: Tensor) -> Tensor:
    return b.reduce_mean(x, axes=range(2, x.ndim))


@operator("GlobalMaxPool")
def _global_max_pool(b: Lowering, x: Tensor) -> Tensor:
    return b.reduce_max(x, axes=range(2, x.ndim))
