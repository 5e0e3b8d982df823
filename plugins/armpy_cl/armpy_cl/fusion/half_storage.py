"""precision="float16": what heavy kernels hand on to other kernels is stored in half its size."""

from dataclasses import replace

import numpy as np

from armpy_cl.kernels import ANCHORS, attention, region_of, windows
from armpy_cl.target import Target
from armpy_core import Graph, TensorInfo
from armpy_core.backend import Node, Tensor, fuse

# What others read or write may be squares, logits or masks, which leave the range of float16.
_TOLERANT = frozenset({"conv2d", "matmul", "max_pool2d", "sum_pool2d", *attention.OPS, "layer_norm"})


def store_in_half(graph: Graph, target: Target) -> Graph:
    """`graph` is grouped already. Each kernel gets casts at its ends, which become its loads and stores."""
    halves = {
        y: Tensor(TensorInfo(y.shape, np.float16))
        for node in graph.nodes
        if (y := node.output).dtype == np.float32
        and not graph.is_output(y)
        and (any(piece.op in _TOLERANT for piece in _pieces(node)) or _is_rounded_anyway(graph, node, target))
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


def _is_rounded_anyway(graph: Graph, node: Node, target: Target) -> bool:
    """Whether it is a map that only matrix units read."""

    def multiplies_it(reader: Node) -> bool:
        region = region_of(reader)
        if region.op not in ("conv2d", "matmul") or not region.anchor.inputs[1].is_constant:
            return False
        readers = sum(node.output in piece.inputs for piece in region.producers.values())
        is_product = region.op == "matmul" or not windows.is_depthwise(region.anchor)
        return is_product and readers == 1 and region.strided(region.anchor.inputs[0])[0] is node.output

    is_map = node.op != "reshape" and not region_of(node).op
    return is_map and all(map(multiplies_it, graph.consumers(node.output))) and target.matrix_units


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
