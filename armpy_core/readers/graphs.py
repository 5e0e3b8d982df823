"""Reads a Graph as if it were a file: a call for each node, whose result is named after it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from armpy_core.graph import Graph, Node, Tensor
from armpy_core.readers.model import Call, Lowering, Model


def read_graph(graph: Graph) -> Model:
    names = {tensor: name for name, tensor in graph.inputs.items()}
    taken = {*graph.inputs, *graph.outputs}
    constants: dict[str, Tensor] = {}

    def name_of(tensor: Tensor, stem: str = "constant") -> str:
        if tensor not in names:
            name = stem
            while not name or name in taken:
                name += f"#{len(taken)}"
            taken.add(name)
            names[tensor] = name
            if tensor.is_constant:
                constants[name] = tensor
        return names[tensor]

    calls = [
        Call(
            node.name, (*map(name_of, node.inputs),), (name_of(node.output, node.name),), partial(_add, node)
        )
        for node in unfused(graph.nodes)
    ]
    calls.append(Call("outputs", (*map(name_of, graph.outputs.values()),), (*graph.outputs,), _pass_on))
    return Model(
        {name: tensor.info for name, tensor in graph.inputs.items()},
        {name: tensor.info for name, tensor in graph.outputs.items()},
        constants,
        calls,
        content=lambda: graph,
    )


def unfused(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, with each fused one replaced by those that it stands for."""
    for node in nodes:
        yield from unfused(node.subgraph.nodes) if node.subgraph else (node,)


def _add(node: Node, b: Lowering, *inputs: Tensor) -> Tensor:
    return b.apply(node.op, *inputs, **node.attrs)


def _pass_on(b: Lowering, *inputs: Tensor) -> tuple[Tensor, ...]:
    return inputs
