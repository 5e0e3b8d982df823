"""Recovers attention, however its scores are scaled, masked and reshaped on their way to the softmax."""

import math
from typing import NamedTuple

from armpy_core.graph import Node, Shape, Tensor, same_size
from armpy_core.passes.composites import with_scalar
from armpy_core.passes.rewriter import Rewriter, either_order, rule, scalar

_MOST_STEPS = 8


class _Scores(NamedTuple):
    """`where(keep, product * scale + mask, fill)`, of `shape`. Without `keep` all are kept."""

    product: Node
    shape: Shape
    scale: float = 1
    mask: Tensor | None = None
    keep: Tensor | None = None
    fill: Tensor | None = None


def _scores(b: Rewriter, tensor: Tensor, steps: int = _MOST_STEPS) -> _Scores | None:
    if not (steps and (node := b.made_by(tensor, "matmul", "reshape", "mul", "div", "add", "sub", "where"))):
        return None
    if node.op == "matmul":
        q, keys = node.inputs
        return _Scores(node, tensor.shape) if q.shape[:-2] == keys.shape[:-2] else None
    if node.op == "reshape":
        scores = same_size(node.inputs[0].shape[-2:], tensor.shape[-2:]) and _scores(
            b, node.inputs[0], steps - 1
        )
        return _reshaped(b, scores, tensor.shape) if scores else None
    if node.op in ("mul", "div"):
        x, factor = with_scalar(b, tensor, "mul")
        scores = _scores(b, x, steps - 1) if x and factor and math.isfinite(factor) else None
        if not scores:
            return None
        mask, fill = (each and b.mul(each, factor) for each in (scores.mask, scores.fill))
        return scores._replace(scale=scores.scale * factor, mask=mask, fill=fill)
    for x, other in [node.inputs] if node.op == "sub" else either_order(node.inputs[-2:]):
        if x.shape == tensor.shape and (scores := _scores(b, x, steps - 1)):
            if node.op != "where":
                return _added(b, scores, b.neg(other) if node.op == "sub" else other)
            keep = node.inputs[0] if x is node.inputs[1] else b.logical_not(node.inputs[0])
            if scores.keep and scores.fill:
                keep, other = b.bit_and(scores.keep, keep), b.where(keep, scores.fill, other)
            return scores._replace(keep=keep, fill=other)
    return None


def _added(b: Rewriter, scores: _Scores, term: Tensor) -> _Scores:
    mask = b.add(scores.mask, term) if scores.mask else term
    return scores._replace(mask=mask, fill=scores.fill and b.add(scores.fill, term))


def _reshaped(b: Rewriter, scores: _Scores, shape: Shape) -> _Scores:
    """Only the leading axes differ."""

    def moved(x: Tensor) -> Tensor:
        while x.ndim > 2 and same_size(x.shape[0], 1):
            x = b.reshape(x, shape=x.shape[1:])
        if same_size(scores.shape[-x.ndim :], shape[-x.ndim :]) or x.ndim <= 2:
            return x
        x = b.broadcast(x, shape=(*scores.shape[:-2], *x.shape[-2:]))
        return b.reshape(x, shape=(*shape[:-2], *x.shape[-2:]))

    mask, keep, fill = (each and moved(each) for each in (scores.mask, scores.keep, scores.fill))
    return scores._replace(shape=shape, mask=mask, keep=keep, fill=fill)


def _softmax_before(b: Rewriter, weights: Tensor) -> Node | None:
    if (node := b.made_by(weights, "reshape")) and same_size(node.inputs[0].shape[-2:], weights.shape[-2:]):
        weights = node.inputs[0]
    softmax = b.made_by(weights, "softmax")
    return softmax if softmax and softmax.attrs["axis"] == weights.ndim - 1 else None


def _with_nan_as_zero(b: Rewriter, tensor: Tensor) -> Tensor | None:
    """x, if `tensor` is `where(x != x, 0, x)`."""
    where = b.made_by(tensor, "where")
    differs = b.made_by(where.inputs[0], "logical_not") if where and scalar(where.inputs[1]) == 0 else None
    equal = b.made_by(differs.inputs[0], "equal") if differs else None
    if where and equal and equal.inputs == (x := where.inputs[2], x) and x.shape == tensor.shape:
        return x
    return None


def _without_scale(b: Rewriter, tensor: Tensor) -> tuple[Tensor, float]:
    """Exporters may scale queries and keys instead of scores."""
    moved = b.made_by(tensor, "transpose")
    x, scale = with_scalar(b, moved.inputs[0] if moved else tensor, "mul")
    if x is None or not math.isfinite(scale):
        return tensor, 1
    return b.transpose(x, **moved.attrs) if moved else x, scale


@rule("matmul")
def _attention(b: Rewriter, node: Node) -> Tensor | None:
    weights, v = node.inputs
    guarded = _with_nan_as_zero(b, weights)
    softmax = _softmax_before(b, guarded or weights)
    if not (softmax and (scores := _scores(b, softmax.inputs[0]))):
        return None
    q, keys = scores.product.inputs
    if weights.shape[:-2] != v.shape[:-2]:
        return None
    if not same_size(scores.shape, weights.shape):
        scores = _reshaped(b, scores, weights.shape)
    masks = [x for x in (scores.keep, scores.fill, scores.mask) if x]
    # The builder would take an attention of constants apart again, and this rule join it, without end.
    if all(x.is_constant for x in (q, keys, v, *masks)):
        return None
    q, q_scale = _without_scale(b, q)
    k, k_scale = _without_scale(b, b.transpose(keys, perm=[*range(keys.ndim - 2), -1, -2]))
    q, k = (b.reshape(x, shape=(*v.shape[:-2], *x.shape[-2:])) for x in (q, k))
    op, scale = "selective_attention" if scores.keep else "attention", scores.scale * q_scale * k_scale
    return b.apply(op, q, k, v, *masks, scale=scale, nan_as_zero=bool(guarded))


RULES = (_attention,)
