"""Tells from shapes whether a node fits in memory. Linux would promise it, and then kill the process."""

import math
import os

from armpy_core.backend import Node

# Windows has no sysconf, and itself refuses an allocation that it cannot honour.
INSTALLED = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def needed(node: Node) -> int:
    """The bytes of the node's tensors, and of those temporaries that can be far larger."""
    x, elements = node.inputs[0], 0
    if "dilations" in node.attrs:
        pads = ((), *node.attrs["pads"], ())
        if any(map(any, pads)):
            elements += math.prod(size + sum(pad) for size, pad in zip(x.shape, pads, strict=True))
    if node.op == "conv2d":
        outputs, height, width, depth = node.inputs[1].shape
        if not (depth == 1 and node.attrs["groups"] == outputs):
            elements += math.prod(node.output.shape[:3]) * height * width * x.shape[3]
    return elements * x.dtype.itemsize + sum(each.info.nbytes for each in {*node.inputs, *node.outputs})
