"""Joins a GPU's neighbouring kernels into relays, where the host would take longer than they do."""

import math
from collections.abc import Sequence

from armpy_cl.codegen.kernel import Launch
from armpy_cl.fusion.runs import as_one
from armpy_cl.kernels import chains, launches_of, region_of, relays
from armpy_cl.kernels.work import work_of
from armpy_cl.target import Target
from armpy_core import Graph, UnsupportedError
from armpy_core.backend import Node, typical_size

# For each compute unit. Beyond these a kernel outlasts its launch, or misses the room that it has by itself.
_MOST_WORK = 1 << 22
_MOST_GROUPS = 4
# A relay is a program of its own. From the first number on it ends before a kernel that it already has, so
# that a model's repeated blocks get the same one.
_ENOUGH_STEPS, _MOST_STEPS = 4, 8


def relay(graph: Graph, target: Target) -> Graph:
    """`graph` is grouped and paired already."""
    kernels = [node for node in graph.nodes if node.op != "reshape"]
    if len(kernels) < 2 or not target.has("relays"):
        return graph
    steps = {node: _steps(node, target) for node in kernels}
    runs: list[list[Node]] = [[]]
    for node in graph.nodes:
        if node in steps and not _may_join([steps[each] for each in runs[-1] if each in steps], steps[node]):
            runs.append([])
        runs[-1].append(node)
    nodes: list[Node] = []
    for run in runs:
        joined = [step for node in run for step in steps.get(node, ())]
        is_several = sum(node in steps for node in run) > 1
        nodes += (
            as_one(graph, run, "relay", {"planned": chains.Planned(target, joined)})[1] if is_several else run
        )
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


def _steps(node: Node, target: Target) -> list[Launch]:
    """A node's launches, or none if it is better launched alone."""
    work = sum(typical_size(work_of(region_of(each))) for each in node.attrs.get("pair", (node,)))
    if "chain" in node.attrs or work > _MOST_WORK * target.compute_units:
        return []
    try:
        steps = launches_of(node, target)
    except UnsupportedError:
        return []
    groups = max(typical_size(math.prod(relays.groups_of(step))) for step in steps)
    return (
        steps if groups <= _MOST_GROUPS * target.compute_units and all(map(relays.can_be_step, steps)) else []
    )


def _may_join(earlier: Sequence[Sequence[Launch]], own: Sequence[Launch]) -> bool:
    sources = [step.source for steps in earlier for step in steps]
    if not (own and all(earlier)) or len(sources) + len(own) > _MOST_STEPS:
        return False
    return len(sources) < _ENOUGH_STEPS or own[0].source not in sources
