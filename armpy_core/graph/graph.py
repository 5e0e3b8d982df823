"""Nodes in running order, between named inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from armpy_core.errors import ModelError
from armpy_core.graph.node import Node
from armpy_core.graph.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Graph:
    """Immutable. Make one with `GraphBuilder`."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    nodes: tuple[Node, ...]

    def producer(self, tensor: Tensor) -> Node | None:
        """The node that computes `tensor`, or None for an input or a constant."""
        return self._producers.get(tensor)

    def consumers(self, tensor: Tensor) -> Sequence[Node]:
        """The nodes that read `tensor`, each once, in running order."""
        return self._consumers.get(tensor, ())

    def is_output(self, tensor: Tensor) -> bool:
        return tensor in self._output_tensors

    def sole_consumer(self, tensor: Tensor) -> Node | None:
        """The one node that needs `tensor`, or None if anything else does too."""
        consumers = self.consumers(tensor)
        return consumers[0] if len(consumers) == 1 and not self.is_output(tensor) else None

    def replace(self, nodes: Iterable[Node]) -> Graph:
        """A graph in which `nodes` compute their outputs. Nodes that nothing needs any more are dropped."""
        producers = self._producers | {tensor: node for node in nodes for tensor in node.outputs}
        return Graph(self.inputs, self.outputs, _running_order(self.outputs.values(), producers))

    @cached_property
    def _producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def _consumers(self) -> dict[Tensor, list[Node]]:
        consumers: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                consumers.setdefault(tensor, []).append(node)
        return consumers

    @cached_property
    def _output_tensors(self) -> frozenset[Tensor]:
        return frozenset(self.outputs.values())


def needed_nodes(nodes: Sequence[Node], results: Iterable[Tensor]) -> tuple[Node, ...]:
    """Those of `nodes`, which are in running order, that `results` depend on."""
    needed, kept = set(results), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return tuple(reversed(kept))


def _running_order(results: Iterable[Tensor], producers: Mapping[Tensor, Node]) -> tuple[Node, ...]:
    ordered: dict[Node, None] = {}
    entered: set[Node] = set()
    stack = [(producers[tensor], False) for tensor in reversed(list(results)) if tensor in producers]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            ordered[node] = None
        elif node not in ordered:
            if node in entered:
                raise ModelError(f"node {node.name!r} depends on its own output")
            entered.add(node)
            stack.append((node, True))
            stack.extend((producers[x], False) for x in reversed(node.inputs) if x in producers)
    return tuple(ordered)
