"""Elementwise primitives: every type, the values at its edges, and the ways to broadcast."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from armpy_core.graph import Array, Shape
from armpy_core.testing.cases.draft import (
    FLOATS,
    INTEGERS,
    NOT_FINITE,
    NUMBERS,
    TYPES,
    Case,
    Data,
    between,
    exactly,
    single,
)

_DOMAINS = {
    **dict.fromkeys(["exp", "expm1", "sinh", "cosh", "tanh", "erf", "sigmoid", "atan", "asinh"], (-6.0, 6.0)),
    **dict.fromkeys(["sin", "cos", "tan", "floor", "ceil", "round"], (-10.0, 10.0)),
    **dict.fromkeys(["log", "log1p", "sqrt", "rsqrt"], (0.001, 20.0)),
    **dict.fromkeys(["asin", "acos", "atanh"], (-0.99, 0.99)),
    "acosh": (1.0, 20.0),
}
_BINARY = {
    **dict.fromkeys(["add", "sub", "mul", "div", "rem", "pow", "minimum", "maximum"], NUMBERS),
    **dict.fromkeys(["less", "less_equal"], NUMBERS),
    **dict.fromkeys(["bit_and", "bit_or", "bit_xor"], ("bool", "int8", "uint16", "int32", "uint64")),
    **dict.fromkeys(["shift_left", "shift_right"], INTEGERS),
    "equal": TYPES,
    "mul_high": ("int32",),
}
_BROADCASTS: list[tuple[Shape, Shape]] = [
    ((), ()),
    ((5, 33), ()),
    ((1,), (7, 3)),
    ((7, 33), (33,)),
    ((9, 64), (64,)),
    ((7, 33), (7, 1)),
    ((17, 1), (1, 9)),
    ((2, 5, 7, 3), (3,)),
    ((2, 24, 3, 5), (24, 1, 1)),
    ((2, 3, 5, 16), (2, 1, 1, 16)),
    ((3, 1, 5), (2, 1, 4, 1)),
    ((2, 1, 3, 1, 2, 1), (1, 3, 1, 2, 1, 5)),
]


def cases() -> Iterator[Case]:
    yield from _unary()
    yield from _binary()
    yield from _shapes()
    yield from _casts()
    for dtype in TYPES:
        yield single("where", Data((67,), "bool"), Data((67,), dtype), Data((67,), dtype))
    yield single("where", Data((67,), "bool"), *[Data((67,), fill=NOT_FINITE)] * 2, label="not-finite")
    yield single("where", Data((5, 1), "bool"), Data((3, 1, 9)), Data((), constant=True))
    yield single("where", Data((2, 1, 17), "bool", constant=True), Data((2, 5, 17)), Data((17,)))


def _edges(dtype: str) -> Array:
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        sizes = [0, 1e-3, 0.5, 1, 1.5, 2, 2.5, 3, 20, 100, 6e4, np.inf]
        return np.array([np.nan, *sizes, *(-float(size) for size in sizes)], dtype)
    bounds = np.iinfo(dtype)
    small = [-7, -2, -1, 0, 1, 2, 3, 7, bounds.bits - 1, bounds.bits, bounds.bits + 1]
    values = {bounds.min, bounds.min + 1, *small, bounds.max // 2 + 1, bounds.max - 1, bounds.max}
    return np.array(sorted(value for value in values if value >= bounds.min), dtype)


def _all(values: Array) -> Data:
    return Data(values.shape, values.dtype.name, exactly(values))


def _every_pair(a: Array, b: Array) -> tuple[Data, Data]:
    return _all(np.repeat(a, len(b))), _all(np.tile(b, len(a)))


def _unary() -> Iterator[Case]:
    for op, domain in _DOMAINS.items():
        for dtype in FLOATS:
            yield single(op, Data((259,), dtype, between(*domain)))
            yield single(op, _all(_edges(dtype)), label="edges")
    for op in ("neg", "abs", "sign"):
        for dtype in NUMBERS:
            yield single(op, _all(np.resize(_edges(dtype), 67)), label="edges")
    yield single("logical_not", Data((67,), "bool"))


def _binary() -> Iterator[Case]:
    for op, types in _BINARY.items():
        for dtype in types:
            x = Data((131,), dtype)
            yield single(op, Data((131,), dtype, between(0, 4)) if op == "pow" and dtype in FLOATS else x, x)
            yield single(op, *_every_pair(_edges(dtype), _edges(dtype)), label="edges")
    yield single("rounding_shift", Data((131,), "int32"), Data((131,), "int32", between(0, 31)))
    yield single("rounding_shift", *_every_pair(_edges("int32"), np.arange(32, dtype="int32")), label="edges")
    for exponent in (0.5, -1, 2):
        constant = Data((), fill=exactly(exponent), constant=True)
        yield single("pow", _all(_edges("float32")), constant, label=f"to{exponent}")
    for value in (np.nan, -np.inf, 0):
        constant = Data((), fill=exactly(value), constant=True)
        yield single("maximum", _all(_edges("float32")), constant, label=f"with{value}")
    lowest = Data((), "int64", exactly(np.iinfo("int64").min), constant=True)
    yield single("less_equal", _all(_edges("int64")), lowest, label="lowest")


def _shapes() -> Iterator[Case]:
    for size in (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 4097, 70001):
        yield single("add", Data((size,)), Data((size,)))
    for a, b in _BROADCASTS:
        yield single("sub", Data(a), Data(b))
    for a, b in _BROADCASTS[1:9:2]:
        yield single("sub", Data(a), Data(b, constant=True))
    yield single("div", Data((7, 1), constant=True), Data((7, 33)))
    for dtype in ("float16", "uint8", "int64"):
        yield single("mul", Data((3, 5, 17), dtype), Data((5, 1), dtype))
        yield single("less", Data((3, 5, 17), dtype), Data((17,), dtype, constant=True))
    yield Case("mul/float32/131/by-itself", lambda b: b.mul(*[b.data(131)] * 2))


def _casts() -> Iterator[Case]:
    pairs = [pair for dtype in TYPES for pair in ((dtype, "float32"), ("float32", dtype), (dtype, "int32"))]
    pairs += [("int32", dtype) for dtype in TYPES]
    pairs += [(dtype, target) for dtype in FLOATS[1:] for target in ("uint8", "int64", "uint64", "bool")]
    pairs += [("float16", "float64"), ("float64", "float16"), ("int64", "float64"), ("uint64", "float64")]
    pairs += [("int8", "uint8"), ("uint8", "int16"), ("int8", "uint64"), ("int64", "bool"), ("bool", "int64")]
    for source, target in dict.fromkeys(pairs):
        if source != target:
            yield single("cast", _all(_to_convert(source)), label=f"to-{target}", dtype=target)


def _to_convert(dtype: str) -> Array:
    if dtype not in FLOATS:
        return np.resize(_edges(dtype), 67)
    limits: list[Any] = [
        2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, -0.25, 0)
    ]
    with np.errstate(over="ignore"):
        return np.array([*_edges(dtype), *limits, *np.negative(limits), 0.1, 0.99, -0.99], dtype)
