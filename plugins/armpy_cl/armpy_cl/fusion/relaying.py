"""Joins a GPU's neighbouring kernels into relays, where the host would take longer than they do."""

import math
from collections.abc import Sequence

from armpy_cl.codegen.kernel import Launch
from armpy_cl.codegen.region import Region
from armpy_cl.fusion.runs import as_one
from armpy_cl.kernels import chains, launches_of, region_of, relays, windows
from armpy_cl.kernels.work import work_of
from armpy_cl.target import Target
from armpy_core import Graph, UnsupportedError
from armpy_core.backend import Node, typical_size

# For each compute unit. With more work a kernel outlasts its launch, and takes up to a third longer in a
# relay, where groups that wait upset the even spread of those that work.
_MOST_WORK, _MOST_WORK_OF_HALVES = 1 << 18, 1 << 22
_MOST_GROUPS, _LOCAL_BYTES = 4, 224 << 10
_MOST_TAPS = 25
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
        earlier = [steps[each] for each in runs[-1] if each in steps]
        if node in steps and not _may_join(earlier, steps[node], target):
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
    regions = [region_of(each) for each in node.attrs.get("pair", (node,))]
    if "chain" in node.attrs or any(map(_needs_many_registers, regions)):
        return []
    try:
        steps = launches_of(node, target)
    except UnsupportedError:
        return []
    most = _MOST_WORK_OF_HALVES if steps[-1].variant in ("matrix_units", "warpgroups") else _MOST_WORK
    is_light = sum(typical_size(work_of(region)) for region in regions) <= most * target.compute_units
    return steps if is_light and all(map(relays.can_be_step, steps)) else []


def _needs_many_registers(region: Region) -> bool:
    """Every group of the relay would get as many."""
    is_window = region.op == "conv2d" and windows.is_depthwise(region.anchor)
    return is_window and math.prod(region.anchor.inputs[1].shape[1:]) > _MOST_TAPS


def _may_join(earlier: Sequence[Sequence[Launch]], own: Sequence[Launch], target: Target) -> bool:
    before = [step for steps in earlier for step in steps]
    if not (own and all(earlier)) or len(steps := [*before, *own]) > _MOST_STEPS:
        return False
    if len(before) >= _ENOUGH_STEPS and own[0].source in (step.source for step in before):
        return False
    # Every group gets the most local memory that any needs, and a step's groups should still run at once.
    at_once = min(_LOCAL_BYTES // max(1, *(step.local_bytes for step in steps)), _MOST_GROUPS)
    groups = max(typical_size(math.prod(relays.groups_of(step))) for step in steps)
    return groups <= at_once * target.compute_units
