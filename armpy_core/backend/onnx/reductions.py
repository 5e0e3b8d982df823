"""The primitives that combine elements along axes. ONNX leaves open what a NaN does among them."""

from collections.abc import Sequence

import numpy as np

from armpy_core.backend.onnx.integers import from_signed_order, in_signed_order
from armpy_core.backend.onnx.values import Value, apply, int64s, is_nan, literal, where, widened
from armpy_core.backend.onnx.writer import Rule, Writer
from armpy_core.graph import Node, Shape, Tensor, is_float
from armpy_core.ops import GraphBuilder


def reduced(op: str, x: Value, axes: Sequence[int]) -> Value:
    return apply(op, x, int64s(axes), keepdims=1) if axes else x


def _has_nan(x: Value, axes: Sequence[int]) -> Value:
    """Magnitudes cannot cancel to NaN."""
    return is_nan(reduced("ReduceSum", apply("Abs", x), axes))


def _by_halves(op: str, b: GraphBuilder, x: Tensor, axes: Shape) -> Tensor:
    """Readers sum and multiply integers in floats, or saturate them, where armpy wraps around."""
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            odd = [(0, size % 2 * (i == axis)) for i in range(x.ndim)]
            x = b.pad(x, pads=odd, value=int(op == "mul"))
            half = [each // 2 if i == axis else each for i, each in enumerate(x.shape)]
            middle = [half[axis] * (i == axis) for i in range(x.ndim)]
            x = b.apply(op, *(b.slice(x, starts=starts, shape=half) for starts in ([0] * x.ndim, middle)))
    return x


def _accumulate(w: Writer, node: Node) -> None:
    x, order = w.held(node.inputs[0])
    if not is_float(x.dtype):
        op = "add" if node.op == "reduce_sum" else "mul"
        w.spell_out(node, lambda b, x, axes: _by_halves(op, b, x, axes))
        return
    axes = [*map(order.index, node.attrs["axes"])]
    w.put(node.output, reduced(node.op.title().replace("_", ""), x, axes), order)


def _extreme(w: Writer, node: Node) -> None:
    x, order = w.held(node.inputs[0])
    axes = [*map(order.index, node.attrs["axes"])]
    result = from_signed_order(reduced(node.op.title().replace("_", ""), in_signed_order(x), axes), x.dtype)
    w.put(node.output, where(_has_nan(x, axes), np.nan, result) if is_float(x.dtype) else result, order)


def _position(w: Writer, node: Node) -> None:
    x, order = w.held(node.inputs[0])
    axis = order.index(node.attrs["axis"])
    op = "ArgMax" if node.op == "argmax" else "ArgMin"
    result = apply(op, in_signed_order(x), dtype=np.int64, axis=axis)
    if is_float(x.dtype):
        first_nan = apply("ArgMax", is_nan(x).to(np.int32), dtype=np.int64, axis=axis)
        result = where(_has_nan(x, [axis]), first_nan, result)
    w.put(node.output, result, order)


def _cumsum(w: Writer, node: Node) -> None:
    x, order = w.held(node.inputs[0])
    w.put(node.output, apply("CumSum", widened(x), literal(order.index(node.attrs["axis"]), np.int64)), order)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["reduce_sum", "reduce_mean", "reduce_prod"], _accumulate),
    **dict.fromkeys(["reduce_max", "reduce_min"], _extreme),
    **dict.fromkeys(["argmax", "argmin"], _position),
    "cumsum": _cumsum,
}
