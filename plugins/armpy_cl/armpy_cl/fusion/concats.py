"""Joins in rounds a concat with more parts than a kernel takes."""

from dataclasses import replace

from armpy_core import Graph, TensorInfo
from armpy_core.backend import Node, Tensor

_MOST_PARTS = 8


def nest_concats(graph: Graph) -> Graph:
    """Concats that start with the same parts share those rounds, as in a densely connected network."""
    nodes: list[Node] = []
    made: dict[tuple[int, tuple[Tensor, ...]], Tensor] = {}

    def joined(whole: Node, parts: tuple[Tensor, ...]) -> Tensor:
        axis, shape = whole.attrs["axis"], list(whole.output.shape)
        if (axis, parts) not in made:
            shape[axis] = sum(part.shape[axis] for part in parts)
            made[axis, parts] = Tensor(TensorInfo(shape, whole.output.dtype))
            nodes.append(replace(whole, inputs=parts, outputs=(made[axis, parts],)))
        return made[axis, parts]

    for node in graph.nodes:
        while node.op == "concat" and len(parts := node.inputs) > _MOST_PARTS:
            end = len(parts) // _MOST_PARTS * _MOST_PARTS
            rounds = [joined(node, parts[i : i + _MOST_PARTS]) for i in range(0, end, _MOST_PARTS)]
            node = replace(node, inputs=(*rounds, *parts[end:]))
        nodes.append(node)
    return Graph(graph.inputs, graph.outputs, tuple(nodes)) if made else graph
