"""Gives each node to the first backend that takes it, and lets each backend fuse what it got."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from armpy_core.backend.nodes import decompose
from armpy_core.backend.opened import Backend
from armpy_core.graph import Graph, Node, Tensor


class Step(NamedTuple):
    backend: Backend
    node: Node


@dataclass
class Placement:
    """`steps` are in running order. `views` maps each reshaped tensor to the one whose memory it is.

    `refusals` has, for a node of the graph or a piece of one, the reason of each backend that declined it.
    """

    backends: Sequence[Backend]
    steps: list[Step] = field(default_factory=list)
    views: dict[Tensor, Tensor] = field(default_factory=dict)
    refusals: dict[Node, dict[str, str]] = field(default_factory=dict)
    problems: list[tuple[str, str]] = field(default_factory=list)

    def root(self, tensor: Tensor) -> Tensor:
        return self.views.get(tensor, tensor)

    def assign(self, node: Node, preferred: Backend | None = None) -> list[Step]:
        """The steps for one node. There are none, and a problem is noted, if no backend takes it."""
        refusals: dict[str, str] = {}
        pieces = None
        for backend in sorted(self.backends, key=lambda backend: backend is not preferred):
            reason = backend.refusal(node)
            if reason is None:
                return [Step(backend, node)]
            refusals[backend.name] = reason
            self.refusals[node] = refusals
            pieces = pieces or decompose(node)
            if pieces and _prefers_pieces(backend, pieces):
                break
        if pieces:
            return [step for piece in pieces for step in self.assign_or_view(piece)]
        reasons = "; ".join(f"{name}: {reason}" for name, reason in refusals.items())
        self.problems.append((node.name, f"no backend takes {node!r} ({reasons})"))
        return []

    def assign_or_view(self, node: Node) -> list[Step]:
        """A reshape gets its backend later, from its neighbours."""
        return [Step(self.backends[0], node)] if node.op == "reshape" else self.assign(node)


def place(graph: Graph, backends: Sequence[Backend]) -> Placement:
    placement = Placement(backends)
    steps = [step for node in graph.nodes for step in placement.assign_or_view(node)]
    if placement.problems:
        return placement
    whole = Graph(graph.inputs, graph.outputs, tuple(step.node for step in steps))
    for backend, nodes in _segments(whole, {step.node: step.backend for step in steps}, backends):
        for node in backend.rewrite(_subgraph(whole, nodes)).nodes:
            if node.op == "reshape" and not node.subgraph:
                placement.views[node.output] = placement.root(node.inputs[0])
            else:
                placement.steps.append(Step(backend, node))
    return placement


def _prefers_pieces(backend: Backend, pieces: Sequence[Node]) -> bool:
    """Whether to split a composite for this backend, though a later one might take it whole."""
    taken = [piece for piece in pieces if piece.op == "reshape" or not backend.refusal(piece)]
    return len(taken) == len(pieces) or any(piece.op == "matmul" for piece in taken)


def _segments(
    graph: Graph, owners: dict[Node, Backend], backends: Sequence[Backend]
) -> list[tuple[Backend, list[Node]]]:
    """Runs of nodes on one backend, in running order and as few as the dependencies allow."""
    for node in graph.nodes:
        if node.op == "reshape":
            neighbours = [graph.producer(node.inputs[0]), *graph.consumers(node.output)]
            owners[node] = next((owners[other] for other in neighbours if other), owners[node])
    crossings: dict[Node, int] = {}
    segments: dict[tuple[int, int], list[Node]] = {}
    for node in graph.nodes:
        earlier = [producer for x in node.inputs if (producer := graph.producer(x))]
        crossings[node] = max((crossings[p] + (owners[p] is not owners[node]) for p in earlier), default=0)
        segments.setdefault((crossings[node], backends.index(owners[node])), []).append(node)
    return [(backends[key[1]], nodes) for key, nodes in sorted(segments.items())]


def _subgraph(whole: Graph, nodes: Sequence[Node]) -> Graph:
    inside = set(nodes)
    read = dict.fromkeys(x for node in nodes for x in node.inputs)
    inputs = [x for x in read if not x.is_constant and whole.producer(x) not in inside]
    made = [node.output for node in nodes]
    outputs = [y for y in made if whole.is_output(y) or not inside.issuperset(whole.consumers(y))]
    return Graph(
        {f"x{i}": x for i, x in enumerate(inputs)}, {f"y{i}": y for i, y in enumerate(outputs)}, tuple(nodes)
    )
