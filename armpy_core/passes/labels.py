"""Drops the casts that only label a tensor with its quantization. They would part an accelerator's group."""

from dataclasses import replace

from armpy_core.graph import Graph, Tensor


def without_labelling(graph: Graph) -> Graph:
    """An output keeps its label, which is the user's way to its real values. No node reads one."""
    sources: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        if sources and not sources.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=tuple(sources.get(x, x) for x in node.inputs))
        if (
            node.op == "cast"
            and node.inputs[0].dtype == node.output.dtype
            and not graph.is_output(node.output)
        ):
            sources[node.output] = node.inputs[0]
        else:
            nodes.append(node)
    return Graph(graph.inputs, graph.outputs, tuple(nodes)) if sources else graph
