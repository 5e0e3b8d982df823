"""Nearest and bilinear resizing of NHWC images."""

from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from armpy_core.graph import Array, Tensor, is_float
from armpy_core.ops.quantized.fixed_point import divide_rounding, round_away
from armpy_core.ops.quantized.stored import label
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.resampling import Taps, blend, pick
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import ints_of
from armpy_core.readers.tflite.operator import Operator, builtin

_FRACTION_BITS = 10


class _Taps(NamedTuple):
    """[results, 2]: the two positions that each result reads along an axis, and their weights."""

    positions: Array
    weights: Array


@builtin("RESIZE_NEAREST_NEIGHBOR")
def _nearest(b: Lowering, op: Operator, x: Tensor, size: Tensor) -> Tensor:
    offset = 0.5 if op.options["HalfPixelCenters"] else 0
    choose = round_away if op.options["AlignCorners"] else np.floor

    def positions(old: int, count: int) -> Array:
        exact = (np.arange(count, dtype=np.float32) + offset) * _ratio(op, old, count)
        return np.asarray(np.minimum(choose(exact).astype(np.int32), old - 1))

    return pick(b, x, {axis: (count, positions) for axis, count in _new_sizes(b, x, size).items()})


@builtin("RESIZE_BILINEAR")
def _bilinear(b: Lowering, op: Operator, x: Tensor, size: Tensor) -> Tensor:
    taps = partial(_fixed_taps if x.dtype.kind == "i" else _float_taps, op)
    rows, columns = _new_sizes(b, x, size).values()
    if x.dtype.kind == "u":
        return label(b, _sum_of_corners(b, b.cast(x, dtype=np.float32), rows, columns, taps), op.output)
    wide = x if is_float(x.dtype) else b.cast(x, dtype=np.int32 if x.dtype.itemsize == 1 else np.int64)
    y = blend(b, blend(b, wide, 2, columns, taps), 1, rows, taps)
    if is_float(x.dtype):
        return y
    return label(b, divide_rounding(b, y, np.array(1 << 2 * _FRACTION_BITS, y.dtype)), op.output)


def _new_sizes(b: Lowering, x: Tensor, size: Tensor) -> dict[int, int]:
    require(x.ndim == 4 and size.size == 2, "needs an image of four axes, and two sizes")
    height, width = ints_of(b, size)
    require(all(each > 0 for each in (height, width, *x.shape[1:3])), "heights and widths must be positive")
    require_size((x.shape[0], height, width, x.shape[3]), x.dtype.itemsize)
    return {1: height, 2: width}


def _spans(op: Operator, size: int, count: int) -> tuple[int, int]:
    return (size - 1, count - 1) if op.options["AlignCorners"] and count > 1 else (size, count)


def _ratio(op: Operator, size: int, count: int) -> np.float32:
    old, new = _spans(op, size, count)
    return np.float32(old) / np.float32(new)


def _float_taps(op: Operator, size: int, count: int) -> _Taps:
    offset = 0.5 if op.options["HalfPixelCenters"] else 0
    exact = (np.arange(count, dtype=np.float32) + offset) * _ratio(op, size, count) - offset
    positions = np.clip(np.stack([np.floor(exact), np.ceil(exact)], axis=1), 0, size - 1)
    fraction = exact - positions[:, 0]
    return _Taps(positions, np.stack([1 - fraction, fraction], axis=1))


def _fixed_taps(op: Operator, size: int, count: int) -> _Taps:
    (old, new), one = _spans(op, size, count), 1 << _FRACTION_BITS
    ratio = (one * old + new // 2) // new
    exact = np.arange(count) * ratio + (ratio // 2 - one // 2 if op.options["HalfPixelCenters"] else 0)
    positions = np.clip(np.stack([exact // one, -(-exact // one)], axis=1), 0, size - 1)
    fraction = exact - one * positions[:, 0]
    return _Taps(positions, np.stack([one - fraction, fraction], axis=1))


def _sum_of_corners(b: Lowering, x: Tensor, rows: int, columns: int, taps: Taps) -> Tensor:
    """uint8 is interpolated in float32, where the order of the steps decides how halves round."""

    def only(tap: int, size: int, count: int) -> _Taps:
        return _Taps(*(part[:, [tap]] for part in taps(size, count)))

    terms = []
    for column, row in product(range(2), repeat=2):
        line = blend(b, x, 1, rows, partial(only, row))
        terms.append(blend(b, line, 2, columns, partial(only, column)))
    return b.add(reduce(b.add, terms), 0.5)
