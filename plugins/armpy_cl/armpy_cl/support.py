"""Which nodes the backend takes."""

from typing import Literal

import numpy as np

from armpy_cl.codegen.types import is_known
from armpy_cl.device.network import ClDevice
from armpy_cl.fusion.splitting import parts_of_weights
from armpy_cl.kernels import ANCHORS, EXPRESSION_OPS, attention, blocks, reductions
from armpy_core.backend import Node


def supports(device: ClDevice, node: Node) -> Literal[True] | str:
    if node.op not in EXPRESSION_OPS and node.op not in ANCHORS:
        return f"it has no kernel for {node.op} as a whole"
    is_split = node.op in ("matmul", "conv2d") and parts_of_weights(node, device.hardware.largest_buffer) > 1
    for x in (*node.inputs, *node.outputs):
        if not is_known(x.dtype) or (x.dtype == np.float64 and not device.hardware.has_doubles):
            return f"the device has no {x.dtype}"
        if not (device.hardware.holds(x) or (is_split and x is node.inputs[1])):
            return f"a tensor {x.info} is more than one buffer of the device holds"
    if node.op == "softmax" and node.attrs["axis"] != node.output.ndim - 1:
        return "its softmax kernel runs along the last axis"
    if node.op == "block_matmul":
        return blocks.obstacle(node) or True
    if node.op in ("softmax", "layer_norm") and reductions.has_overlong_rows(node, device.target):
        return "its rows are too long for one work-group each"
    return (node.op in attention.OPS and attention.obstacle(node, device.target)) or True
