"""Recovers the composites that exporters split into primitives."""

import math

from armpy_core.graph import Node, Tensor
from armpy_core.passes.rewriter import Rewriter, either_order, rule, scalar


def with_scalar(b: Rewriter, tensor: Tensor | None, op: str) -> tuple[Tensor | None, float]:
    """(x, c) if `tensor` is `x op c` for a number c; else (None, NaN). A division counts as a `mul`."""
    if node := b.made_by(tensor, op):
        for x, other in either_order(node.inputs):
            if (value := scalar(other)) is not None and x.shape == node.output.shape:
                return x, value
    if op == "mul" and (node := b.made_by(tensor, "div")) and node.output.dtype.kind == "f":
        x, divisor = node.inputs[0], scalar(node.inputs[1])
        if divisor and x.shape == node.output.shape:
            return x, 1 / divisor
    return None, math.nan


def _with_number(b: Rewriter, tensor: Tensor | None, op: str, number: float) -> Tensor | None:
    x, value = with_scalar(b, tensor, op)
    return x if math.isclose(value, number, rel_tol=1e-6) else None


def _mean_of(b: Rewriter, tensor: Tensor | None) -> tuple[Tensor | None, tuple[int, ...]]:
    node = b.made_by(tensor, "reduce_mean")
    return (node.inputs[0], node.attrs["axes"]) if node else (None, ())


@rule("div", "mul")
def _layer_norm(b: Rewriter, node: Node) -> Tensor | None:
    for centred, spread in either_order(node.inputs) if node.op == "mul" else [node.inputs]:
        difference = b.made_by(centred, "sub")
        root = b.made_by(spread, "sqrt" if node.op == "div" else "rsqrt")
        if not (difference and root):
            continue
        x, last_axis = difference.inputs[0], (centred.ndim - 1,)
        variance, epsilon = with_scalar(b, root.inputs[0], "add")
        squares, axes = _mean_of(b, variance)
        square = b.made_by(squares, "mul")
        is_variance = square and square.inputs == (centred, centred) and axes == last_axis
        if is_variance and _mean_of(b, difference.inputs[1]) == (x, last_axis):
            return b.layer_norm(x, epsilon=epsilon)
    return None


def _is_tanh_argument(b: Rewriter, argument: Tensor, x: Tensor) -> bool:
    total = b.made_by(_with_number(b, argument, "mul", math.sqrt(2 / math.pi)), "add")
    for linear, cubic in either_order(total.inputs) if total else ():
        cube = b.made_by(_with_number(b, cubic, "mul", 0.044715), "mul")
        for squared, once in either_order(cube.inputs) if cube and linear is x else ():
            square = b.made_by(squared, "mul")
            if once is x and square and square.inputs == (x, x):
                return True
    return False


@rule("mul")
def _gelu(b: Rewriter, node: Node) -> Tensor | None:
    for product, third in either_order(node.inputs):
        inner = b.made_by(product, "mul")
        factors = [x for x in (*inner.inputs, third) if scalar(x) != 0.5] if inner else []
        for x, step in either_order(factors) if len(factors) == 2 else ():
            curve = b.made_by(_with_number(b, step, "add", 1), "erf", "tanh")
            if not curve or x.shape != node.output.shape:
                continue
            if curve.op == "erf" and _with_number(b, curve.inputs[0], "mul", math.sqrt(0.5)) is x:
                return b.gelu(x)
            if curve.op == "tanh" and _is_tanh_argument(b, curve.inputs[0], x):
                return b.gelu(x, approximate=True)
    return None


@rule("softmax")
def _softmax_of_shifted(b: Rewriter, node: Node) -> Tensor | None:
    """A softmax subtracts the maximum itself."""
    difference = b.made_by(node.inputs[0], "sub")
    largest = b.made_by(difference.inputs[1], "reduce_max") if difference else None
    if not (difference and largest and largest.inputs[0] is difference.inputs[0]):
        return None
    return (
        b.softmax(largest.inputs[0], **node.attrs) if largest.attrs["axes"] == (node.attrs["axis"],) else None
    )


@rule("cast")
def _softmax_in_float32(b: Rewriter, node: Node) -> Tensor | None:
    """A softmax of float16 computes in float32 itself."""
    softmax = b.made_by(node.inputs[0], "softmax")
    widened = b.made_by(softmax.inputs[0], "cast") if softmax else None
    if not (softmax and widened and widened.output.dtype == "float32"):
        return None
    (x,) = widened.inputs
    return b.softmax(x, **softmax.attrs) if x.dtype == node.output.dtype == "float16" else None


RULES = (_layer_norm, _gelu, _softmax_of_shifted, _softmax_in_float32)
