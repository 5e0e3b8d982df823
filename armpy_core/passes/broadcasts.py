"""Leaves a tensor small for as long as its readers broadcast it themselves.

Exporters spell out an attention mask for every query, though it varies only by key.
"""

import numpy as np

from armpy_core.graph import Node, Tensor
from armpy_core.ops import OPS
from armpy_core.passes.rewriter import Rewriter, either_order, rule


def _before_broadcast(b: Rewriter, x: Tensor) -> Tensor:
    node = b.made_by(x, "broadcast")
    return node.inputs[0] if node else x


@rule(*(name for name, op in OPS.items() if op.elementwise))
def _sink_through_operands(b: Rewriter, node: Node) -> Tensor | None:
    operands = tuple(_before_broadcast(b, x) for x in node.inputs)
    # A quantization may name an axis, which the smaller operand need not have.
    if operands == node.inputs or node.output.info.quantization:
        return None
    return b.broadcast(b.apply(node.op, *operands, **node.attrs), shape=node.output.shape)


@rule("attention", "selective_attention")
def _smaller_mask(b: Rewriter, node: Node) -> Tensor | None:
    mask = tuple(_before_broadcast(b, x) for x in node.inputs[3:])
    return None if mask == node.inputs[3:] else b.apply(node.op, *node.inputs[:3], *mask, **node.attrs)


@rule("bit_and")
def _and_true(b: Rewriter, node: Node) -> Tensor | None:
    for x, other in either_order(node.inputs):
        if other.is_constant and other.dtype == np.bool_ and other.value.all():
            return b.broadcast(x, shape=node.output.shape)
    return None


RULES = (_sink_through_operands, _smaller_mask, _and_true)
