"""Decides which nodes share a kernel.

An anchor first takes the elementwise nodes after it as its epilogue. Then, from the outputs backwards, each
kernel takes in what it can of the nodes before it, and whatever it cannot becomes another kernel.
"""

from __future__ import annotations

import heapq
from dataclasses import replace

from armpy_cl.codegen.views import VIEW_OPS, identity, view_of
from armpy_cl.kernels import ANCHORS, EXPRESSION_OPS, attention
from armpy_cl.sizes import is_multiple
from armpy_core import Graph
from armpy_core.backend import Node, Tensor, fuse, is_elementwise, same_size, typical_size

# These bound a kernel's arguments, of which a device need take only 1,024 bytes.
_MOST_NODES = 96
_MOST_OPERANDS = 12

_READ_THROUGH_STRIDES = ("matmul", "conv2d", "max_pool2d", "sum_pool2d")
# A product packs its second operand first.
_READ_ONCE = ("concat", "pad", "matmul", "conv2d", "block_matmul", "append")
_READ_OFTEN = (*attention.OPS, "top_k")
_FEW_CHANNELS = 4
_WIDEST_VECTOR = 16


def group(graph: Graph) -> Graph:
    order = {node: i for i, node in enumerate(graph.nodes)}
    claimed: set[Node] = set()
    epilogues: dict[Node, list[Node]] = {}
    for anchor in (node for node in graph.nodes if node.op in ANCHORS):
        members = _with_epilogue(graph, order, anchor, claimed)
        claimed.update(members)
        epilogues[members[-1]] = members

    needed, kernels = set(graph.outputs.values()), []
    for node in reversed(graph.nodes):
        if node.output not in needed:
            continue
        if node in epilogues or node.op != "reshape":
            members = epilogues.get(node, [node])
            nodes = _Kernel(graph, order, claimed, members).grown()
            node = (
                replace(fuse(f"fused_{members[0].op}", nodes), name=members[0].name)
                if len(nodes) > 1
                else node
            )
        kernels.append(node)
        needed.update(node.inputs)
    return Graph(graph.inputs, graph.outputs, tuple(reversed(kernels)))


def _is_addressed(tensor: Tensor) -> bool:
    """A constant of one element is passed by value."""
    return tensor.size > 1 or not tensor.is_constant


def _with_epilogue(graph: Graph, order: dict[Node, int], anchor: Node, claimed: set[Node]) -> list[Node]:
    """The longest run of nodes from `anchor` on of which only the last result is needed elsewhere."""
    if anchor.op == "scatter":
        return [anchor]
    after = graph.sole_consumer(anchor.output)
    if (
        anchor.op in attention.OPS
        and after
        and after.op == "transpose"
        and after.attrs["perm"][-1] == after.output.ndim - 1
    ):
        return [anchor, after]
    members, best, operands = [anchor], 1, 0
    is_moved = is_joined = False
    made, waiting = {anchor.output}, set(graph.consumers(anchor.output))
    while waiting and not graph.is_output(members[-1].output) and len(members) < _MOST_NODES:
        node = min(waiting, key=order.__getitem__)
        is_lookup = node.op == "gather" and node.inputs[0].is_constant and node.inputs[0].ndim == 1
        moves = not is_moved and waiting == {node} and _moves_rows(anchor, node)
        fits = node.op == "reshape" or is_lookup or moves or is_elementwise(node)
        operands += sum(x not in made and _is_addressed(x) for x in node.inputs)
        if (
            not fits
            or node in claimed
            or not same_size(node.output.size, anchor.output.size)
            or operands > _MOST_OPERANDS
        ):
            break
        members.append(node)
        made.add(node.output)
        waiting.remove(node)
        # A reader takes a transpose for nothing, unless it must add something too.
        is_moved |= moves
        is_joined |= is_moved and any(x not in made and not x.is_constant for x in node.inputs)
        if not waiting and node.op != "reshape" and (is_joined or not is_moved):
            best = len(members)
        waiting.update(graph.consumers(node.output))
    return members[:best]


def _moves_rows(anchor: Node, node: Node) -> bool:
    """Whether it is a transpose that a product can follow by storing whole vectors elsewhere."""
    if anchor.op != "matmul" or node.op != "transpose" or node.attrs["perm"][-1] != node.output.ndim - 1:
        return False
    width = node.output.shape[-1]
    return same_size(width, anchor.output.shape[-1]) and is_multiple(width, _WIDEST_VECTOR)


class _Kernel:
    """Grows a kernel towards the graph's inputs."""

    def __init__(self, graph: Graph, order: dict[Node, int], claimed: set[Node], members: list[Node]) -> None:
        self._graph, self._order, self._claimed = graph, order, claimed
        self._members = set(members)
        self._operands: set[Tensor] = set()
        self._views = 0
        self._in_memory: set[Tensor] = set()
        # Read often or by other kernels too, so that only a view of something in memory is worth taking in.
        self._views_only: set[Tensor] = set()
        self._candidates: list[int] = []
        if members[0].op in _READ_THROUGH_STRIDES:
            self._take_strided(members[0].inputs[0])
        for node in members:
            self._look_behind(node)

    def grown(self) -> list[Node]:
        while self._candidates:
            node = self._graph.nodes[-heapq.heappop(self._candidates)]
            if node not in self._members and self._can_take(node):
                self._members.add(node)
                self._look_behind(node)
        return sorted(self._members, key=self._order.__getitem__)

    def _take_strided(self, operand: Tensor) -> None:
        """Take in the views before a heavy operand, while each axis has a stride and channels are dense."""
        index, tensor, passed = identity(operand.size), operand, []
        source = operand
        while (node := self._graph.producer(tensor)) and node.op in VIEW_OPS and node not in self._claimed:
            if not (merged := index.then(view_of(node))):
                break
            index, tensor = merged, node.inputs[0]
            passed.append(node)
            strides = index.strides(operand.shape)
            if strides and (strides[-1] == 1 or (operand.shape[-1] <= _FEW_CHANNELS and strides[-1] >= 0)):
                self._members.update(passed)
                source = tensor
        self._in_memory.add(source)

    def _is_exclusive(self, tensor: Tensor) -> bool:
        graph = self._graph
        return not (tensor in self._views_only or graph.is_output(tensor)) and self._members.issuperset(
            graph.consumers(tensor)
        )

    def _can_take(self, node: Node) -> bool:
        if node.op not in EXPRESSION_OPS or node in self._claimed or node.output in self._in_memory:
            return False
        if node.op == "reshape":
            return True
        operands = self._operands.union(filter(_is_addressed, node.inputs)) - {node.output}
        if len(self._members) >= _MOST_NODES or len(operands) + self._views / 2 > _MOST_OPERANDS:
            return False
        if node.op == "gather" and self._graph.producer(node.inputs[0]) in self._members:
            return False
        return node.op in VIEW_OPS or self._is_exclusive(node.output)

    def _look_behind(self, node: Node) -> None:
        self._views += not (node.op == "reshape" or is_elementwise(node))
        self._operands.discard(node.output)
        self._operands.update(
            x for x in node.inputs if _is_addressed(x) and self._graph.producer(x) not in self._members
        )
        if node.op == "gather":
            self._in_memory.add(node.inputs[0])
        is_shared_view = (
            node.op in VIEW_OPS and len(self._members) > 1 and not self._is_exclusive(node.output)
        )
        for x in node.inputs:
            is_repeated = (
                1 < typical_size(x.size) < typical_size(node.output.size) and node.op not in _READ_ONCE
            )
            if is_shared_view or is_repeated or node.op in _READ_OFTEN:
                self._views_only.add(x)
            if producer := self._graph.producer(x):
                heapq.heappush(self._candidates, -self._order[producer])
