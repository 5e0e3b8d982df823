"""Rebuilds a graph node by node, and offers each node, old or new, to a set of rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from armpy_core.graph import Graph, Node, Tensor, TensorInfo
from armpy_core.graph.graph import needed_nodes
from armpy_core.ops import OPS, Op
from armpy_core.ops.builder import MatchingBuilder


@dataclass(frozen=True)
class Rule:
    """`apply(rewriter, node)` builds a tensor to stand for the node's output, or returns None.

    The node is not in the graph yet, and its inputs are already rewritten. It is never one that the builder
    folds.
    """

    ops: tuple[str, ...]
    apply: Callable[[Rewriter, Node], Tensor | None]


def rule(*ops: str) -> Callable[[Callable[[Rewriter, Node], Tensor | None]], Rule]:
    return lambda apply: Rule(ops, apply)


class Rewriter(MatchingBuilder):
    def __init__(self, rules: tuple[Rule, ...]) -> None:
        super().__init__()
        self._rules = _by_operator(rules)
        self._readers: Counter[Tensor] = Counter()

    def is_private(self, tensor: Tensor) -> bool:
        """Whether at most one node of the old graph reads what `tensor` stands for."""
        return self._readers[tensor] <= 1

    def _add(self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any], info: TensorInfo) -> Tensor:
        rules = self._rules.get(op.name)
        folds = (op.evaluate or op.decompose) and all(x.is_constant for x in inputs)
        if rules and info.size and not folds:
            node = Node(op.name, inputs, (Tensor(info),), attrs)
            for each in rules:
                if (result := each.apply(self, node)) is not None:
                    assert (result.shape, result.dtype) == (info.shape, info.dtype), each.apply.__name__
                    return result
        return super()._add(op, inputs, attrs, info)


def rewrite(graph: Graph, rules: tuple[Rule, ...]) -> Graph:
    b = Rewriter(rules)
    new: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        b._node_name = node.name
        old = node.output
        inputs = tuple([new.get(x, x) for x in node.inputs])
        new[old] = b._add(OPS[node.op], inputs, dict(node.attrs), old.info)
        b._readers[new[old]] += len(graph.consumers(old)) + graph.is_output(old)
    outputs = {name: new.get(tensor, tensor) for name, tensor in graph.outputs.items()}
    return Graph(graph.inputs, outputs, needed_nodes(b._nodes, outputs.values()))


def scalar(tensor: Tensor) -> float | None:
    """The value of a constant with one element."""
    return float(tensor.value.item()) if tensor.is_constant and tensor.size == 1 else None


def either_order(operands: Sequence[Tensor]) -> Iterable[tuple[Tensor, Tensor]]:
    first, second = operands
    return (first, second), (second, first)


@cache
def _by_operator(rules: tuple[Rule, ...]) -> dict[str, list[Rule]]:
    table: dict[str, list[Rule]] = {}
    for each in rules:
        for op in each.ops:
            table.setdefault(op, []).append(each)
    return table
