"""Lets a stream's step write only what it adds to a cache.

Such a cache lies as [length, outer, inner], whichever of its axes grows. So a longer one starts with the
shorter, and a step that fails has overwritten nothing.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from armpy_core.graph import Graph, Node, Shape, Tensor, TensorInfo, is_symbolic, same_size
from armpy_core.graph.graph import needed_nodes


class Cache(NamedTuple):
    """The output that a state input becomes, the axis along which it grows, and its sizes after the step."""

    output: str
    axis: int
    shape: Shape
    nbytes: int
    dtype: np.dtype[Any]


def appending(
    graph: Graph, feedback: Mapping[str, str], shapes: Mapping[str, Shape]
) -> tuple[Graph, dict[str, Cache]]:
    """The graph with an `append` for each state that it only lengthens, and those by their inputs' names."""
    caches, outputs, rewritten = {}, dict(graph.outputs), {node: [node] for node in graph.nodes}
    for name, later in feedback.items():
        x, y = graph.inputs.get(name), graph.outputs[later]
        is_taken = outputs[later] is not y  # By another state that the same output feeds.
        if is_taken or y.ndim != len(shapes[name]) or not (last := graph.producer(y)):
            continue
        if x is None:
            # An empty cache is no input of the graph, and all of the output is new.
            empty = [i for i, size in enumerate(shapes[name]) if not size]
            axes = [i for i in empty if len(empty) == 1 or is_symbolic(y.shape[i])]
            if len(axes) != 1:
                continue
            axis = axes[0]
            nodes = _appended(y, axis, y.shape[axis], last.name)
            rewritten[last] += nodes
        else:
            axis = next((i for i in range(x.ndim) if not same_size(x.shape[i], y.shape[i])), 0)
            if not (concat := _lengthening(graph, x, y, axis)):
                continue
            nodes = _appended(concat.inputs[1], concat.attrs["axis"], y.shape[axis], concat.name)
            usual = _swapped(nodes[-1].output, concat.name)
            whole = Node(
                "reshape", usual.outputs, concat.outputs, {"shape": concat.output.shape}, concat.name
            )
            rewritten[concat][:1] = [*nodes, usual, whole]
        caches[name], outputs[later] = Cache(later, axis, y.shape, y.info.nbytes, y.dtype), nodes[-1].output
    nodes = [node for each in rewritten.values() for node in each]
    inputs = {name: x for name, x in graph.inputs.items() if name not in caches}
    return Graph(inputs, outputs, needed_nodes(nodes, outputs.values())), caches


def stored_shape(shape: Shape, axis: int) -> Shape:
    outer, length, inner = _parted(shape, axis)
    return length, outer, inner


def _parted(shape: Shape, axis: int) -> Shape:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _lengthening(graph: Graph, x: Tensor, y: Tensor, axis: int) -> Node | None:
    """The concat that makes `y` of `x` and something after it along `axis`, if nothing else reads `x`."""
    before, after = x, y
    while (node := graph.sole_consumer(before)) and node.op == "reshape":
        before = node.output
    while (last := graph.producer(after)) and last.op == "reshape":
        after = last.inputs[0]
    if not (node and node is last and node.op == "concat" and len(node.inputs) == 2):
        return None
    is_alike = x.ndim and all(
        same_size(_parted(outside.shape, axis), _parted(inside.shape, node.attrs["axis"]))
        for outside, inside in ((x, before), (y, after))
    )
    return node if is_alike and node.inputs[1] is not before and not node.inputs[1].is_constant else None


def _appended(new: Tensor, axis: int, length: int, name: str) -> list[Node]:
    outer, _, inner = shape = _parted(new.shape, axis)
    parted = Node("reshape", (new,), (_like(new, shape),), {"shape": shape}, name)
    stored = _swapped(parted.output, name)
    return [parted, stored, Node("append", (stored.output,), (_like(new, (length, outer, inner)),), {}, name)]


def _swapped(x: Tensor, name: str) -> Node:
    y = _like(x, (x.shape[1], x.shape[0], x.shape[2]))
    if any(same_size(size, 1) for size in x.shape[:2]):
        return Node("reshape", (x,), (y,), {"shape": y.shape}, name)
    return Node("transpose", (x,), (y,), {"perm": (1, 0, 2)}, name)


def _like(x: Tensor, shape: Shape) -> Tensor:
    return Tensor(TensorInfo(shape, x.dtype, x.info.quantization))
