"""Matrix products and convolutions, at sizes on either side of the usual tiles."""

from collections.abc import Iterator
from typing import Any

from armpy_core.graph import Shape
from armpy_core.testing.cases.draft import FLOATS, NOT_FINITE, Case, Data, between, single

_ROWS_DEPTH_COLUMNS = [
    *((size, size, size) for size in (1, 3, 4, 8, 16, 17, 32, 64, 128)),
    (2, 3, 5),
    (5, 7, 9),
    (7, 15, 31),
    (6, 33, 63),
    (13, 9, 65),
    (31, 65, 15),
    (33, 1, 129),
    (63, 127, 33),
    (65, 31, 127),
    (129, 129, 7),
    (127, 24, 1),
    (257, 40, 130),
    (1, 2048, 100),
    (2, 4099, 17),
    (4, 1536, 64),
]
_BATCHES: list[tuple[Shape, Shape]] = [
    ((3, 5, 7), (7, 9)),
    ((5, 7), (3, 7, 9)),
    ((3, 17, 33), (3, 33, 18)),
    ((2, 3, 16, 32), (2, 3, 32, 16)),
    ((2, 1, 5, 7), (1, 3, 7, 9)),
    ((2, 3, 1, 9), (3, 9, 1)),
    ((2, 1, 2, 3, 4), (3, 1, 4, 5)),
]
_INTEGER_PAIRS = [
    ("int8", "int8"),
    ("uint8", "uint8"),
    ("uint8", "int8"),
    ("int16", "int8"),
    ("int16", "int16"),
    ("int32", "int32"),
]
_SAME = {"pads": ((1, 1), (1, 1))}
_HALVE = {"strides": (2, 2), "pads": ((0, 1), (0, 1))}

# The image, the weights, a label and the attributes. The groups follow from the shapes.
_CONVOLUTIONS: list[tuple[Shape, Shape, str, dict[str, Any]]] = [
    ((1, 1, 1, 1), (1, 1, 1, 1), "", {}),
    ((1, 5, 7, 5), (3, 1, 1, 5), "", {}),
    ((2, 7, 7, 24), (144, 1, 1, 24), "", {}),
    ((1, 9, 15, 64), (65, 1, 1, 64), "", {}),
    ((1, 1, 1, 1280), (33, 1, 1, 1280), "", {}),
    ((1, 9, 9, 32), (64, 1, 1, 32), "stride2", {"strides": (2, 2)}),
    ((1, 4, 5, 8), (8, 1, 1, 8), "pad1", _SAME),
    ((1, 9, 11, 1), (8, 5, 5, 1), "pad2", {"pads": ((2, 2), (2, 2))}),
    ((1, 17, 19, 3), (45, 3, 3, 3), "pad1", _SAME),
    ((1, 16, 16, 3), (32, 3, 3, 3), "stride2", _HALVE),
    ((2, 21, 23, 3), (64, 7, 7, 3), "stride2", {"strides": (2, 2), "pads": ((3, 3), (3, 3))}),
    ((1, 16, 24, 3), (17, 8, 8, 3), "patches", {"strides": (8, 8)}),
    ((1, 1, 1, 5), (3, 3, 3, 5), "pad1", _SAME),
    ((1, 11, 9, 5), (7, 3, 2, 5), "uneven", {"strides": (2, 3), "pads": ((2, 0), (1, 3))}),
    ((1, 12, 13, 24), (9, 3, 3, 24), "dilated", {"dilations": (2, 3), "pads": ((2, 1), (0, 3))}),
    ((1, 3, 3, 4), (5, 2, 2, 4), "only-padding", {"pads": ((3, 0), (0, 4))}),
    ((2, 1, 35, 129), (16, 1, 3, 129), "one-row", {"strides": (1, 2), "pads": ((0, 0), (1, 1))}),
    ((1, 8, 8, 32), (32, 3, 3, 32), "pad1", _SAME),
    ((2, 13, 15, 32), (48, 3, 3, 32), "pad1", _SAME),
    ((1, 28, 28, 64), (64, 3, 3, 64), "pad1", _SAME),
    ((1, 14, 14, 128), (128, 3, 3, 128), "pad1", _SAME),
    ((3, 7, 7, 128), (96, 3, 3, 128), "pad1", _SAME),
    ((1, 19, 18, 65), (33, 3, 3, 65), "", {}),
    ((1, 17, 22, 64), (64, 3, 3, 64), "uneven", {"pads": ((2, 0), (0, 1))}),
    ((1, 14, 14, 64), (64, 3, 3, 64), "stride2", _HALVE),
    ((1, 14, 14, 64), (64, 3, 3, 64), "dilated", {"dilations": (2, 2)}),
    ((2, 6, 7, 6), (10, 3, 3, 3), "grouped", _SAME),
    ((1, 9, 9, 64), (64, 3, 3, 32), "grouped", _SAME),
    ((1, 5, 5, 24), (48, 1, 1, 8), "grouped", {}),
    ((1, 7, 7, 8), (4, 3, 3, 2), "grouped-stride2", _HALVE),
    *(((1, 9, 11, size), (size, 3, 3, 1), "depthwise", _SAME) for size in (3, 5, 16, 24, 65)),
    ((2, 14, 14, 32), (32, 3, 3, 1), "depthwise-stride2", _HALVE),
    ((1, 7, 7, 40), (40, 5, 5, 1), "depthwise", {"pads": ((2, 2), (2, 2))}),
    ((1, 11, 11, 24), (24, 3, 3, 1), "depthwise-dilated", {"dilations": (2, 2), "pads": ((2, 1), (0, 2))}),
    ((1, 6, 7, 5), (15, 3, 3, 1), "depthwise-multiplier", _SAME),
    ((1, 8, 8, 16), (32, 3, 3, 1), "depthwise-multiplier", _HALVE),
]
_ONE_OF_EACH_KIND: list[tuple[Shape, Shape, str, dict[str, Any]]] = [
    ((1, 5, 7, 24), (19, 1, 1, 24), "", {}),
    ((2, 9, 7, 3), (17, 3, 3, 3), "stride2", _HALVE),
    ((1, 7, 9, 19), (19, 3, 3, 1), "depthwise", _SAME),
]


def cases() -> Iterator[Case]:
    yield from _matmuls()
    yield from _convolutions()


def _matmuls() -> Iterator[Case]:
    shapes: list[tuple[Shape, Shape]] = [((m, k), (k, n)) for m, k, n in _ROWS_DEPTH_COLUMNS]
    for constant in (False, True):
        for a, b in shapes + _BATCHES:
            yield single("matmul", Data(a), Data(b, constant=constant))
        for left, right in [*((dtype, dtype) for dtype in FLOATS[1:]), *_INTEGER_PAIRS]:
            yield single("matmul", Data((13, 37), left), Data((37, 19), right, constant=constant))
        x = Data((13, 7), fill=NOT_FINITE)
        yield single("matmul", x, Data((7, 19), fill=NOT_FINITE, constant=constant), label="not-finite")
    yield single("matmul", Data((13, 37), constant=True), Data((2, 37, 19)))
    yield single("matmul", Data((65, 2050), "float16"), Data((2050, 64), "float16", constant=True))
    for dtype in ("uint16", "uint32", "int64", "uint64"):
        yield single("matmul", Data((2, 5, 9), dtype), Data((2, 9, 7), dtype))
    yield single("matmul", Data((5, 99), "int16"), Data((99, 7), "int16"), label="in-int64", dtype="int64")
    # Instructions that add pairs of products saturate on these, and float32 loses digits.
    for left, right, a_fill, b_fill in [
        ("uint8", "int8", between(240, 255), between(-128, -120)),
        ("int16", "int16", between(-32768, -32766), between(-32768, -32766)),
    ]:
        weights = Data((1025, 17), right, b_fill, constant=True)
        yield single("matmul", Data((3, 1025), left, a_fill), weights, label="largest")
    yield Case("matmul/float32/17x17/by-itself", lambda b: b.matmul(*[b.data(17, 17)] * 2))


def _convolution(x: Data, weights: Data, label: str, attrs: dict[str, Any]) -> Case:
    return single("conv2d", x, weights, label=label, groups=x.shape[3] // weights.shape[3], **attrs)


def _convolutions() -> Iterator[Case]:
    for x, weights, label, attrs in _CONVOLUTIONS:
        yield _convolution(Data(x), Data(weights, constant=True), label, attrs)
    for x, weights, label, attrs in _ONE_OF_EACH_KIND:
        yield _convolution(Data(x), Data(weights), label, attrs)
        yield _convolution(Data(x, "uint8"), Data(weights, "int8"), label, attrs)
        yield _convolution(Data(x, fill=NOT_FINITE), Data(weights, constant=True), "not-finite", attrs)
        for left, right in [*((dtype, dtype) for dtype in FLOATS[1:]), *_INTEGER_PAIRS[:-1]]:
            yield _convolution(Data(x, left), Data(weights, right, constant=True), label, attrs)
    image, filters = (1, 10, 10, 32), (32, 3, 3, 32)
    yield _convolution(Data(image), Data(filters), "pad1", _SAME)
    yield _convolution(Data(image, constant=True), Data(filters), "pad1", _SAME)
    yield _convolution(Data(image, "float16"), Data(filters, "float16", constant=True), "pad1", _SAME)
    yield _convolution(Data(image, "int16"), Data(filters, "int8", constant=True), "pad1", _SAME)
    yield _convolution(
        Data(image, "int16"), Data(filters, "int16", constant=True), "in-int64", {"dtype": "int64"}
    )
