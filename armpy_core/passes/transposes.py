"""Moves transposes towards the outputs, until they meet and cancel.

Readers put a transpose on each side of every NCHW convolution. After this, those inside a network are gone.
"""

import math
from collections.abc import Sequence
from typing import Any

from armpy_core.graph import Node, Quantization, Shape, Tensor, same_size, typical_size
from armpy_core.ops import OPS
from armpy_core.passes.rewriter import Rewriter, rule

_TO_CHANNELS_FIRST = (0, 3, 1, 2)
_ELEMENTWISE = [name for name, op in OPS.items() if op.elementwise]
_REDUCTIONS = [name for name in OPS if name.startswith("reduce_")] + [
    "argmax",
    "argmin",
    "cumsum",
    "quantized_mean",
]
_CONCATENATIONS = ["concat", "quantized_concat"]
_ALONG_AXES = ["pad", "slice", "broadcast", "gather", "batch_norm", "quantize", "dequantize"]


def _inverse(perm: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _moves_data(shape: Shape, perm: Sequence[int]) -> bool:
    order = [axis for axis in perm if shape[axis] != 1]
    return order != sorted(order)


@rule("transpose")
def _compose(b: Rewriter, node: Node) -> Tensor | None:
    (x,), perm = node.inputs, node.attrs["perm"]
    if perm == tuple(range(x.ndim)):
        return x
    inner = b.made_by(x, "transpose")
    return b.transpose(inner.inputs[0], perm=[inner.attrs["perm"][axis] for axis in perm]) if inner else None


@rule("transpose")
def as_reshape(b: Rewriter, node: Node) -> Tensor | None:
    (x,) = node.inputs
    return None if _moves_data(x.shape, node.attrs["perm"]) else b.reshape(x, shape=node.output.shape)


def _costs_nothing(b: Rewriter, x: Tensor, undo: Shape) -> bool:
    """Whether transposing `x` by `undo` folds, cancels or is only a reshape."""
    if x.is_constant:
        return True
    if x.ndim == len(undo) and (inner := b.made_by(x, "transpose")):
        return not _moves_data(inner.inputs[0].shape, [inner.attrs["perm"][axis] for axis in undo])
    return not _moves_data((1,) * (len(undo) - x.ndim) + x.shape, undo)


def _undone(b: Rewriter, x: Tensor, undo: Shape) -> Tensor:
    """A transpose that moves no data becomes a reshape here, or it would be sunk in turn, without end."""
    x = x if x.ndim == len(undo) else b.reshape(x, shape=(1,) * (len(undo) - x.ndim) + x.shape)
    y = b.transpose(x, perm=undo)
    node = b.made_by(y, "transpose")
    return (node and as_reshape.apply(b, node)) or y


def _moved_attributes(attrs: dict[str, Any], perm: Shape) -> dict[str, Any]:
    if "axis" in attrs:
        attrs["axis"] = perm[attrs["axis"]]
    if "axes" in attrs:
        attrs["axes"] = [perm[axis] for axis in attrs["axes"]]
    for name in attrs.keys() & {"starts", "steps", "shape", "pads"}:
        attrs[name] = [attrs[name][axis] for axis in _inverse(perm)]
    if (quantization := attrs.get("quantization")) and quantization.axis is not None:
        attrs["quantization"] = Quantization(
            quantization.scale, quantization.zero_point, perm[quantization.axis]
        )
    return attrs


@rule(*_ELEMENTWISE, *_CONCATENATIONS)
def _sink_through_operands(b: Rewriter, node: Node) -> Tensor | None:
    rank = node.output.ndim
    transposes = [t for x in node.inputs if x.ndim == rank and (t := b.made_by(x, "transpose"))]
    if not transposes:
        return None
    leader = max(
        transposes,
        key=lambda t: (_moves_data(t.inputs[0].shape, t.attrs["perm"]), typical_size(t.output.size)),
    )
    perm = leader.attrs["perm"]
    undo = _inverse(perm)
    if not all(_costs_nothing(b, x, undo) for x in node.inputs):
        # Transposing another operand instead pays only if a convolution is likely to follow.
        is_image = perm == _TO_CHANNELS_FIRST and _moves_data(leader.inputs[0].shape, perm)
        if not is_image or (
            node.op not in _CONCATENATIONS and not same_size(leader.output.size, node.output.size)
        ):
            return None
    operands = [_undone(b, x, undo) if x.ndim else x for x in node.inputs]
    return b.transpose(b.apply(node.op, *operands, **_moved_attributes(dict(node.attrs), perm)), perm=perm)


@rule(*_REDUCTIONS, *_ALONG_AXES)
def _sink_through_first_input(b: Rewriter, node: Node) -> Tensor | None:
    inner = b.made_by(node.inputs[0], "transpose")
    if not inner or node.output.ndim != inner.output.ndim:
        return None
    perm = inner.attrs["perm"]
    attrs = _moved_attributes(dict(node.attrs), perm)
    return b.transpose(b.apply(node.op, inner.inputs[0], *node.inputs[1:], **attrs), perm=perm)


@rule("softmax", "quantized_softmax")
def _sink_through_softmax(b: Rewriter, node: Node) -> Tensor | None:
    """Backends are quickest on the last axis, so a softmax that has it keeps it."""
    inner, axis = b.made_by(node.inputs[0], "transpose"), node.attrs["axis"]
    if inner and axis == node.output.ndim - 1 != inner.attrs["perm"][axis]:
        return None
    return _sink_through_first_input.apply(b, node)


def _matching_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The runs of axes that a reshape turns into each other, leaving out axes of size 1."""
    sources, targets = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    groups = []
    while sources and targets:
        group = [sources.pop(0)], [targets.pop(0)]
        while sources or targets:
            have, want = math.prod(old[a] for a in group[0]), math.prod(new[a] for a in group[1])
            if same_size(have, want) and sources and targets:
                break
            is_short = not targets or (sources and typical_size(have) < typical_size(want))
            side, rest = (group[0], sources) if is_short else (group[1], targets)
            side.append(rest.pop(0))
        groups.append(group)
    return groups


@rule("reshape")
def _sink_through_reshape(b: Rewriter, node: Node) -> Tensor | None:
    inner, shape = b.made_by(node.inputs[0], "transpose"), node.output.shape
    if not inner:
        return None
    source, perm = inner.inputs[0], inner.attrs["perm"]
    if not _moves_data(source.shape, perm):
        return b.reshape(source, shape=shape)
    groups = [([perm[a] for a in old], new) for old, new in _matching_groups(inner.output.shape, shape)]
    groups.sort(key=lambda group: min(group[0]))
    gathered = [axis for old, _ in groups for axis in old]
    order = [axis for _, new in groups for axis in new]
    for axis in (axis for axis, size in enumerate(shape) if size == 1):
        # An axis of size 1 may stand anywhere. Before its successor keeps an image's layout usual.
        later = [order.index(a) for a in range(axis + 1, len(shape)) if a in order]
        order.insert(0 if axis == 0 else later[0] if later else len(order), axis)
    outer = _inverse(order)
    if gathered != sorted(gathered):
        # As in a channel shuffle: one transpose must run, but the channels can stay last.
        if outer != _TO_CHANNELS_FIRST:
            return None
        units = [axis for axis, size in enumerate(source.shape) if size == 1]
        source = b.transpose(source, perm=units + gathered)
    return b.transpose(b.reshape(source, shape=[shape[axis] for axis in order]), perm=outer)


RULES = (
    _compose,
    _sink_through_operands,
    _sink_through_first_input,
    _sink_through_softmax,
    _sink_through_reshape,
)
