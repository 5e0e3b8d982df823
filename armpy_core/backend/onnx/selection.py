"""The operators that select by value."""

import math

import numpy as np

from armpy_core.backend.onnx.integers import in_signed_order
from armpy_core.backend.onnx.movement import clamped, padded
from armpy_core.backend.onnx.values import Value, apply, int64s, is_nan, reshape, where
from armpy_core.backend.onnx.writer import Rule, Writer
from armpy_core.graph import Node, is_float


def _best(x: Value, count: int, axis: int, largest: bool) -> Value:
    """The positions. Ties go to the lower one."""
    top = Value(x.dtype, "TopK", (x, int64s([count])), {"axis": axis, "largest": largest}, outputs=2)
    return top.output(1, np.int64)


def _top_k(w: Writer, node: Node) -> None:
    x = in_signed_order(w.get(node.inputs[0]))
    k, axis, largest = node.attrs["k"], node.attrs["axis"], node.attrs["largest"]
    if not is_float(x.dtype):
        w.put(node.output, _best(x, k, axis, largest))
        return
    # ONNX does not rank NaN. Moved to the end and made the worst number, it loses every tie.
    numbers_first = _best(is_nan(x).to(np.int32), node.inputs[0].shape[axis], axis, largest=False)
    numbers = where(is_nan(x), -math.inf if largest else math.inf, x)
    best = _best(apply("GatherElements", numbers, numbers_first, axis=axis), k, axis, largest)
    w.put(node.output, apply("GatherElements", numbers_first, best, axis=axis))


def _gather_along(w: Writer, node: Node) -> None:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    w.put(node.output, apply("GatherElements", w.get(x), clamped(w.get(indices), x.shape[axis]), axis=axis))


def _non_max_suppression(w: Writer, node: Node) -> None:
    boxes, scores, *thresholds = (w.get(x).to(np.float32) for x in node.inputs)
    limits = [int64s([node.attrs["most"]]), *(reshape(x, [1]) for x in thresholds)]
    centred, rows = node.attrs["centred"], node.output.shape[0]
    kept = apply("NonMaxSuppression", boxes, scores, *limits, dtype=np.int64, center_point_box=centred)
    count = padded(reshape(apply("Shape", kept, end=1), [1, 1]), [(0, 0), (0, 2)], 0)
    too_long = padded(apply("Concat", count, kept, axis=0), [(0, rows), (0, 0)], 0)
    w.put(node.output, apply("Slice", too_long, int64s([0]), int64s([rows])))


RULES: dict[str, Rule] = {
    "top_k": _top_k,
    "gather_along": _gather_along,
    "non_max_suppression": _non_max_suppression,
}
