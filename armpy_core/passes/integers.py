"""Shortens the way between two quantized operators: one stores its result, and the next centres it."""

import operator
from collections.abc import Callable

import numpy as np

from armpy_core.graph import Node, Tensor
from armpy_core.ops.quantized.layers import fits_a_layer
from armpy_core.passes.rewriter import Rewriter, rule

_MOVES = ("reshape", "transpose", "slice", "broadcast", "gather", "pad")
_LOOK_BACK = 4  # Nodes: enough for a clamp and a zero point.


@rule("cast")
def _skip_lossless_cast(b: Rewriter, node: Node) -> Tensor | None:
    inner = b.made_by(node.inputs[0], "cast")
    # A narrow tensor that others read too is the one to keep in memory.
    if not inner or not b.is_private(inner.output) or not _are_integers(inner.inputs[0], inner.output):
        return None
    fits = _holds(inner.output, *_bounds(b, inner.inputs[0], _LOOK_BACK))
    return b.cast(inner.inputs[0], **node.attrs) if fits else None


@rule("sub")
def _cancel_zero_point(b: Rewriter, node: Node) -> Tensor | None:
    """Narrowing wraps around just as adding does, so the two commute."""
    cast, zero = b.made_by(node.inputs[0], "cast"), node.inputs[1]
    added = b.made_by(cast.inputs[0], "add") if cast else None
    if not (cast and added and _are_integers(added.output, node.output) and b.is_private(cast.output)):
        return None
    x, term = added.inputs
    is_narrowing = node.output.dtype.itemsize <= x.dtype.itemsize
    is_same = zero.is_constant and term.is_constant and zero.size == term.size == 1
    if is_narrowing and is_same and x.shape == node.output.shape and zero.value.item() == term.value.item():
        return b.cast(x, dtype=node.output.dtype, quantization=node.output.info.quantization)
    return None


@rule("quantize")
def move_stored_values(b: Rewriter, node: Node) -> Tensor | None:
    """Values that only move between a dequantization and its inverse can move as they are stored."""
    moves, x = [], node.inputs[0]
    while (move := b.made_by(x, *_MOVES)) and b.is_private(x) and move.attrs.get("value", 0) == 0:
        moves.append(move)
        x = move.inputs[0]
    source, quantization = b.made_by(x, "dequantize"), node.attrs["quantization"]
    if not (source and source.attrs["quantization"] == quantization):
        return None
    y = source.inputs[0]
    if y.dtype != node.output.dtype or not fits_a_layer(y.dtype, quantization):
        return None
    # Beyond these a real value would overflow float32, or a device might flush it to zero.
    if not 2**-120 < quantization.scale[0] < 2**120:
        return None
    for move in reversed(moves):
        zero = {"value": quantization.zero_point[0]} if move.op == "pad" else {}
        y = b.apply(move.op, y, *move.inputs[1:], **{**move.attrs, **zero})
    return y


def _bounds(b: Rewriter, x: Tensor, depth: int) -> tuple[int, int]:
    """No element of an integer tensor lies outside these."""
    if x.is_constant and x.size:
        return int(x.value.min()), int(x.value.max())
    if depth and (node := b.made_by(x, *_MONOTONIC)):
        first, second = (_bounds(b, operand, depth - 1) for operand in node.inputs)
        low, high = map(_MONOTONIC[node.op], first, second)
        if _holds(x, low, high):
            return low, high
    return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max


def _holds(x: Tensor, low: int, high: int) -> bool:
    return np.iinfo(x.dtype).min <= low and high <= np.iinfo(x.dtype).max


def _are_integers(*tensors: Tensor) -> bool:
    return all(x.dtype.kind in "iu" for x in tensors)


_MONOTONIC: dict[str, Callable[[int, int], int]] = {"minimum": min, "maximum": max, "add": operator.add}

RULES = (_skip_lossless_cast, _cancel_zero_point)
