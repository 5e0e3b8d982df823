"""Copies of a graph with other sizes, or with fewer nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from armpy_core.graph import Array, Graph, Node, Sizes, Tensor, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.ops import OPS
from armpy_core.readers.graphs import unfused
from armpy_core.tools.observing import info_at


class Example(NamedTuple):
    """A graph of concrete sizes, and a value for each of its inputs."""

    graph: Graph
    inputs: Mapping[str, Array]


def example_of(node: Node, values: Mapping[Tensor, Array], sizes: Sizes) -> Example:
    """What `node` stands for at these sizes, in tensors of its own."""
    copies: dict[Tensor, Tensor] = {}

    def copy(x: Tensor) -> Tensor:
        return x if x.is_constant else copies.setdefault(x, Tensor(info_at(sizes, x)))

    pieces = tuple(
        Node(p.op, (*map(copy, p.inputs),), (copy(p.output),), sizes.attrs(p.attrs), p.name)
        for p in unfused([node])
    )
    fed = {f"x{i}": x for i, x in enumerate(x for x in dict.fromkeys(node.inputs) if not x.is_constant)}
    outputs = {f"y{i}": copy(y) for i, y in enumerate(node.outputs)}
    graph = Graph({name: copy(x) for name, x in fed.items()}, outputs, pieces)
    return Example(graph, {name: values[x] for name, x in fed.items()})


def with_sizes(graph: Graph, new_size: Callable[[int], int], cut_constants: bool = False) -> Graph:
    """Each size of the inputs, and in attributes, is replaced. Raises ModelError if the nodes then misfit."""
    copies = {
        x: Tensor(TensorInfo(map(new_size, x.shape), x.dtype, x.info.quantization))
        for x in graph.inputs.values()
    }

    def copy(x: Tensor) -> Tensor:
        if x.is_constant and cut_constants:
            return constant(corner(x.value, (*map(new_size, x.shape),)), x.info.quantization)
        return copies.get(x, x)

    nodes = []
    for node in graph.nodes:
        inputs, attrs = (*map(copy, node.inputs),), dict(node.attrs)
        if "shape" in attrs:
            attrs["shape"] = (*map(new_size, attrs["shape"]),)
        if cut_constants and "groups" in attrs:
            attrs["groups"] = new_size(attrs["groups"])
        info, attrs = OPS[node.op].infer(*(x.info for x in inputs), **attrs)
        copies[node.output] = Tensor(info)
        nodes.append(Node(node.op, inputs, (copies[node.output],), attrs, node.name))
    named = ({name: copy(x) for name, x in side.items()} for side in (graph.inputs, graph.outputs))
    return Graph(next(named), next(named), tuple(nodes))


def corner(array: Array, shape: tuple[int, ...]) -> Array:
    return np.array(array[tuple(slice(n) for n in shape)], order="C")
