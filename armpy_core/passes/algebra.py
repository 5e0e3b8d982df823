"""Drops nodes that change nothing, and replaces slow ones with cheaper equals."""

import numpy as np

from armpy_core.graph import Node, Tensor, is_symbolic, same_size
from armpy_core.graph.types import same_type
from armpy_core.passes.rewriter import Rewriter, either_order, rule, scalar


@rule("reshape")
def _merge_reshapes(b: Rewriter, node: Node) -> Tensor | None:
    inner = b.made_by(node.inputs[0], "reshape")
    return b.reshape(inner.inputs[0], **node.attrs) if inner else None


@rule("slice", "broadcast", "concat", "reduce_sum", "reduce_mean", "reduce_prod", "reduce_max", "reduce_min")
def _keeps_every_element(b: Rewriter, node: Node) -> Tensor | None:
    x, y = node.inputs[0], node.output
    in_order = all(step == 1 for step in node.attrs.get("steps", ()))
    return b.reshape(x, shape=y.shape) if same_size(x.size, y.size) and in_order else None


@rule("gather")
def _gathers_all_in_order(b: Rewriter, node: Node) -> Tensor | None:
    x, indices = node.inputs
    if not (indices.is_constant and same_size(x.size, node.output.size)):
        return None
    in_order = np.array_equal(indices.value.ravel(), np.arange(indices.size))
    return b.reshape(x, shape=node.output.shape) if in_order else None


@rule("concat")
def _joins_pieces_of_a_concat(b: Rewriter, node: Node) -> Tensor | None:
    """Each trip of an unrolled loop replaces one row of its results, by slicing around it and joining."""
    axis = node.attrs["axis"]
    pieces = [_pieces(b, x, axis) for x in node.inputs]
    if not any(pieces):
        return None
    parts = [part for x, own in zip(node.inputs, pieces, strict=True) for part in own or [x]]
    return b.apply("concat", *parts, axis=axis)


def _pieces(b: Rewriter, x: Tensor, axis: int) -> list[Tensor]:
    """For a run of rows from a concatenation along `axis`, its share of each part. Otherwise none."""
    cut = b.made_by(x, "slice")
    joined = b.made_by(cut.inputs[0], "concat") if cut else None
    if not (cut and joined and joined.attrs["axis"] == axis and set(cut.attrs["steps"]) == {1}):
        return []
    if is_symbolic((cut.attrs["starts"], x.shape[axis], *(part.shape[axis] for part in joined.inputs))):
        return []
    pieces, starts, shape = [], list(cut.attrs["starts"]), list(x.shape)
    first = starts[axis]
    for part in joined.inputs:
        starts[axis] = max(first, 0)
        shape[axis] = min(first + x.shape[axis], part.shape[axis]) - starts[axis]
        if shape[axis] > 0:
            pieces.append(
                part if same_size(tuple(shape), part.shape) else b.slice(part, starts=starts, shape=shape)
            )
        first -= part.shape[axis]
    return pieces


@rule("pow")
def _small_power(b: Rewriter, node: Node) -> Tensor | None:
    x, exponent = node.inputs[0], scalar(node.inputs[1])
    if not same_size(x.shape, node.output.shape) or exponent not in (2, 3):
        return None
    square = b.mul(x, x)
    return square if exponent == 2 else b.mul(square, x)


@rule("mul")
def _times_one(b: Rewriter, node: Node) -> Tensor | None:
    for x, factor in either_order(node.inputs):
        if scalar(factor) == 1 and same_type(x.info, node.output.info):
            return x
    return None


RULES = (
    _merge_reshapes,
    _keeps_every_element,
    _gathers_all_in_order,
    _joins_pieces_of_a_concat,
    _small_power,
    _times_one,
)
