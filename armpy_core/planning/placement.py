"""Gives each node to the first backend that takes it, and lets each backend group or fuse what it got."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from armpy_core.backend.nodes import decompose
from armpy_core.backend.opened import Backend
from armpy_core.backend.partitions import acyclic_groups, is_view, subgraph
from armpy_core.errors import ArmpyError, FallbackWarning
from armpy_core.graph import Graph, Node, Tensor
from armpy_core.ops import OPS
from armpy_core.ops.quantized import LAYERS
from armpy_core.passes.layers import split_layers
from armpy_core.readers.graphs import unfused


class Step(NamedTuple):
    backend: Backend
    node: Node


@dataclass
class Placement:
    """`steps` are in running order. `views` maps each reshaped tensor to the one whose memory it is.

    `graph` is what was placed, which has pieces for the quantized layers that no backend takes whole.
    `refusals` has, for a node of the graph or a piece of one, the reason of each backend that declined it.
    `failures` has the errors of compilers whose groups went to other backends.
    """

    backends: Sequence[Backend]
    graph: Graph
    steps: list[Step] = field(default_factory=list)
    views: dict[Tensor, Tensor] = field(default_factory=dict)
    refusals: dict[Node, dict[str, str]] = field(default_factory=dict)
    problems: list[tuple[str, str]] = field(default_factory=list)
    failures: list[ArmpyError] = field(default_factory=list)

    def root(self, tensor: Tensor) -> Tensor:
        return self.views.get(tensor, tensor)

    def assign(self, node: Node, preferred: Backend | None = None) -> list[Step]:
        """The step for a primitive that is added after placing, such as a copy. There is none, and a problem
        is noted, if no backend takes it. Engines come last: they would compile it as a group of its own.
        """
        order = sorted(self.backends, key=lambda backend: (backend.is_engine, backend is not preferred))
        while (steps := self._offer(node, order)) and (engine := steps[0].backend).is_engine:
            group = self._compile(engine, subgraph(Graph({}, {"y": node.output}, (node,)), [node]))
            if isinstance(group, Node):
                return [Step(engine, group)]
            self.refusals.setdefault(node, {})[engine.name] = group
            order.remove(engine)
        return steps

    def _takes_whole(self, layer: Node) -> bool:
        """Whether a backend takes a quantized layer, and no earlier one prefers its pieces."""
        reasons: dict[Backend, str] = {}
        for backend in self.backends:
            if reason := backend.refusal(layer):
                reasons[backend] = reason
            elif reasons and any(_prefers_pieces(other, decompose(layer) or ()) for other in reasons):
                break
            else:
                return True
        # The last of several backends gets the pieces anyway, and one of API 1 was never asked.
        for backend in self.backends[:-1] or self.backends:
            if backend in reasons and backend.info.api_version >= OPS[layer.op].since:
                self.refusals.setdefault(layer, {})[backend.name] = reasons[backend]
        return False

    def _offer(self, node: Node, backends: Sequence[Backend]) -> list[Step]:
        """The steps for one node or its pieces. There are none, and a problem is noted, if none takes it."""
        pieces = None
        for backend in backends:
            reason = backend.refusal(node)
            if reason is None:
                return [Step(backend, node)]
            self.refusals.setdefault(node, {})[backend.name] = reason
            pieces = pieces or decompose(node)
            if pieces and _prefers_pieces(backend, pieces):
                break
        if pieces := pieces or decompose(node):
            return [step for piece in pieces for step in self._offer_or_view(piece, backends)]
        reasons = "; ".join(f"{name}: {reason}" for name, reason in self.refusals.get(node, {}).items())
        self.problems.append((node.name, f"no backend takes {node!r} ({reasons})"))
        return []

    def _offer_or_view(self, node: Node, backends: Sequence[Backend]) -> list[Step]:
        """A reshape gets its backend later, from its neighbours."""
        return [Step(self.backends[0], node)] if is_view(node) else self._offer(node, backends)

    def _claims(self, engine: Backend, graph: Graph, accepted: set[Node]) -> Iterator[Node]:
        """The groups that `engine` claims and compiles. For its other nodes a refusal is noted."""
        nodes = [n for n in graph.nodes if n in accepted or (is_view(n) and not engine.refusal(n))]
        claim = engine.claim(graph, nodes)
        reasons = {node: claim.get(node, "it did not claim the node") for node in accepted}
        for members in acyclic_groups(graph, {n: x for n, x in claim.items() if isinstance(x, int)}):
            group = self._compile(engine, subgraph(graph, members))
            if isinstance(group, Node):
                yield group
            else:
                reasons |= dict.fromkeys(accepted.intersection(members), group)
        for node in nodes:
            if isinstance(reason := reasons.get(node), str):
                self.refusals.setdefault(node, {})[engine.name] = reason

    def _compile(self, engine: Backend, body: Graph) -> Node | str:
        group = f"its group of {len(body.nodes)}"
        try:
            answer = engine.group(body)
        except ArmpyError as error:
            self.failures.append(error)
            logging.getLogger("armpy").info("a group did not compile", exc_info=error)
            message = f"{error}; {group}, up to node {body.nodes[-1].name!r}, goes to the next backend"
            warnings.warn(message, FallbackWarning, stacklevel=2)
            return f"{group} did not compile: {error}"
        return answer if isinstance(answer, Node) else f"it gave back {group}: {answer}"


def place(graph: Graph, backends: Sequence[Backend], in_detail: bool = False) -> Placement:
    placement = Placement(backends, graph)
    layers = [node for node in graph.nodes if node.op in LAYERS]
    taken = dict.fromkeys(filter(placement._takes_whole, layers))
    if len(taken) < len(layers):
        graph = placement.graph = split_layers(graph, kept=taken)
    whole, owners = _assign_all(placement, graph)
    if taken and not placement.problems and not taken.keys() <= set(unfused(whole.nodes)):
        whole, owners = _simplify_given_back(placement, whole, owners)
    if placement.problems:
        return placement
    for backend, nodes in _segments(whole, owners, backends):
        for node in backend.rewrite(subgraph(whole, nodes), in_detail).nodes:
            if is_view(node):
                placement.views[node.output] = placement.root(node.inputs[0])
            else:
                placement.steps.append(Step(backend, node))
    return placement


def _assign_all(placement: Placement, graph: Graph) -> tuple[Graph, dict[Node, Backend]]:
    """The graph with composites split and claimed groups as single nodes, and each node's backend."""
    backends = list(placement.backends)
    steps = {node: placement._offer_or_view(node, backends) for node in graph.nodes}
    groups: dict[Node, Backend] = {}
    grouped: set[Node] = set()
    while True:
        owners = {node: backend for each in steps.values() for backend, node in each}
        whole = Graph(graph.inputs, graph.outputs, tuple(owners))
        whole = whole.replace(groups) if groups else whole
        engine = next((backend for backend in backends if backend.is_engine), None)
        if engine is None or placement.problems:
            return whole, owners | groups
        # An engine claims once. All that it leaves is offered to the others.
        backends.remove(engine)
        accepted = {node for node in whole.nodes if owners.get(node) is engine and not is_view(node)}
        for group in placement._claims(engine, whole, accepted) if accepted else ():
            assert group.subgraph
            groups[group] = engine
            grouped.update(group.subgraph.nodes)
        left = accepted - grouped
        for node, own in steps.items():
            pieces = [step.node for step in own]
            if left.isdisjoint(pieces):
                continue
            if grouped.isdisjoint(pieces):
                # A composite that was split for the engine's sake is whole again.
                steps[node] = placement._offer(node, backends)
            else:
                again = [placement._offer(s.node, backends) if s.node in left else [s] for s in own]
                steps[node] = [step for each in again for step in each]


def _simplify_given_back(
    placement: Placement, whole: Graph, owners: dict[Node, Backend]
) -> tuple[Graph, dict[Node, Backend]]:
    """Layers that an engine accepted and then left were split one by one, and have not met the passes."""
    kept = {node: owners[node] for node in whole.nodes if node.subgraph or node.op in LAYERS}
    others = [backend for backend in placement.backends if not backend.is_engine]
    steps = [
        step
        for node in split_layers(whole, kept).nodes
        for step in ([Step(kept[node], node)] if node in kept else placement._offer_or_view(node, others))
    ]
    owners = {node: backend for backend, node in steps}
    return Graph(whole.inputs, whole.outputs, tuple(owners)), owners


def _prefers_pieces(backend: Backend, pieces: Sequence[Node]) -> bool:
    """Whether to split a composite for this backend, though a later one might take it whole."""
    taken = [piece for piece in pieces if is_view(piece) or not backend.refusal(piece)]
    return len(taken) == len(pieces) or any(piece.op == "matmul" for piece in taken)


def _segments(
    graph: Graph, owners: dict[Node, Backend], backends: Sequence[Backend]
) -> list[tuple[Backend, list[Node]]]:
    """Runs of nodes on one backend, in running order and as few as the dependencies allow."""
    for node in graph.nodes:
        if is_view(node):
            neighbours = [graph.producer(node.inputs[0]), *graph.consumers(node.output)]
            owners[node] = next((owners[other] for other in neighbours if other), owners[node])
    crossings: dict[Node, int] = {}
    segments: dict[tuple[int, int], list[Node]] = {}
    for node in graph.nodes:
        earlier = [producer for x in node.inputs if (producer := graph.producer(x))]
        crossings[node] = max((crossings[p] + (owners[p] is not owners[node]) for p in earlier), default=0)
        segments.setdefault((crossings[node], backends.index(owners[node])), []).append(node)
    return [(backends[key[1]], nodes) for key, nodes in sorted(segments.items())]
