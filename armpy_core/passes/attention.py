"""Recovers attention, however its scores are scaled, masked and reshaped on their way to the softmax."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from armpy_core.graph import Node, Shape, Tensor, same_size
from armpy_core.passes.composites import with_scalar
from armpy_core.passes.rewriter import Rewriter, either_order, rule, scalar

_MOST_STEPS = 12
_STEPS = ("matmul", "reshape", "cast", "mul", "div", "add", "sub", "where", "maximum", "tanh")


class _Scores(NamedTuple):
    """`where(keep, product * gain * scale + mask, fill)`. Without `keep` all are kept.

    The terms broadcast to `shape`, which differs from that of the product only in its leading axes.
    `gain` is a constant that is the same for all keys, so that the queries can take it.
    With a `cap`, the term before the mask is `cap * tanh(product * gain * scale)`.
    """

    product: Node
    shape: Shape
    scale: float = 1
    gain: Tensor | None = None
    cap: float = 0
    mask: Tensor | None = None
    keep: Tensor | None = None
    fill: Tensor | None = None

    def with_values(self, change: Callable[[Tensor], Tensor]) -> "_Scores":
        return self._replace(mask=self.mask and change(self.mask), fill=self.fill and change(self.fill))


def _scores(b: Rewriter, tensor: Tensor, steps: int = _MOST_STEPS) -> _Scores | None:
    if not (steps and (node := b.made_by(tensor, *_STEPS))):
        return None
    if node.op == "matmul":
        return _Scores(node, tensor.shape)
    if node.op == "reshape":
        scores = _scores(b, node.inputs[0], steps - 1)
        return _reshaped(b, scores, tensor.shape) if scores and _keeps_matrices(node) else None
    if node.op == "cast":
        scores = _scores(b, node.inputs[0], steps - 1) if _casts(node, "float16", "float32") else None
        return scores and scores.with_values(lambda x: b.cast(x, dtype=tensor.dtype))
    if node.op == "tanh":
        scores = _scores(b, node.inputs[0], steps - 1)
        return scores._replace(cap=1) if scores and not (scores.cap or scores.mask or scores.keep) else None
    for x, other in [node.inputs] if node.op in ("sub", "div") else either_order(node.inputs[-2:]):
        if x.shape == tensor.shape and (scores := _scores(b, x, steps - 1)):
            return _after(b, node, x, scores, _moved(b, other, tensor.shape, scores.shape))
    return None


def _after(b: Rewriter, node: Node, x: Tensor, scores: _Scores, other: Tensor) -> _Scores | None:
    """What an elementwise node makes of the scores `x` and its other operand."""
    if node.op == "where":
        condition = _moved(b, node.inputs[0], x.shape, scores.shape)
        return _selected(b, scores, condition if x is node.inputs[1] else b.logical_not(condition), other)
    if node.op in ("add", "sub"):
        term = b.neg(other) if node.op == "sub" else other
        scores = scores.with_values(lambda each: b.add(each, term))
        return scores._replace(mask=scores.mask or term)
    if node.op == "maximum":
        # This only keeps a sum of masks finite: beside the lowest number a score vanishes, except in float16.
        is_floor = other.dtype != np.float16 and scalar(other) == np.finfo(other.dtype).min
        return scores.with_values(lambda each: b.maximum(each, other)) if is_floor else None
    if other.is_constant and other.shape[-1:] in ((), (1,)):
        return _scaled(b, scores, node.op, other)
    if node.op == "mul" and _is_ones_and_zeros(b, other):
        # Unlike the product, this drops an infinite or NaN score that is masked out.
        return _selected(b, scores, b.equal(other, 1), b.constant(0, other.dtype))
    return None


def _is_ones_and_zeros(b: Rewriter, x: Tensor) -> bool:
    while node := b.made_by(x, "reshape", "slice", "broadcast", "cast"):
        x = node.inputs[0]
    return x.dtype == np.bool_ or (x.is_constant and bool(np.isin(x.value, (0, 1)).all()))


def _selected(b: Rewriter, scores: _Scores, keep: Tensor, fill: Tensor) -> _Scores:
    if scores.keep and scores.fill:
        keep, fill = b.bit_and(scores.keep, keep), b.where(keep, scores.fill, fill)
    return scores._replace(keep=keep, fill=fill)


def _scaled(b: Rewriter, scores: _Scores, op: str, constant: Tensor) -> _Scores | None:
    """By a number, or by one for each head or query."""
    with np.errstate(all="ignore"):
        factors = constant.value.astype(np.float64) ** (-1 if op == "div" else 1)
    if not np.isfinite(factors).all():
        return None
    scores = scores.with_values(lambda x: b.apply(op, x, constant))
    if scores.cap:
        cap = scores.cap * factors.item() if factors.size == 1 else 0
        return scores._replace(cap=cap) if cap else None
    if factors.size == 1:
        return scores._replace(scale=scores.scale * factors.item())
    # The scale takes the magnitude, so that float16 queries cannot overflow.
    magnitude = math.ldexp(1, math.frexp(np.abs(factors).max())[1])
    gain = b.constant(factors / magnitude, scores.product.output.dtype)
    gain = b.mul(scores.gain, gain) if scores.gain else gain
    return scores._replace(scale=scores.scale * magnitude, gain=gain)


def _keeps_matrices(reshape: Node) -> bool:
    """This may leave a guard, so it is asked last."""
    return reshape.inputs[0].shape[-2:] == reshape.output.shape[-2:]


def _casts(cast: Node, source: str, target: str) -> bool:
    return cast.inputs[0].dtype == source and cast.output.dtype == target


def _moved(b: Rewriter, x: Tensor, old: Shape, new: Shape) -> Tensor:
    """A term of scores of the shape `old`, for the same scores with other leading axes."""
    if same_size(old, new):
        return x
    while x.ndim > 2 and same_size(x.shape[0], 1):
        x = b.reshape(x, shape=x.shape[1:])
    if x.ndim <= 2 or same_size(old[-x.ndim :], new[-x.ndim :]):
        return x
    x = b.broadcast(x, shape=(*old[:-2], *x.shape[-2:]))
    return b.reshape(x, shape=(*new[:-2], *x.shape[-2:]))


def _reshaped(b: Rewriter, scores: _Scores, shape: Shape) -> _Scores:
    """They keep their axes if a constant, such as the mask of shifted windows, would be stored repeatedly."""
    terms = scores.gain, scores.mask, scores.keep, scores.fill
    gain, mask, keep, fill = moved = [x and _moved(b, x, scores.shape, shape) for x in terms]
    pairs = zip(terms, moved, strict=True)
    if len(shape) < len(scores.shape) and any(
        x and y and x.is_constant and not same_size(x.size, y.size) for x, y in pairs
    ):
        return scores
    return scores._replace(shape=shape, gain=gain, mask=mask, keep=keep, fill=fill)


def _softmax_before(b: Rewriter, weights: Tensor) -> tuple[Node | None, bool]:
    """The softmax along the last axis that makes these weights, and whether its NaNs become zeros."""
    nan_as_zero = False
    reshapes: list[Node] = []
    while node := b.made_by(weights, "softmax", "reshape", "cast", "where"):
        if node.op == "softmax":
            fits = node.attrs["axis"] == weights.ndim - 1 and all(map(_keeps_matrices, reshapes))
            return (node if fits else None), nan_as_zero
        if node.op == "where" and _turns_nan_to_zero(b, node):
            weights, nan_as_zero = node.inputs[2], True
        elif node.op == "reshape":
            weights, reshapes = node.inputs[0], [*reshapes, node]
        elif node.op == "cast" and _casts(node, "float32", "float16"):
            weights = node.inputs[0]
        else:
            break
    return None, False


def _turns_nan_to_zero(b: Rewriter, where: Node) -> bool:
    """Whether it is `where(x != x, 0, x)`."""
    condition, zero, x = where.inputs
    differs = b.made_by(condition, "logical_not") if scalar(zero) == 0 else None
    equal = b.made_by(differs.inputs[0], "equal") if differs else None
    return bool(equal and equal.inputs == (x, x) and x.shape == where.output.shape)


def _without_scale(b: Rewriter, tensor: Tensor) -> tuple[Tensor, float]:
    """Exporters may scale queries and keys instead of scores, and before they part them into heads."""
    moved = b.made_by(tensor, "transpose", "reshape")
    if moved and (moved.op == "transpose" or b.is_private(moved.inputs[0])):
        x, scale = _without_scale(b, moved.inputs[0])
        return (tensor, 1) if x is moved.inputs[0] else (b.apply(moved.op, x, **moved.attrs), scale)
    unscaled, scale = with_scalar(b, tensor, "mul")
    if unscaled is None or not math.isfinite(scale):
        return tensor, 1
    x, earlier = _without_scale(b, unscaled)
    return x, earlier * scale


def _swap(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _weighted(b: Rewriter, weights: Tensor, v: Tensor) -> Tensor | None:
    """`weights @ v` as an attention."""
    softmax, nan_as_zero = _softmax_before(b, weights)
    if not (softmax and (scores := _scores(b, softmax.inputs[0]))):
        return None
    scores = _reshaped(b, scores, weights.shape)
    q, keys = scores.product.inputs
    product_axes, weight_axes, dtype = (
        scores.product.output.shape[:-2],
        weights.shape[:-2],
        softmax.output.dtype,
    )
    if not (_serves(keys, product_axes) and _serves(v, weight_axes)):
        return None
    if scores.cap:
        # A step of decoding has no scores to speak of, and would leave most of a kernel's lanes idle.
        if same_size(q.shape[-2], 1):
            return None
        if not scores.keep:
            scores = scores._replace(keep=b.constant(True), fill=b.constant(0, dtype))
    masks = [x for x in (scores.keep, scores.fill, scores.mask) if x]
    # The builder would take an attention of constants apart again, and this rule join it, without end.
    if all(x.is_constant for x in (q, keys, v, *masks)):
        return None

    def for_each_head(x: Tensor, axes: Shape) -> Tensor:
        x = b.broadcast(b.cast(x, dtype=dtype), shape=(*axes, *x.shape[-2:]))
        return b.reshape(x, shape=(*scores.shape[:-2], *x.shape[-2:]))

    q, q_scale = _without_scale(b, q)
    k, k_scale = _without_scale(b, b.transpose(keys, perm=_swap(keys.ndim)))
    q, k = for_each_head(q, product_axes), for_each_head(k, product_axes)
    q = b.mul(q, b.cast(scores.gain, dtype=dtype)) if scores.gain else q
    op, scale = "selective_attention" if scores.keep else "attention", scores.scale * q_scale * k_scale
    attrs = {"scale": scale * scores.cap, "cap": scores.cap} if scores.cap else {"scale": scale}
    y = b.apply(op, q, k, for_each_head(v, weight_axes), *masks, **attrs, nan_as_zero=nan_as_zero)
    return b.cast(b.reshape(y, shape=(*weight_axes, *y.shape[-2:])), dtype=v.dtype)


def _serves(x: Tensor, axes: Shape) -> bool:
    """Heads may share keys and values. A shared constant is a dense layer's, and would be stored for each."""
    own = x.shape[:-2]
    if len(own) > len(axes) or x.is_constant:
        return own == axes
    return all(size == wanted or size == 1 for size, wanted in zip(own[::-1], axes[::-1], strict=False))


@rule("matmul")
def _attention(b: Rewriter, node: Node) -> Tensor | None:
    return _weighted(b, *node.inputs)


@rule("matmul")
def _attention_with_channels_first(b: Rewriter, node: Node) -> Tensor | None:
    """Between convolutions it is written `v @ weights.mT`."""
    v, moved = node.inputs[0], b.made_by(node.inputs[1], "transpose")
    if not (moved and moved.attrs["perm"] == _swap(moved.output.ndim)):
        return None
    y = _weighted(b, moved.inputs[0], b.transpose(v, perm=_swap(v.ndim)))
    return y and b.transpose(y, perm=_swap(y.ndim))


@rule("transpose")
def transpose_before_merging(b: Rewriter, node: Node) -> Tensor | None:
    """Backends fuse an attention with the transpose right after it, so a reshape must not part them."""
    merge = b.made_by(node.inputs[0], "reshape")
    if not (merge and b.made_by(y := merge.inputs[0], "attention", "selective_attention")):
        return None
    extra, (first, *rest) = y.ndim - node.output.ndim, node.attrs["perm"]
    if extra <= 0 or first != 0 or not same_size(y.shape[extra + 1 :], merge.output.shape[1:]):
        return None
    moved = b.transpose(y, perm=[*range(extra + 1), *(axis + extra for axis in rest)])
    return b.reshape(moved, shape=node.output.shape)


RULES = (_attention, _attention_with_channels_first)
