"""Composites. A backend passes by taking one whole, or by taking all its pieces."""

from collections.abc import Iterator

import numpy as np

from armpy_core.graph import Quantization, Shape
from armpy_core.testing.cases.draft import (
    FLOATS,
    NOT_FINITE,
    Case,
    Data,
    between,
    exactly,
    single,
    sprinkled,
)

_ROW_LENGTHS = (1, 2, 7, 16, 33, 64, 129, 384, 1001, 5000)
# The leading axes, then the numbers of queries and keys, then the sizes of a key and of a value.
_ATTENTIONS: list[tuple[Shape, int, int, int, int]] = [
    ((), 1, 1, 1, 1),
    ((), 5, 7, 3, 9),
    ((2, 3), 17, 17, 32, 32),
    ((1, 2), 128, 128, 64, 64),
    ((3,), 1, 131, 16, 16),
    ((1, 2), 65, 33, 24, 40),
]


def cases() -> Iterator[Case]:
    yield from _rows()
    yield from _batch_norms()
    yield from _attentions()
    yield from _quantizations()
    for dtype in FLOATS:
        for label, approximate in (("erf", False), ("tanh", True)):
            yield single("gelu", Data((259,), dtype, between(-7, 7)), label=label, approximate=approximate)
            far = Data((67,), dtype, sprinkled(np.nan, np.inf, 0, 30, -30, 6e4, -6e4))
            yield single("gelu", far, label=f"{label}-edges", approximate=approximate)


def _rows() -> Iterator[Case]:
    for op in ("softmax", "layer_norm"):
        for length in _ROW_LENGTHS:
            yield single(op, Data((3, length)))
        for dtype in FLOATS:
            yield single(op, Data((2, 35, 37), dtype))
        yield single(op, Data((9, 19), fill=NOT_FINITE), label="not-finite")
    yield single("softmax", Data((5, 37), fill=between(-1000, -990)), label="far-from-zero")
    yield single("softmax", Data((5, 37), fill=between(-200, 200)), label="far-apart")
    yield single("softmax", Data((5, 37), fill=sprinkled(-np.inf, share=0.6)), label="masked")
    for shape, axis in [((9, 5), 0), ((2, 21, 5, 7), 1)]:
        yield single("softmax", Data(shape), label=f"axis{axis}", axis=axis)
    yield single("layer_norm", Data((5, 96), fill=between(996, 1004)), label="far-from-zero")
    yield single("layer_norm", Data((5, 96), "float16", between(-900, 900)), label="squares-beyond-float16")
    yield single("layer_norm", Data((5, 37)), label="large-epsilon", epsilon=0.5)


def _batch_norms() -> Iterator[Case]:
    for shape, dtype, axis, activation, constant in [
        *(((2, 3, 5, 24), dtype, 3, None, True) for dtype in FLOATS),
        ((2, 5, 3, 7), "float32", 1, "relu", True),
        ((9, 17), "float32", 1, "relu6", False),
        ((9, 1), "float32", 1, None, False),
    ]:
        mean, variance, gamma, beta = (
            Data((shape[axis],), dtype, between(*bounds), constant)
            for bounds in ((-1, 1), (0.01, 2), (-4, 4), (-1, 1))
        )
        operands = Data(shape, dtype), mean, variance, gamma, beta
        yield single("batch_norm", *operands, label=activation or "", axis=axis, activation=activation)


def _attentions() -> Iterator[Case]:
    for leading, queries, keys, depth, width in _ATTENTIONS:
        shapes = (*leading, queries, depth), (*leading, keys, depth), (*leading, keys, width)
        yield single("attention", *map(Data, shapes), scale=depth**-0.5)
    for dtype in FLOATS:
        x = Data((2, 2, 70, 16), dtype)
        padding = Data((2, 1, 1, 70), dtype, sprinkled(float(np.finfo(dtype).min), share=0.4))
        yield single("attention", x, x, x, padding, label="padding-mask", scale=0.25)
    x = Data((2, 2, 70, 16))
    causal = np.triu(np.full((70, 70), -np.inf), 1)
    yield single("attention", x, x, x, Data((70, 70), fill=exactly(causal), constant=True), scale=0.25)
    # A running softmax meets nothing but -inf in its first tiles.
    yield single(
        "attention", x, x, x, Data((70, 70), fill=exactly(causal.T)), label="masked-start", scale=0.25
    )
    yield single("attention", x, x, x, Data((2, 2, 70, 70)), label="bias", scale=-0.5)
    yield single(
        "attention", x, x, x, Data((70, 1), fill=between(200, 201)), label="large-scores", scale=0.25
    )
    blind = np.zeros((70, 70))
    blind[::3], blind[1, 69] = -np.inf, np.nan
    for label, nan_as_zero in (("masked-rows", False), ("masked-rows-as-zero", True)):
        mask = Data((70, 70), fill=exactly(blind))
        yield single("attention", x, x, x, mask, label=label, scale=0.25, nan_as_zero=nan_as_zero)
    # Every third query keeps no key, and no query keeps the key whose score is NaN.
    kept, spoilt = np.tril(np.ones((70, 70), bool)), np.zeros(70)
    kept[::3], kept[:, 5], spoilt[5] = False, False, np.nan
    keep, fill = Data((70, 70), "bool", exactly(kept)), Data((), fill=exactly(-9), constant=True)
    yield single("selective_attention", x, x, x, keep, fill, Data((70,), fill=exactly(spoilt)), scale=0.25)
    for dtype in FLOATS:
        x, by_key = Data((2, 2, 70, 16), dtype), (2, 1, 1, 70)
        yield single("selective_attention", x, x, x, Data(by_key, "bool"), Data(by_key, dtype), scale=0.25)
        terms = Data(by_key, "bool"), Data((), dtype), Data((70, 70), dtype)
        yield single("selective_attention", x, x, x, *terms, label="capped", scale=0.5, cap=1.5)


def _quantizations() -> Iterator[Case]:
    per_channel = Quantization(np.linspace(0.01, 0.05, 5), [-3, 0, 1, 7, 100], axis=1)
    for dtype, zero_point in [("int8", -3), ("uint8", 128), ("int16", 0), ("uint16", 40000), ("int32", 0)]:
        whole = Quantization(0.0173, zero_point)
        yield single("quantize", Data((259,)), label=f"to-{dtype}", dtype=dtype, quantization=whole)
        yield single("dequantize", Data((259,), dtype), quantization=whole)
    halves = Quantization(0.5, 3)
    ties = Data((67,), fill=exactly(np.arange(-33, 34) / 4))
    yield single("quantize", ties, label="ties", dtype="int8", quantization=halves)
    far = Data((67,), fill=sprinkled(np.nan, np.inf, -np.inf, 1e20, -1e20, 62.25, -66))
    yield single("quantize", far, label="saturated", dtype="int8", quantization=halves)
    yield single("quantize", Data((67,), "float16"), dtype="uint8", quantization=Quantization(0.01, 128))
    yield single("quantize", Data((2, 5, 9)), label="per-channel", dtype="int8", quantization=per_channel)
    yield single("dequantize", Data((2, 5, 9), "int8"), label="per-channel", quantization=per_channel)
