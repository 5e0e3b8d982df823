"""Primitives that move elements, with indices outside their range; and empty tensors."""

from collections.abc import Iterator

import numpy as np

from armpy_core.graph import Shape, Tensor
from armpy_core.testing.cases.draft import NOT_FINITE, Case, Data, Draft, between, exactly, numbered, single

# One type of each width, and those that a backend may store in a way of its own.
_TYPES = ("float32", "float16", "float64", "bool", "int8", "uint16", "int32", "uint64")

_TRANSPOSES: list[tuple[Shape, Shape]] = [
    ((1, 5), (1, 0)),
    ((16, 16), (1, 0)),
    ((33, 65), (1, 0)),
    ((129, 31), (1, 0)),
    ((3, 17, 9), (0, 2, 1)),
    ((2, 3, 9, 11), (0, 2, 3, 1)),
    ((1, 7, 5, 24), (0, 3, 1, 2)),
    ((2, 7, 3, 16), (0, 2, 1, 3)),
    ((2, 3, 4, 5), (3, 2, 1, 0)),
    ((2, 3, 2, 3, 2, 5), (0, 3, 1, 4, 2, 5)),
]


def cases() -> Iterator[Case]:
    for dtype in _TYPES:
        x = Data((3, 5, 7), dtype)
        yield single("reshape", x, shape=(7, 15))
        yield single("transpose", x, perm=(2, 0, 1))
        yield single("broadcast", Data((3, 1, 7), dtype), shape=(2, 3, 5, 7))
        yield single("slice", x, starts=(1, 4, 0), steps=(1, -2, 3), shape=(2, 3, 3))
        yield single("pad", x, pads=((0, 1), (2, 0), (1, 3)), value=1)
        yield single("concat", x, Data((3, 2, 7), dtype), axis=1)
        yield single("gather", x, Data((2, 3), "int32", between(-5, 4)), axis=1)
        yield single("scatter", Data((9, 5), dtype), Data((6,), "int64", between(-9, 8)), Data((6, 5), dtype))
    yield from _shapes()
    yield from _indices()
    for build in (_concat, _sum, _maximum, _matmul, _conv2d, _pad, _gather, _scatter, _elementwise):
        yield Case(f"empty/{build.__name__[1:]}", build)


def _shapes() -> Iterator[Case]:
    for shape, perm in _TRANSPOSES:
        yield single("transpose", Data(shape), label=numbered("perm", perm), perm=perm)
    yield single("transpose", Data((33, 17), fill=NOT_FINITE), label="not-finite", perm=(1, 0))
    yield single("reshape", Data(()), shape=(1, 1))
    for shape, result in [((), (33,)), ((17,), (5, 17)), ((5, 1), (5, 17))]:
        yield single("broadcast", Data(shape), shape=result)
    yield single("slice", Data((131,)), label="offset", starts=(3,), shape=(127,))
    yield single("slice", Data((131,)), label="reversed", starts=(130,), steps=(-1,), shape=(131,))
    yield single("slice", Data((5, 48)), label="columns", starts=(0, 16), shape=(5, 16))
    yield single("slice", Data((5, 48)), label="one", starts=(4, 47), shape=(1, 1))
    yield single("slice", Data((1, 9, 9, 3)), starts=(0, 1, 0, 0), steps=(1, 2, 2, 1), shape=(1, 4, 5, 3))
    yield single("pad", Data((2, 5, 7, 3)), label="image", pads=((0, 0), (1, 2), (0, 1), (0, 0)))
    yield single("pad", Data((1, 3, 3, 24)), label="channels", pads=((0, 0), (0, 0), (0, 0), (0, 8)))
    for value in (np.nan, -np.inf):
        yield single("pad", Data((17,)), label=f"with{value}", pads=((20, 1),), value=value)
    yield single("pad", Data((17,), "int64"), label="large", pads=((1, 1),), value=2**63 - 1)
    yield single("concat", Data((2, 9)), Data((1, 9), constant=True), Data((3, 9)), axis=0)
    yield single("concat", *(Data((2, 3, size)) for size in (1, 16, 3, 24, 5)), axis=2)
    yield single("concat", *(Data((4, size)) for size in (16, 32)), axis=1)
    many = "concat/float32/forty-inputs"
    yield Case(many, lambda b: b.concat(*(b.data(3, 1 + i % 3) for i in range(40)), axis=1))
    yield Case("concat/float32/same-input-twice", lambda b: b.concat(*[b.data(3, 5)] * 2, axis=1))


def _indices() -> Iterator[Case]:
    yield single("gather", Data((50, 24), constant=True), Data((2, 7), "int64", between(0, 49)), axis=0)
    yield single("gather", Data((5, 33)), Data((40,), "int64", between(-33, 32), constant=True), axis=1)
    yield single("gather", Data((3, 7, 5)), Data((), "int64", exactly(-1)), axis=1)
    for dtype in ("int32", "int64"):
        bounds = np.iinfo(dtype)
        outside = [
            bounds.min,
            bounds.min // 2 + 1,
            -11,
            -10,
            -9,
            -1,
            0,
            8,
            9,
            bounds.max // 2 + 2,
            bounds.max,
        ]
        indices = Data((len(outside),), dtype, exactly(outside))
        yield single("gather", Data((9, 5)), indices, label="out-of-range", axis=0)
        yield single("scatter", Data((9, 5)), indices, Data((len(outside), 5)), label="out-of-range")
    for combine in ("replace", "add", "mul", "minimum", "maximum"):
        for dtype in ("float32", "float16", "int32", "uint8"):
            operands = Data((7, 17), dtype), Data((20,), "int64", between(0, 5)), Data((20, 17), dtype)
            yield single("scatter", *operands, label=f"repeated-{combine}", combine=combine)
    for label, known in (("distinct", range(299, 0, -2)), ("one-row-twice", [299, 5, -1])):
        indices = Data((len(known),), "int64", exactly(known), constant=True)
        yield single("scatter", Data((300, 33)), indices, Data((len(known), 33)), label=label, combine="add")
    rows = Data((20,), "int64", between(0, 5))
    x, updates = Data((7, 17), fill=NOT_FINITE), Data((20, 17), fill=NOT_FINITE)
    yield single("scatter", x, rows, updates, label="not-finite-maximum", combine="maximum")
    yield single("scatter", Data((300,), constant=True), Data((257,), "int32", between(0, 299)), Data((257,)))


# The core resolves whatever is empty. A backend gets the rest, often with a constant that is not contiguous.


def _concat(b: Draft) -> Tensor:
    return b.concat(b.data(3, 0), b.data(3, 5), b.data(3, 0), b.data(3, 2), axis=1)


def _sum(b: Draft) -> Tensor:
    return b.add(b.reduce_sum(b.data(3, 0), axes=[1]), b.data(3, 5))


def _maximum(b: Draft) -> Tensor:
    return b.maximum(b.reduce_max(b.data(3, 0), axes=[1]), b.data(3, 5))


def _matmul(b: Draft) -> Tensor:
    return b.matmul(b.data(3, 80), b.matmul(b.data(80, 0), b.data(0, 70)))


def _conv2d(b: Draft) -> Tensor:
    return b.add(b.conv2d(b.data(1, 9, 9, 0), b.weights(64, 1, 1, 0)), b.data(1, 9, 9, 64))


def _pad(b: Draft) -> Tensor:
    return b.add(b.pad(b.data(3, 0), pads=((0, 0), (2, 3)), value=7), b.data(3, 5))


def _gather(b: Draft) -> list[Tensor]:
    x = b.data(3, 5)
    return [b.gather(x, b.data(0, dtype="int64")), b.neg(x)]


def _scatter(b: Draft) -> Tensor:
    return b.neg(b.scatter(b.data(3, 5), b.data(0, dtype="int64"), b.data(0, 5)))


def _elementwise(b: Draft) -> list[Tensor]:
    row = b.data(5)
    return [b.softmax(b.add(b.data(0, 5), row)), b.neg(row)]
