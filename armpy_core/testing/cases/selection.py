"""Selection by value: top_k, the gather of its values, and the suppression of boxes."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from armpy_core.testing.cases.draft import FLOATS, Case, Data, between, exactly, single, sprinkled

_EDGES = sprinkled(np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, share=0.5)


def cases() -> Iterator[Case]:
    yield from _top_ks()
    for dtype in ("float32", "float16", "int8", "uint64", "bool"):
        yield single("gather_along", Data((5, 37), dtype), Data((5, 9), "int64", between(0, 36)), axis=1)
    for shape, axis in [((3, 11, 5), 1), ((2000, 7, 5), 0)]:
        indices = Data(shape, "int32", between(-9, 9))
        yield single("gather_along", Data((3, 7, 5)), indices, label=f"outside-axis{axis}", axis=axis)
    yield from _suppressions()


def _top_ks() -> Iterator[Case]:
    for label, largest in (("largest", True), ("smallest", False)):
        for dtype in (*FLOATS, "int8", "uint8", "int32", "uint32", "int64", "uint64"):
            yield single("top_k", Data((9, 37), dtype), label=label, k=5, largest=largest)
        for dtype in FLOATS:
            yield single("top_k", Data((3, 41), dtype, _EDGES), label=f"{label}-edges", k=39, largest=largest)
    for shape, axis, k in [
        ((4, 1), 1, 1),
        ((700, 8), 1, 2),
        ((3, 150, 5), 1, 17),
        ((2, 129), 1, 129),
        ((2, 5003), 1, 1),
        ((2, 5003), 1, 3001),
        ((1, 40001), 1, 300),
    ]:
        yield single("top_k", Data(shape), label=f"k{k}", k=k, axis=axis)
    yield single("top_k", Data((3, 2500), "int32", between(0, 9)), label="ties", k=400)
    yield single("top_k", Data((1, 2000), fill=exactly(np.arange(2000))), label="rising", k=33)


def _suppressions() -> Iterator[Case]:
    # Whole coordinates make every area exact, and no ratio of two lies near the threshold.
    def whole(random: np.random.Generator, shape: tuple[int, ...], dtype: object) -> ArrayLike:
        return random.integers(1, 12, shape)

    boxes, scores = Data((2, 60, 4), fill=whole), Data((2, 3, 60))
    overlap, least = Data((), fill=exactly(0.3137)), Data((), fill=exactly(0.5))
    yield single("non_max_suppression", boxes, scores, overlap, most=7)
    yield single("non_max_suppression", boxes, scores, overlap, least, most=60)
    yield single("non_max_suppression", boxes, scores, overlap, least, label="centred", most=9, centred=True)
    yield single("non_max_suppression", boxes, Data((2, 1, 60), fill=whole), overlap, label="ties", most=30)
