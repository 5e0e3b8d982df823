"""Cheaper equals of the fixed-point arithmetic that ends a quantized kernel, where its constants allow.

A shortcut is a node whose operator is a function of templates/functions.cl.j2.
"""

from collections.abc import Mapping
from dataclasses import replace

from armpy_core.backend import Node, Tensor

SHORTCUT_OPS = frozenset({"wrapping_mul_high", "rescale_above"})


def shortened(node: Node, producers: Mapping[Tensor, Node]) -> Node:
    """A node with the same output, which may reach past its inputs to theirs."""
    if _cannot_saturate(node):
        return replace(node, op="wrapping_mul_high")
    if node.op == "maximum" and _is_at_least(node.inputs[1], 0):
        # Negative values end at the floor however their ties are rounded.
        shift = producers.get(node.inputs[0])
        if shift and shift.op == "rounding_shift" and _is_at_least(shift.inputs[1], 1):
            product = producers.get(shift.inputs[0])
            if product and _cannot_saturate(product):
                inputs = (*product.inputs, shift.inputs[1], node.inputs[1])
                return replace(node, op="rescale_above", inputs=inputs)
    return node


def _cannot_saturate(node: Node) -> bool:
    """Only the square of the lowest integer does."""
    return node.op == "mul_high" and _is_at_least(node.inputs[1], 0)


def _is_at_least(x: Tensor, bound: int) -> bool:
    return x.is_constant and bool((x.value >= bound).all())
