"""Computes a product in parts, if its packed weights might be more than one buffer of the device holds."""

from armpy_cl.target import ceil_div
from armpy_core import Graph, GraphBuilder, TensorInfo
from armpy_core.backend import Node, Tensor

# Packing rounds a matrix up to whole tiles, none of which is larger.
_PADDING = 256
_GROWTH_BY_WINOGRAD = 4


def split_weights(graph: Graph, largest_buffer: int) -> Graph:
    products = (node for node in graph.nodes if node.op in ("matmul", "conv2d"))
    parts = {node: parts_of_weights(node, largest_buffer) for node in products}
    new = [each for node, count in parts.items() if count > 1 for each in _in_parts(node, count)]
    return graph.replace(new) if new else graph


def parts_of_weights(node: Node, largest_buffer: int) -> int:
    """How many ranges of output channels to compute apart. It is 1 where that is no help."""
    weights = node.inputs[1]
    if not weights.is_constant or node.attrs.get("groups", 1) > 1 or not weights.size:
        return 1
    columns = node.output.shape[-1]
    column_bytes = (weights.size // columns + _PADDING) * max(weights.dtype.itemsize, 4)
    if node.op == "conv2d" and weights.shape[1:3] == (3, 3):
        column_bytes *= _GROWTH_BY_WINOGRAD
    fitting = largest_buffer // column_bytes // _PADDING * _PADDING - _PADDING
    return ceil_div(columns, fitting) if fitting > 0 else 1


def _in_parts(node: Node, count: int) -> list[Node]:
    (x, weights), y, b = node.inputs, node.output, GraphBuilder()
    axis, columns = weights.ndim - 1 if node.op == "matmul" else 0, y.shape[-1]
    width, nodes = ceil_div(columns, count * _PADDING) * _PADDING, []
    for start in range(0, columns, width):
        starts, shape = [0] * weights.ndim, list(weights.shape)
        starts[axis], shape[axis] = start, min(width, columns - start)
        part = b.slice(weights, starts=starts, steps=(1,) * weights.ndim, shape=shape)
        result = Tensor(TensorInfo((*y.shape[:-1], shape[axis]), y.dtype))
        nodes.append(Node(node.op, (x, part), (result,), node.attrs, node.name))
    return [
        *nodes,
        Node("concat", tuple(each.output for each in nodes), (y,), {"axis": y.ndim - 1}, node.name),
    ]
