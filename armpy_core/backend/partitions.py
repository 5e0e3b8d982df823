"""Cuts a graph into groups that can each run as one node."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from armpy_core.backend.nodes import decompose
from armpy_core.graph import Graph, Node, Tensor


def partition(graph: Graph, nodes: Iterable[Node], work_per_byte: float = 0) -> dict[Node, int | str]:
    """What `armpy_claim` returns in order to take every connected run of `nodes` that is worth the copy.

    A run is worth it if it does `work_per_byte` operations for each byte that it exchanges with the rest of
    the graph. The graph's own inputs and outputs do not count.
    """
    claim: dict[Node, int | str] = {}
    for number, run in enumerate(acyclic_groups(graph, dict.fromkeys(nodes, 0), connected=True)):
        group = _without_outer_reshapes(graph, run)
        nbytes = _exchanged_bytes(graph, group) if work_per_byte else 0
        work = 0
        for node in group:
            if work < work_per_byte * nbytes:
                work += _operations(node)
        reason = f"its group is not worth the copy: {work} operations for {nbytes} bytes"
        claim |= dict.fromkeys(group, reason if work < work_per_byte * nbytes else number)
    return claim


def acyclic_groups(graph: Graph, numbers: Mapping[Node, int], connected: bool = False) -> list[list[Node]]:
    """The nodes of each number, in running order, and cut wherever a group would wait for its own result."""
    parts = _Parts(graph)
    # Nodes that lie behind equally many changes of number cannot depend on each other through a stranger.
    changes: dict[Node, int] = {}
    for node in graph.nodes:
        counts = (changes[p] + (numbers.get(p) != numbers.get(node)) for p in _producers(graph, node))
        changes[node] = max(counts, default=0)
    claimed = sorted((node for node in graph.nodes if node in numbers), key=changes.__getitem__)
    if connected:
        pairs = [(p, n) for n in claimed for p in _producers(graph, n) if numbers.get(p) == numbers[n]]
    else:
        pairs, latest = [], dict[int, Node]()
        for node in claimed:
            pairs.append((latest.get(numbers[node], node), node))
            latest[numbers[node]] = node
    for first, second in pairs:
        if changes[first] == changes[second]:
            parts.merge(first, second)
    for first, second in pairs:
        if parts.can_merge(first, second):
            parts.merge(first, second)
    groups: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if node in numbers:
            groups.setdefault(parts.leader(node), []).append(node)
    return list(groups.values())


def subgraph(whole: Graph, nodes: Sequence[Node]) -> Graph:
    """`nodes`, in running order, between what they read from the rest and what the rest reads from them."""
    inside = set(nodes)
    read = dict.fromkeys(x for node in nodes for x in node.inputs)
    inputs = [x for x in read if not x.is_constant and whole.producer(x) not in inside]
    made = [y for node in nodes for y in node.outputs]
    outputs = [y for y in made if whole.is_output(y) or not inside.issuperset(whole.consumers(y))]
    return Graph(
        {f"x{i}": x for i, x in enumerate(inputs)}, {f"y{i}": y for i, y in enumerate(outputs)}, tuple(nodes)
    )


def is_view(node: Node) -> bool:
    return node.op == "reshape" and not node.subgraph


class _Parts:
    """The graph with sets of its nodes drawn together. One node of each set leads it."""

    def __init__(self, graph: Graph) -> None:
        self._leaders = {node: node for node in graph.nodes}
        self._readers = {node: set(_consumers(graph, node)) for node in graph.nodes}

    def leader(self, node: Node) -> Node:
        leaders = self._leaders
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    def merge(self, first: Node, second: Node) -> None:
        small, large = sorted(map(self.leader, (first, second)), key=lambda node: len(self._readers[node]))
        if small is not large:
            self._leaders[small] = large
            self._readers[large] |= self._readers.pop(small)

    def can_merge(self, first: Node, second: Node) -> bool:
        """Whether they are two sets, and no path leads out of them and back."""
        both = {self.leader(first), self.leader(second)}
        if len(both) == 1:
            return False
        seen = {reader for part in both for reader in self._readers_of(part)} - both
        waiting = list(seen)
        while waiting:
            readers = self._readers_of(waiting.pop())
            if readers & both:
                return False
            waiting += readers - seen
            seen |= readers
        return True

    def _readers_of(self, leader: Node) -> set[Node]:
        self._readers[leader] = set(map(self.leader, self._readers[leader])) - {leader}
        return self._readers[leader]


def _producers(graph: Graph, node: Node) -> Iterator[Node]:
    return filter(None, map(graph.producer, node.inputs))


def _consumers(graph: Graph, node: Node) -> Iterator[Node]:
    return (consumer for y in node.outputs for consumer in graph.consumers(y))


def _without_outer_reshapes(graph: Graph, nodes: Sequence[Node]) -> list[Node]:
    """Outside the group they are views, and cost nothing."""
    kept = set(nodes)
    for order, neighbours in ((nodes, _producers), (nodes[::-1], _consumers)):
        for node in order:
            if is_view(node) and kept.isdisjoint(neighbours(graph, node)):
                kept.discard(node)
    return [node for node in nodes if node in kept]


def _exchanged_bytes(graph: Graph, nodes: Sequence[Node]) -> int:
    inside, body = set(nodes), subgraph(graph, nodes)

    def is_computed(x: Tensor) -> bool:
        producer = graph.producer(x)
        return is_computed(producer.inputs[0]) if producer and is_view(producer) else bool(producer)

    def is_read(y: Tensor) -> bool:
        return any(not is_view(n) or is_read(n.output) for n in graph.consumers(y) if n not in inside)

    exchanged = [*filter(is_computed, body.inputs.values()), *filter(is_read, body.outputs.values())]
    return sum(x.info.nbytes for x in exchanged)


def _operations(node: Node) -> int:
    """A multiply-add counts as one."""
    if pieces := decompose(node):
        return sum(map(_operations, pieces))
    size = sum(y.size for y in node.outputs)
    if node.op == "matmul":
        return size * node.inputs[0].shape[-1]
    if node.op == "conv2d":
        return size * math.prod(node.inputs[1].shape[1:])
    if "window" in node.attrs:
        return size * int(math.prod(node.attrs["window"]))
    return 0 if is_view(node) else max(size, node.inputs[0].size if node.op.startswith("reduce") else 0)
