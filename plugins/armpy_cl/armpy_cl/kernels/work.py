"""Estimates of a kernel's work, counted in multiplications."""

import math

from armpy_cl.codegen.region import Region
from armpy_cl.kernels import attention, recurrent
from armpy_core.backend import Node

WORK_PER_ELEMENT = 4
_WORK_PER_GATE = 24
_WORK_PER_RANKED = 64


def work_of(region: Region) -> int:
    elements = region.output.size * sum(piece.op != "reshape" for piece in region.producers.values())
    if not region.op:
        return elements * WORK_PER_ELEMENT
    scanned = region.anchor.inputs[2 if region.op == "scatter" else 0].size
    return products_of(region.anchor) + (elements + scanned) * WORK_PER_ELEMENT


def products_of(node: Node) -> int:
    """The work of an anchor, beyond reading and writing each element once."""
    x, last, y = node.inputs[0], node.inputs[-1], node.output
    if node.op in ("matmul", "block_matmul"):
        return y.size * x.shape[-1]
    if node.op == "conv2d":
        return y.size * math.prod(last.shape[1:])
    if node.op in attention.OPS:
        return (x.size + y.size) * node.inputs[1].shape[-2]
    if node.op in recurrent.GATES:
        return x.size * (y.shape[-1] + _WORK_PER_GATE)
    if node.op == "top_k":
        return x.size * _WORK_PER_RANKED
    return y.size * math.prod(node.attrs["window"]) if "window" in node.attrs else 0
