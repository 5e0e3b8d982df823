"""Regroups a large image of few channels, so that matrix units can copy its windows in whole vectors.

The pixels of one stride become the channels of one wider pixel. That takes a launch of its own.
"""

import math

from armpy_cl.sizes import is_fixed, roughly
from armpy_cl.target import Target, ceil_div
from armpy_core import Graph, GraphBuilder, TensorInfo
from armpy_core.backend import Node, Tensor

_VECTOR = 8
_MOST_CHANNELS = 4
# Elements of windows that would be gathered one by one, for each 128 outputs. These take as long as a launch.
_WORTH_A_LAUNCH = 8 << 20


def regroup_stems(graph: Graph, target: Target) -> Graph:
    if target.cpu_schedule or not target.half_storage:
        return graph
    new = [each for node in graph.nodes if _is_large_stem(node, target) for each in _regrouped(node)]
    return graph.replace(new) if new else graph


def _is_large_stem(node: Node, target: Target) -> bool:
    if node.op != "conv2d":
        return False
    (x, weights), y, attrs = node.inputs, node.output, node.attrs
    is_plain = weights.is_constant and y.dtype == "float32" and attrs["groups"] == attrs["dilations"][1] == 1
    if not (is_plain and weights.shape[3] <= _MOST_CHANNELS and is_fixed(x.shape[2]) and target.matrix_units):
        return False
    taps, stride, (left, _) = weights.shape[2], attrs["strides"][1], attrs["pads"][1]
    reads_whole_lines = (y.shape[2] + ceil_div(taps, stride) - 1) * stride >= left + x.shape[2]
    gathered = roughly(y.size // y.shape[3]) * math.prod(weights.shape[1:]) * ceil_div(y.shape[3], 128)
    return taps > 1 and reads_whole_lines and gathered >= _WORTH_A_LAUNCH


def _regrouped(node: Node) -> list[Node]:
    (x, weights), b = node.inputs, GraphBuilder()
    (images, height, width, channels), (outputs, lines, taps, _) = x.shape, weights.shape
    (stride_y, stride), (above_and_below, (left, _)) = node.attrs["strides"], node.attrs["pads"]
    step = _VECTOR // math.gcd(stride, _VECTOR)
    padded_channels, wide_taps = ceil_div(channels, step) * step, ceil_div(taps, stride)
    wide_width = node.output.shape[2] + wide_taps - 1
    more_channels = (0, padded_channels - channels)

    padded_weights = b.pad(weights, pads=((0, 0), (0, 0), (0, wide_taps * stride - taps), more_channels))
    wide_weights = b.reshape(padded_weights, shape=(outputs, lines, wide_taps, stride * padded_channels))
    padded = Tensor(TensorInfo((images, height, wide_width * stride, padded_channels), x.dtype))
    wide = Tensor(TensorInfo((images, height, wide_width, stride * padded_channels), x.dtype))
    pads = ((0, 0), (0, 0), (left, wide_width * stride - left - width), more_channels)
    window = {"strides": (stride_y, 1), "pads": (above_and_below, (0, 0))}
    return [
        Node("pad", (x,), (padded,), {"pads": pads, "value": 0.0}, node.name),
        Node("reshape", (padded,), (wide,), {"shape": wide.shape}, node.name),
        Node("conv2d", (wide, wide_weights), node.outputs, {**node.attrs, **window}, node.name),
    ]
