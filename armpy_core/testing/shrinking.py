"""Cuts a failing example down, to fewer nodes and then to smaller tensors, while it fails in the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from armpy_core.backend.partitions import subgraph
from armpy_core.errors import ModelError
from armpy_core.graph import Array, Graph, Tensor
from armpy_core.graph.graph import needed_nodes
from armpy_core.testing.expected import expected
from armpy_core.testing.variants import Example, corner, with_sizes

# Each attempt may compile.
_MOST_ATTEMPTS = 60


def shrink(example: Example, fails: Callable[[Example], object]) -> Example:
    """The smallest that was found, which is `example` itself if nothing smaller fails."""
    attempts = iter(range(_MOST_ATTEMPTS))
    for smaller in (_with_fewer_nodes, _with_smaller_tensors):
        while found := next((x for x, _ in zip(smaller(example), attempts, strict=False) if fails(x)), None):
            example = found
    return example


def _with_fewer_nodes(example: Example) -> Iterator[Example]:
    """Without the last nodes or the first, in ever shorter runs, and then with one output alone."""
    graph = example.graph
    values = _values(example) if len(graph.nodes) > 1 else {}
    count = len(graph.nodes) // 2
    while count:
        for kept in (graph.nodes[:-count], graph.nodes[count:]):
            yield _fed(subgraph(graph, kept), values)
        count //= 2
    for name, y in graph.outputs.items():
        if 0 < len(kept := needed_nodes(graph.nodes, [y])) < len(graph.nodes):
            yield _fed(subgraph(Graph(graph.inputs, {name: y}, kept), kept), values)


def _fed(graph: Graph, values: Mapping[Tensor, Array]) -> Example:
    return Example(graph, {name: values[x] for name, x in graph.inputs.items()})


def _values(example: Example) -> dict[Tensor, Array]:
    """A right value for each tensor, so that any of them can become an input."""
    values = {x: example.inputs[name] for name, x in example.graph.inputs.items()}
    for node in example.graph.nodes:
        ((low, high),) = expected([node], values, node.outputs, "float32")
        with np.errstate(all="ignore"):
            middle = (low + high) / 2 if node.output.dtype.kind == "f" else low
            values[node.output] = np.array(middle, node.output.dtype, order="C")
    return values


def _with_smaller_tensors(example: Example) -> Iterator[Example]:
    """Axes of one length shrink together, since they mostly must match."""
    lengths = {n for node in example.graph.nodes for x in node.inputs for n in x.shape if n > 1}
    changes = [(n, shorten(n)) for shorten in _SHORTENINGS for n in sorted(lengths, reverse=True)]
    for old, new in dict.fromkeys(changes):
        try:
            graph = with_sizes(example.graph, _replacing(old, new), cut_constants=True)
        except ModelError:
            continue
        if all(node.output.size and _has_its_scales(node.inputs) for node in graph.nodes):
            yield Example(
                graph, {name: corner(example.inputs[name], x.shape) for name, x in graph.inputs.items()}
            )


_SHORTENINGS: tuple[Callable[[int], int], ...] = (lambda n: 1, lambda n: (n + 1) // 2, lambda n: n - 1)


def _replacing(old: int, new: int) -> Callable[[int], int]:
    return lambda n: new if n == old else n


def _has_its_scales(tensors: tuple[Tensor, ...]) -> bool:
    pairs = ((x, x.info.quantization) for x in tensors)
    return all(len(q.scale) == x.shape[q.axis] for x, q in pairs if q and q.axis is not None)
