"""Joins runs of kernels that are so small that launching them costs more than their work."""

import math
from collections.abc import Collection, Mapping
from itertools import groupby

from armpy_cl.codegen.kernel import MOST_ARGUMENT_BYTES, Launch
from armpy_cl.fusion.runs import as_one
from armpy_cl.kernels import chains, decoding, region_of, scans, steps_of
from armpy_cl.kernels.work import WORK_PER_ELEMENT, products_of, work_of
from armpy_cl.sizes import is_fixed
from armpy_cl.target import Target
from armpy_core import Graph
from armpy_core.backend import Node, same_size, typical_size

# Work is counted in multiplications. With more than this, the other compute units gain more than a launch
# costs. The GPU's limits are estimates of what takes one of them about 8 µs.
_MOST_CPU_WORK = 1 << 19
_MOST_GPU_WORK = 1 << 18
_MOST_GPU_PRODUCTS = 1 << 16  # Neighbouring work-items do not read neighbouring operands.
_MOST_GPU_WORK_PER_ITEM = 2560
# A CPU's cores share the steps of a chain, if the graph's kernels have at most this work on average.
_MOST_SHARED_WORK = 1 << 24
# A chain needs a program of its own, which a few launches are not worth.
_FEWEST_KERNELS = 6
_MOST_KERNELS = 512  # Far from any watchdog.
# Only tensors of one size take turns in an arena, so it needs more memory than the plan's blocks would.
_MOST_ARENA_BYTES = 128 << 20


def chain(graph: Graph, target: Target) -> Graph:
    """`graph` is grouped already."""
    works = {node: work_of(region_of(node)) for node in graph.nodes if node.op != "reshape"}
    if len(works) < _FEWEST_KERNELS:
        return graph
    most = _MOST_CPU_WORK if target.cpu_schedule else _MOST_GPU_WORK
    small = {node for node, work in works.items() if typical_size(work) <= most}
    varying = [node for node, work in works.items() if not is_fixed(work)]
    # Which of those are small changes with the sizes, and each choice would need a program. So they join only
    # where the whole graph is small. The comparison leaves a guard: far larger inputs get another plan.
    is_all_small = target.cpu_schedule and len(small) == len(works)
    workers = 1
    if not (is_all_small and sum(works[node] for node in varying) <= most * len(works)):
        small.difference_update(varying)
        if _pays_to_share(works.values(), target):
            small, workers = set(works), target.compute_units

    steps = {node: _steps(node, works[node], target, workers) for node in works if node in small}
    nodes: list[Node] = []
    for joins, alike in groupby(graph.nodes, lambda node: node.op == "reshape" or bool(steps.get(node))):
        run = list(alike)
        nodes += _chained(graph, run, steps, target, workers) if joins else run
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


def _pays_to_share(works: Collection[int], target: Target) -> bool:
    is_possible = target.cpu_schedule and target.has_c_atomics and target.compute_units > 1
    return is_possible and sum(map(typical_size, works)) <= _MOST_SHARED_WORK * len(works)


def _steps(node: Node, work: int, target: Target, workers: int) -> list[Launch]:
    """A small node's launches as steps of a chain, or none if it is better launched alone."""
    # For one work-group, a block_matmul would need its weights in a second packing.
    is_of_decoder = region_of(node).op in ("block_matmul", "append") or decoding.takes(
        region_of(node), target
    )
    if is_of_decoder and workers == 1:
        return []
    steps = steps_of(node, target, workers)
    if not all(
        step.group_size == 1 and (step.is_optional or same_size(step.rounds, 1)) and len(step.groups) <= 2
        for step in steps
    ):
        return []
    if target.cpu_schedule:
        return steps
    region = region_of(node)
    per_item = work // min(typical_size(math.prod(steps[-1].groups)), chains.threads_of(target))
    if region.op == "scatter":
        # Its copy is shared out well. Unless the updates are too, each work-item looks at every index.
        indices = region.anchor.inputs[1]
        per_item = 0 if scans.are_distinct(region.anchor) else indices.size * WORK_PER_ELEMENT
    products = products_of(region.anchor) if region.op else 0
    return steps if products <= _MOST_GPU_PRODUCTS and per_item <= _MOST_GPU_WORK_PER_ITEM else []


def _chained(
    graph: Graph, run: list[Node], steps: Mapping[Node, list[Launch]], target: Target, workers: int
) -> list[Node]:
    """Nodes that do what `run` does."""
    kernels = [node for node in run if node.op != "reshape"]
    if len(kernels) < _FEWEST_KERNELS:
        return run
    planned = chains.Planned(target, [step for node in kernels for step in steps[node]])
    whole, nodes = as_one(graph, run, "chain", {"workers": workers, "planned": planned})
    launch = chains.plan(whole, planned.steps, target)
    # Its numbers can go into one more buffer.
    if len(kernels) > _MOST_KERNELS or 8 * (len(launch.buffers) + 1) > MOST_ARGUMENT_BYTES:
        halves = run[: len(run) // 2], run[len(run) // 2 :]
        return [node for half in halves for node in _chained(graph, half, steps, target, workers)]
    # The comparison leaves a guard.
    return run if chains.arena_bytes(launch) > _MOST_ARENA_BYTES else nodes
