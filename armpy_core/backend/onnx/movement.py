"""The primitives that move elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armpy_core.backend.onnx.values import (
    Value,
    apply,
    in_a_common_type,
    int64s,
    is_nan,
    literal,
    reshape,
    where,
)
from armpy_core.backend.onnx.writer import Rule, Writer, moves_nothing
from armpy_core.graph import Node, is_float

_BEFORE_THE_FIRST = np.iinfo(np.int64).min


def _reshape(w: Writer, node: Node) -> None:
    (x,), y = node.inputs, node.output
    value, order = w.held(x)
    w.put(y, reshape(value if moves_nothing(x.shape, order, (*sorted(order),)) else w.get(x), y.shape))


def _transpose(w: Writer, node: Node) -> None:
    value, order = w.held(node.inputs[0])
    w.put(node.output, value, tuple(map(node.attrs["perm"].index, order)))


def _broadcast(w: Writer, node: Node) -> None:
    (x,), order = w.alike(node.inputs, node.output.ndim)
    w.put(node.output, apply("Expand", x, int64s(node.output.shape[axis] for axis in order)), order)


def _slice(w: Writer, node: Node) -> None:
    x, order = w.held(node.inputs[0])
    cuts = []
    for place, axis in enumerate(order):
        start, step, count = (node.attrs[name][axis] for name in ("starts", "steps", "shape"))
        end = start + (count - 1) * step + (1 if step > 0 else -1)
        if (start, step, count) != (0, 1, node.inputs[0].shape[axis]):
            cuts.append((start, _BEFORE_THE_FIRST if end < 0 else end, place, step))
    w.put(node.output, apply("Slice", x, *map(int64s, zip(*cuts, strict=True))) if cuts else x, order)


def padded(x: Value, pads: Sequence[Sequence[int]], value: Any) -> Value:
    amounts = int64s(pad[side] for side in (0, 1) for pad in pads)
    return in_a_common_type(lambda x, fill: apply("Pad", x, amounts, fill), x, literal(value, x.dtype))


def _pad(w: Writer, node: Node) -> None:
    x, order = w.held(node.inputs[0])
    w.put(node.output, padded(x, [node.attrs["pads"][axis] for axis in order], node.attrs["value"]), order)


def _concat(w: Writer, node: Node) -> None:
    parts, order = w.alike(node.inputs, node.output.ndim)
    w.put(node.output, apply("Concat", *parts, axis=order.index(node.attrs["axis"])), order)


def clamped(indices: Value, size: int) -> Value:
    """Negative ones stay, since ONNX also counts them from the end."""
    if indices.array is not None:
        return literal(np.clip(indices.array, -size, size - 1))
    return apply("Clip", indices, -size, size - 1)


def _gather(w: Writer, node: Node) -> None:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    value, order = w.held(x) if indices.ndim == 1 else (w.get(x), None)
    positions = clamped(w.get(indices), x.shape[axis])
    w.put(node.output, apply("Gather", value, positions, axis=order.index(axis) if order else axis), order)


def _scatter(w: Writer, node: Node) -> None:
    (x, rows, updates), combine = map(w.get, node.inputs), node.attrs["combine"]
    shape, count = node.inputs[2].shape, node.output.shape[0]
    rows = clamped(rows, count)
    places = apply("Expand", reshape(rows, [-1] + [1] * (len(shape) - 1)), int64s(shape))

    def scattered(x: Value, updates: Value, reduction: str) -> Value:
        return apply("ScatterElements", x, places, updates, axis=0, reduction=reduction)

    if combine == "replace":
        # ONNX does not say which of several writes to one row stays, so all of them write the last.
        zeros = apply("Expand", literal(0, np.int32), int64s([count]))
        last = apply("ScatterElements", zeros, rows, literal(np.arange(shape[0]), np.int32), reduction="max")
        w.put(node.output, scattered(x, apply("Gather", updates, apply("Gather", last, rows)), "none"))
        return
    if x.dtype == np.float16:
        x, updates = x.to(np.float32), updates.to(np.float32)
    result = scattered(x, updates, combine[:3])
    if is_float(x.dtype) and combine in ("minimum", "maximum"):
        met_nan = scattered(is_nan(x).to(np.int32), is_nan(updates).to(np.int32), "max")
        result = where(met_nan > 0, np.nan, result)
    w.put(node.output, result)


RULES: dict[str, Rule] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": _broadcast,
    "slice": _slice,
    "pad": _pad,
    "concat": _concat,
    "gather": _gather,
    "scatter": _scatter,
}
