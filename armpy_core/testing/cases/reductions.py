"""Reductions, running sums and pooling."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from armpy_core.graph import Shape
from armpy_core.testing.cases.draft import (
    FLOATS,
    NOT_FINITE,
    NUMBERS,
    Case,
    Data,
    anything,
    between,
    exactly,
    numbered,
    single,
)

_SOME_NUMBERS = (*FLOATS, "int8", "uint16", "int32", "uint64")
_TYPES = {
    "reduce_sum": NUMBERS,
    "reduce_mean": FLOATS,
    "reduce_prod": _SOME_NUMBERS,
    "reduce_max": NUMBERS,
    "reduce_min": _SOME_NUMBERS,
}
_AXES: list[tuple[Shape, Shape]] = [
    *(((5, size), (1,)) for size in (1, 3, 15, 16, 17, 64, 127, 257, 1000)),
    *(((size, 19), (0,)) for size in (2, 33, 300)),
    ((70001,), (0,)),
    ((2, 7, 7, 64), (1, 2)),
    ((3, 9, 5), (1,)),
    ((3, 9, 5), (0, 2)),
    ((3, 9, 5), (0, 1, 2)),
    ((2, 3, 4, 3, 5), (1, 3)),
]
_POOLS: list[tuple[Shape, str, dict[str, Any]]] = [
    ((1, 8, 8, 16), "2x2", {"window": (2, 2), "strides": (2, 2)}),
    ((2, 13, 11, 64), "3x3", {"window": (3, 3), "strides": (2, 2), "pads": ((1, 1), (1, 1))}),
    ((1, 7, 9, 5), "uneven", {"window": (2, 3), "strides": (1, 2), "pads": ((0, 1), (2, 0))}),
    ((1, 9, 9, 1), "dilated", {"window": (3, 2), "dilations": (2, 3), "pads": ((1, 0), (0, 2))}),
    ((2, 7, 7, 33), "global", {"window": (7, 7)}),
    ((1, 3, 3, 3), "only-padding", {"window": (2, 2), "pads": ((2, 0), (0, 3))}),
]


def cases() -> Iterator[Case]:
    yield from _reductions()
    yield from _along_one_axis()
    yield from _pools()


def _reductions() -> Iterator[Case]:
    for op, types in _TYPES.items():
        for dtype in types:
            fill = between(0.8, 1.2) if op == "reduce_prod" and dtype in FLOATS else anything
            yield single(op, Data((9, 7 if op == "reduce_prod" else 37), dtype, fill), axes=[1])
        for axis in (0, 1):
            x = Data((19, 19), fill=NOT_FINITE)
            yield single(op, x, label=f"not-finite-axis{axis}", axes=[axis])
    for op in ("reduce_sum", "reduce_max"):
        # All are negative, so a maximum that starts from 0 or reads padding is wrong.
        for shape, axes in _AXES:
            yield single(op, Data(shape, fill=between(-3, -1)), label=numbered("axes", axes), axes=axes)
    for dtype in FLOATS[:2]:
        x = Data((1, 256, 256, 1), dtype, exactly(2))
        yield single("reduce_mean", x, label="sum-beyond-float16", axes=[1, 2])
    yield single("reduce_mean", Data((2, 7, 7, 40)), axes=[1, 2])


def _along_one_axis() -> Iterator[Case]:
    for op in ("argmax", "argmin", "cumsum"):
        for dtype in _SOME_NUMBERS:
            yield single(op, Data((9, 37), dtype), axis=1)
        for shape, axis in [((4, 1), 1), ((2, 1001), 1), ((33, 5), 0), ((3, 17, 9), 1)]:
            yield single(op, Data(shape), label=f"axis{axis}", axis=axis)
        yield single(op, Data((19, 41), fill=NOT_FINITE), label="not-finite", axis=1)
    for op, worst in (("argmax", -np.inf), ("argmin", np.inf)):
        yield single(op, Data((5, 300), "int32", between(0, 9)), label="ties", axis=1)
        yield single(op, Data((2, 37), fill=exactly(worst)), label="all-infinite", axis=1)


def _pools() -> Iterator[Case]:
    for op in ("max_pool2d", "sum_pool2d"):
        for shape, label, attrs in _POOLS:
            yield single(op, Data(shape, fill=between(-3, 1)), label=label, **attrs)
        shape, label, attrs = _POOLS[2]
        for dtype in ("float16", "float64", "int8", "uint8", "int16", "int32", "int64"):
            yield single(op, Data(shape, dtype), label=label, **attrs)
        yield single(op, Data(shape, fill=NOT_FINITE), label="not-finite", **attrs)
    yield single("sum_pool2d", Data((1, 64, 64, 2), "float16", between(0, 2)), label="long", window=(64, 64))
