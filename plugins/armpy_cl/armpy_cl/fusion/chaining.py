"""Joins runs of kernels that are so small that launching them costs more than their work."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from armpy_cl.codegen.kernel import Launch
from armpy_cl.kernels import chains, recurrent, region_of, scans, steps_of
from armpy_cl.target import Target
from armpy_core import Graph
from armpy_core.backend import Node, Tensor, fuse

# Work is counted in multiplications. With more than this, the other compute units gain more than a launch
# costs. The GPU's limits are estimates of what takes one of them about 8 µs.
_MOST_CPU_WORK = 1 << 19
_MOST_GPU_WORK = 1 << 18
_MOST_GPU_PRODUCTS = 1 << 16  # Neighbouring work-items do not read neighbouring operands.
_MOST_GPU_WORK_PER_ITEM = 2560
_WORK_PER_ELEMENT = 4
_WORK_PER_GATE = 24
_WORK_PER_RANKED = 64
# A chain needs a program of its own, which a few launches are not worth.
_FEWEST_KERNELS = 6
_MOST_KERNELS = 512  # Far from any watchdog.


def chain(graph: Graph, target: Target) -> Graph:
    """`graph` is grouped already."""
    steps = {node: _small_steps(node, target) for node in graph.nodes}
    nodes: list[Node] = []
    for is_small, alike in groupby(graph.nodes, lambda node: steps[node] is not None):
        run = list(alike)
        nodes += _chained(graph, run, steps) if is_small else run
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


def _small_steps(node: Node, target: Target) -> list[Launch] | None:
    """The node's launches as steps of a chain, if it is small enough."""
    if node.op == "reshape":
        return []
    region = region_of(node)
    tensors = (x for piece in region.producers.values() for x in (*piece.inputs, piece.output))
    # A size that varies from run to run may turn out large.
    if not all(isinstance(size, int) for x in tensors for size in x.shape):
        return None
    products = _products(region.anchor) if region.op else 0
    elements = region.output.size * sum(piece.op != "reshape" for piece in region.producers.values())
    work = products + (elements + (_scanned(region.anchor) if region.op else 0)) * _WORK_PER_ELEMENT
    if work > (_MOST_CPU_WORK if target.cpu_schedule else _MOST_GPU_WORK):
        return None
    steps = steps_of(node, target)
    if not all(step.group_size == step.rounds == 1 and len(step.groups) <= 2 for step in steps):
        return None
    if target.cpu_schedule:
        return steps
    per_item = work // min(math.prod(steps[-1].groups), chains.threads_of(target))
    if region.op == "scatter":
        # Its copy is shared out well. Unless the updates are too, each work-item looks at every index.
        indices = region.anchor.inputs[1]
        per_item = 0 if scans.are_distinct(region.anchor) else indices.size * _WORK_PER_ELEMENT
    return steps if products <= _MOST_GPU_PRODUCTS and per_item <= _MOST_GPU_WORK_PER_ITEM else None


def _scanned(node: Node) -> int:
    return node.inputs[2 if node.op == "scatter" else 0].size


def _products(node: Node) -> int:
    """The work of an anchor, beyond reading and writing each element once."""
    x, last, y = node.inputs[0], node.inputs[-1], node.output
    if node.op == "matmul":
        return y.size * x.shape[-1]
    if node.op == "conv2d":
        return y.size * last.size // last.shape[0]
    if node.op == "attention":
        return (x.size + y.size) * node.inputs[1].shape[-2]
    if node.op in recurrent.GATES:
        return x.size * (y.shape[-1] + _WORK_PER_GATE)
    if node.op == "top_k":
        return x.size * _WORK_PER_RANKED
    return y.size * math.prod(node.attrs["window"]) if "window" in node.attrs else 0


def _chained(graph: Graph, run: list[Node], steps: Mapping[Node, list[Launch] | None]) -> list[Node]:
    """Nodes that do what `run` does. Reshapes stay views: of what a chain reads, or of what it writes."""
    kernels = [node for node in run if node.op != "reshape"]
    if len(kernels) < _FEWEST_KERNELS:
        return run
    inside, roots = set(run), {node.output: node.output for node in kernels}
    for node in run:
        if node.op == "reshape" and node.inputs[0] in roots:
            roots[node.output] = roots[node.inputs[0]]
    members = [node for node in run if node.output in roots]
    wanted = [y for y in roots if graph.is_output(y) or not inside.issuperset(graph.consumers(y))]
    inputs = dict.fromkeys(x for node in members for x in node.inputs if x not in roots)
    outputs = list(dict.fromkeys(roots[y] for y in wanted))

    used = (memory for node in kernels for step in steps[node] or () for memory in step.buffers)
    arguments = chains.own_buffers(used, {*inputs, *outputs})
    if len(kernels) > _MOST_KERNELS or len(arguments) > chains.MOST_OWN_BUFFERS:
        half = len(run) // 2
        return _chained(graph, run[:half], steps) + _chained(graph, run[half:], steps)

    # Several kernels may have taken in one view, and another may read it from memory.
    pieces: dict[Tensor, Node] = {}
    for node in members:
        pieces |= {y: p for y, p in region_of(node).producers.items() if not (y in pieces or y in inputs)}
    whole = fuse("chain", list(pieces.values()), {"chain": tuple(members)}, outputs, inputs=list(inputs))
    views = [
        replace(node, inputs=(roots[node.output],))
        for node in members
        if node.op == "reshape" and node.output in wanted
    ]
    return [*(node for node in run if node.output not in roots), replace(whole, name=kernels[0].name), *views]
