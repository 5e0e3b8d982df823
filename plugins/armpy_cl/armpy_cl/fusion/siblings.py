"""Computes attention's queries, keys and values in one product."""

from armpy_cl.codegen.views import VIEW_OPS
from armpy_core import Graph, GraphBuilder, TensorInfo
from armpy_core.backend import Node, Tensor


def merge_projections(graph: Graph) -> Graph:
    new: list[Node] = []
    for attention in (node for node in graph.nodes if node.op == "attention"):
        by_source: dict[Tensor, list[tuple[Node, Tensor | None, Tensor]]] = {}
        for operand in dict.fromkeys(attention.inputs[:3]):
            if projection := _projection(graph, operand):
                by_source.setdefault(projection[0].inputs[0], []).append(projection)
        for siblings in by_source.values():
            if len(siblings) > 1:
                new += _merged(siblings)
    return graph.replace(new) if new else graph


def _projection(graph: Graph, tensor: Tensor) -> tuple[Node, Tensor | None, Tensor] | None:
    """(matmul, bias, result) if `tensor` is the only view of a product with constant weights."""
    while (node := graph.producer(tensor)) and node.op in VIEW_OPS and graph.sole_consumer(tensor):
        tensor = node.inputs[0]
    bias, product = None, tensor
    if node and node.op == "add":
        product, bias = sorted(node.inputs, key=lambda x: x.is_constant)
        if not (bias.is_constant and bias.shape == product.shape[-1:]):
            return None
        node = graph.producer(product)
    is_private = graph.sole_consumer(tensor) and graph.sole_consumer(product)
    if (
        is_private
        and node
        and node.op == "matmul"
        and node.inputs[1].is_constant
        and node.inputs[1].ndim == 2
    ):
        return node, bias, tensor
    return None


def _merged(siblings: list[tuple[Node, Tensor | None, Tensor]]) -> list[Node]:
    b, first = GraphBuilder(), siblings[0][0]
    x, dtype = first.inputs[0], first.output.dtype
    weights = b.concat(*(node.inputs[1] for node, _, _ in siblings), axis=1)
    biases = b.concat(*(bias or b.constant([0] * y.shape[-1], dtype) for _, bias, y in siblings), axis=0)
    product, joined = (Tensor(TensorInfo((*x.shape[:-1], weights.shape[1]), dtype)) for _ in range(2))
    nodes = [
        Node("matmul", (x, weights), (product,), first.attrs, first.name),
        Node("add", (product, biases), (joined,), {}, first.name),
    ]
    start = 0
    for node, _, y in siblings:
        attrs = {"starts": (0,) * (y.ndim - 1) + (start,), "steps": (1,) * y.ndim, "shape": y.shape}
        nodes.append(Node("slice", (joined,), (y,), attrs, node.name))
        start += y.shape[-1]
    return nodes
