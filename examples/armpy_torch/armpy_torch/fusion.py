"""The backend's one fusion rule: a convolution takes in its bias and a ReLU."""

from armpy_core import Graph
from armpy_core.backend import Node, Tensor, fuse
from armpy_torch.kernels import FUSED_CONVOLUTION


def fuse_convolutions(graph: Graph) -> Graph:
    fused = []
    for convolution in (node for node in graph.nodes if node.op == "conv2d"):
        add, bias = _next_with_constant(graph, convolution, "add")
        relu, zero = _next_with_constant(graph, add, "maximum")
        if not (add and bias and relu and zero):
            continue
        channels = convolution.output.shape[-1]
        if bias.shape[-1:] == (channels,) and bias.size == channels and not zero.value.any():
            nodes, inputs = [convolution, add, relu], [*convolution.inputs, bias]
            fused.append(fuse(FUSED_CONVOLUTION, nodes, convolution.attrs, inputs=inputs))
    return graph.replace(fused)


def _next_with_constant(graph: Graph, node: Node | None, op: str) -> tuple[Node | None, Tensor | None]:
    """The only reader of the node's output and its other input, if it is `op` with a constant."""
    reader = graph.sole_consumer(node.output) if node else None
    if not (node and reader and reader.op == op and reader.output.shape == node.output.shape):
        return None, None
    return reader, next((x for x in reader.inputs if x.is_constant), None)
