"""Matrix products, convolution and pooling. The core has the NumPy meaning of every other primitive."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from armpy_core.backend import Array

Pair = tuple[int, int]

_UNPACKED_AT_ONCE = 1 << 17  # Bytes of weights, whose floats then stay in a cache.


def matmul(a: Array, b: Array, dtype: np.dtype[Any]) -> Array:
    work = _exact_type(a, b, a.shape[-1], dtype)
    a, b = a.astype(work, copy=False), b.astype(work, copy=False)
    if b.ndim == 2:
        # One large product is quicker than one for each leading index.
        return _narrowed(a.reshape(-1, a.shape[-1]) @ b, dtype).reshape(*a.shape[:-1], -1)
    return _narrowed(a @ b, dtype)


def block_matmul(
    x: Array, steps: Array, scales: Array, *zeros: Array, bits: int, activation_bits: int
) -> Array:
    rows = x.reshape(-1, x.shape[-1]).astype(np.float32, copy=False)
    numbers_of_byte = (np.arange(256)[:, None] >> np.arange(0, 8, bits) & 2**bits - 1).astype(np.float32)
    y, count = np.empty((len(rows), len(steps)), x.dtype), max(_UNPACKED_AT_ONCE // steps[0].size, 1)
    for some in (slice(first, first + count) for first in range(0, len(steps), count)):
        weights = numbers_of_byte.take(steps[some], 0).reshape(*scales[some].shape, -1)
        weights -= zeros[0][some, :, None] if zeros else 2 ** (bits - 1)
        weights *= scales[some, :, None]
        y[:, some] = rows @ weights.reshape(len(weights), -1)[:, : rows.shape[1]].T
    return y.reshape(*x.shape[:-1], -1)


def conv2d(
    x: Array,
    weights: Array,
    strides: Pair,
    dilations: Pair,
    pads: tuple[Pair, Pair],
    groups: int,
    dtype: np.dtype[Any],
) -> Array:
    outputs, height, width, depth = weights.shape
    work = _exact_type(x, weights, height * width * depth, dtype)
    windows = _windows(x.astype(work, copy=False), (height, width), strides, dilations, pads, 0)
    weights = weights.astype(work, copy=False)
    pixels = windows.shape[:3]
    if depth == 1 and groups == outputs:
        taps = np.ascontiguousarray(weights.reshape(outputs, -1).T)
        total = np.zeros((*pixels, outputs), work)
        for tap, factors in zip(_taps(windows), taps, strict=True):
            total += tap * factors
        return _narrowed(total, dtype)
    by_group = np.moveaxis(windows.reshape(*pixels, height, width, groups, depth), -2, 0)
    patches = by_group.reshape(groups, -1, height * width * depth)
    products = patches @ weights.reshape(groups, outputs // groups, -1).mT
    return _narrowed(np.moveaxis(products, 0, 1), dtype).reshape(*pixels, outputs)


def max_pool2d(x: Array, window: Pair, strides: Pair, dilations: Pair, pads: tuple[Pair, Pair]) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return np.asarray(_windows(x, window, strides, dilations, pads, lowest).max((3, 4)))


def sum_pool2d(x: Array, window: Pair, strides: Pair, dilations: Pair, pads: tuple[Pair, Pair]) -> Array:
    # NumPy adds these one by one, which over a whole image would lose digits in float32.
    work = np.float64 if x.dtype.kind == "f" else x.dtype
    return np.asarray(_windows(x, window, strides, dilations, pads, 0).sum((3, 4), work), x.dtype)


def _windows(
    x: Array, window: Pair, strides: Pair, dilations: Pair, pads: tuple[Pair, Pair], fill: float
) -> Array:
    """A view [batch, out height, out width, window height, window width, channels] of the padded image."""
    if any(pads[0] + pads[1]):
        x = np.pad(x, ((0, 0), *pads, (0, 0)), constant_values=np.array(fill, x.dtype))
    extents = tuple((size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True))
    every = np.lib.stride_tricks.sliding_window_view(x, extents, axis=(1, 2))
    return np.moveaxis(every[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]], 3, -1)


def _taps(windows: Array) -> Iterator[Array]:
    return (windows[:, :, :, row, column] for row, column in np.ndindex(windows.shape[3:5]))


def _exact_type(a: Array, b: Array, terms: int, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type to sum products in. BLAS has only floats, which serve for integers while every sum fits."""
    if dtype.kind == "f":
        return np.promote_types(dtype, np.float32)
    bound = terms
    for x in (a, b):
        bound *= max(-int(x.min()), int(x.max()), 1)
    return np.dtype(np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else dtype)


def _narrowed(sums: Array, dtype: np.dtype[Any]) -> Array:
    if (sums.dtype == np.float64 and dtype.kind != "f") or dtype.kind == "u":
        # Only a conversion between integers wraps around.
        sums = sums.astype(np.int64)
    return sums.astype(dtype, copy=False)
