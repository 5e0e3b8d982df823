"""Computes several products of one input as one, where their readers can take slices for nothing."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from armpy_cl.codegen.views import VIEW_OPS
from armpy_cl.kernels import attention
from armpy_core import Graph, GraphBuilder, TensorInfo
from armpy_core.backend import Node, Tensor

# With fewer outputs, a convolution fills neither a vector nor a tile.
_NARROW = 16


class _Sibling(NamedTuple):
    product: Node
    bias: Tensor | None
    result: Tensor


def merge_siblings(graph: Graph) -> Graph:
    new = [node for siblings in _families(graph) if len(siblings) > 1 for node in _merged(siblings)]
    new += [
        node for products in _block_families(graph) if len(products) > 1 for node in _merged_blocks(products)
    ]
    return graph.replace(new) if new else graph


def _families(graph: Graph) -> Iterator[list[_Sibling]]:
    """The projections before each attention, and the narrow convolutions that lead only to others."""
    narrow = []
    for node in graph.nodes:
        if node.op in attention.OPS:
            yield from _alike(_sibling(graph, x, "matmul") for x in dict.fromkeys(node.inputs[:3]))
        elif node.op == "conv2d" and node.inputs[0].shape[3] < _NARROW:
            narrow.append(_sibling(graph, node.inputs[0], "conv2d"))
    yield from _alike(each for each in narrow if each and each.result.shape[3] < _NARROW)


def _alike(siblings: Iterable[_Sibling | None]) -> Iterable[list[_Sibling]]:
    families: dict[Hashable, list[_Sibling]] = {}
    for sibling in dict.fromkeys(filter(None, siblings)):
        node = sibling.product
        x, weights = node.inputs
        window = weights.shape[1:] if node.op == "conv2d" else ()
        families.setdefault((x, weights.dtype, window, *node.attrs.values()), []).append(sibling)
    return families.values()


def _sibling(graph: Graph, tensor: Tensor, op: str) -> _Sibling | None:
    """The product with constant weights of which `tensor` is the only view, if there is one."""
    while (node := graph.producer(tensor)) and node.op in VIEW_OPS and graph.sole_consumer(tensor):
        tensor = node.inputs[0]
    bias, product = None, tensor
    if node and node.op == "add":
        product, bias = sorted(node.inputs, key=lambda x: x.is_constant)
        if not (bias.is_constant and bias.shape == product.shape[-1:]):
            return None
        node = graph.producer(product)
    if not (node and node.op == op and graph.sole_consumer(tensor) and graph.sole_consumer(product)):
        return None
    is_plain = node.inputs[1].ndim == 2 if op == "matmul" else node.attrs["groups"] == 1
    return _Sibling(node, bias, tensor) if is_plain and node.inputs[1].is_constant else None


def _merged(siblings: list[_Sibling]) -> list[Node]:
    b, first = GraphBuilder(), siblings[0].product
    dtype, name = first.output.dtype, first.name
    weights = b.concat(*(each.product.inputs[1] for each in siblings), axis=int(first.op == "matmul"))
    biases = b.concat(*(bias or b.constant([0] * y.shape[-1], dtype) for _, bias, y in siblings), axis=0)
    product, joined = (Tensor(TensorInfo((*first.output.shape[:-1], biases.size), dtype)) for _ in range(2))
    nodes = [
        Node(first.op, (first.inputs[0], weights), (product,), first.attrs, name),
        Node("add", (product, biases), (joined,), {}, name),
    ]
    return nodes + _slices(joined, siblings)


def _block_families(graph: Graph) -> Iterable[list[Node]]:
    """Such as a gate and what it gates. Together they prepare their rows once."""
    families: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        if node.op == "block_matmul" and not graph.is_output(node.output):
            x, *weights = node.inputs
            forms = [(each.shape[1:], each.dtype) for each in weights]
            families.setdefault((x, *forms, *node.attrs.values()), []).append(node)
    return families.values()


def _merged_blocks(products: list[Node]) -> list[Node]:
    b, first = GraphBuilder(), products[0]
    weights = [
        b.concat(*parts, axis=0) for parts in zip(*(node.inputs[1:] for node in products), strict=True)
    ]
    joined = Tensor(TensorInfo((*first.output.shape[:-1], weights[0].shape[0]), first.output.dtype))
    whole = Node(first.op, (first.inputs[0], *weights), (joined,), first.attrs, first.name)
    return [whole, *_slices(joined, [_Sibling(node, None, node.output) for node in products])]


def _slices(joined: Tensor, siblings: list[_Sibling]) -> list[Node]:
    nodes, start = [], 0
    for node, _, y in siblings:
        attrs = {"starts": (0,) * (y.ndim - 1) + (start,), "steps": (1,) * y.ndim, "shape": y.shape}
        nodes.append(Node("slice", (joined,), (y,), attrs, node.name))
        start += y.shape[-1]
    return nodes
