"""precision="float16": what heavy kernels hand on to other kernels is stored in half its size."""

from dataclasses import replace

import numpy as np

from armpy_cl.kernels import ANCHORS, attention
from armpy_core import Graph, TensorInfo
from armpy_core.backend import Node, Tensor, fuse

# What others read or write may be squares, logits or masks, which leave the range of float16.
_TOLERANT = frozenset({"conv2d", "matmul", "max_pool2d", "sum_pool2d", *attention.OPS, "layer_norm"})


def store_in_half(graph: Graph) -> Graph:
    """`graph` is grouped already. Each kernel gets casts at its ends, which become its loads and stores."""
    halves = {
        y: Tensor(TensorInfo(y.shape, np.float16))
        for node in graph.nodes
        if (y := node.output).dtype == np.float32
        and not graph.is_output(y)
        and any(piece.op in _TOLERANT for piece in _pieces(node))
        and all(_may_read_half(reader, y) for reader in graph.consumers(y))
    }
    nodes = []
    for node in graph.nodes:
        widening = [_cast(halves[x], x, node) for x in dict.fromkeys(node.inputs) if x in halves]
        narrowing = [_cast(y, halves[y], node) for y in node.outputs if y in halves]
        if widening or narrowing:
            op = node.op if node.subgraph else f"fused_{node.op}"
            node = replace(fuse(op, [*widening, *_pieces(node), *narrowing]), name=node.name)
        nodes.append(node)
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


def _pieces(node: Node) -> tuple[Node, ...]:
    return node.subgraph.nodes if node.subgraph else (node,)


def _may_read_half(reader: Node, tensor: Tensor) -> bool:
    if reader.op == "reshape":
        return False
    derived = {tensor}
    for piece in _pieces(reader):
        if piece.op in ANCHORS:
            return piece.op in _TOLERANT and derived.isdisjoint(piece.inputs[3:])
        if not derived.isdisjoint(piece.inputs):
            derived.add(piece.output)
    return True


def _cast(x: Tensor, y: Tensor, within: Node) -> Node:
    return Node("cast", (x,), (y,), {"dtype": y.dtype, "quantization": None}, within.name)
