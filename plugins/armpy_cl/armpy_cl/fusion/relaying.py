"""Joins a GPU's neighbouring kernels into relays, where the host would take longer than they do."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from armpy_cl.codegen.kernel import Launch
from armpy_cl.codegen.region import Region
from armpy_cl.fusion.runs import as_one
from armpy_cl.kernels import chains, region_of, relays, windows
from armpy_cl.kernels.gpu_tiles import Method
from armpy_cl.kernels.work import work_of
from armpy_cl.target import Target
from armpy_core import Graph, UnsupportedError
from armpy_core.backend import Node, typical_size

Planning: TypeAlias = Callable[[Node], list[Launch]]

# For each compute unit. With more work a kernel outlasts its launch, and takes up to a third longer in a
# relay, where groups that wait upset the even spread of those that work.
_MOST_WORK, _MOST_WORK_OF_HALVES = 1 << 18, 1 << 22
_MOST_GROUPS = 4
_MOST_GROWTH = 16  # Inputs that take a step this far beyond its work get another plan.
_MOST_TAPS = 25  # A larger window needs so many registers that few groups would fit.
# A relay is a program of its own. From the first number on it ends before a kernel that it already has, so
# that a model's repeated blocks get the same one.
_ENOUGH_STEPS, _MOST_STEPS = 4, 8


def relay(graph: Graph, target: Target, plan: Planning) -> Graph:
    """`graph` is grouped and paired already."""
    kernels = [node for node in graph.nodes if node.op != "reshape"]
    if len(kernels) < 2 or not target.has("relays"):
        return graph
    steps = {node: _steps(node, target, plan) for node in kernels}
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


def _steps(node: Node, target: Target, plan: Planning) -> list[Launch]:
    """A node's launches, or none if it is better launched alone."""
    regions = [region_of(each) for each in node.attrs.get("pair", (node,))]
    if "members" in node.attrs or any(map(_is_large_window, regions)):
        return []
    try:
        steps = plan(node)
    except UnsupportedError:
        return []
    most = _MOST_WORK_OF_HALVES if steps[-1].variant in ("matrix_units", "warpgroups") else _MOST_WORK
    work, most = sum(map(work_of, regions)), most * target.compute_units
    # The second comparison leaves a guard, so loose that a decoder's cache seldom outgrows it.
    is_light = typical_size(work) <= most and work <= _MOST_GROWTH * most
    return steps if is_light and all(map(relays.can_be_step, steps)) else []


def _is_large_window(region: Region) -> bool:
    is_window = region.op == "conv2d" and windows.is_depthwise(region.anchor)
    return is_window and math.prod(region.anchor.inputs[1].shape[1:]) > _MOST_TAPS


def _may_join(earlier: Sequence[Sequence[Launch]], own: Sequence[Launch], target: Target) -> bool:
    before = [step for steps in earlier for step in steps]
    if not (own and all(earlier)) or len(steps := [*before, *own]) > _MOST_STEPS:
        return False
    if len(before) >= _ENOUGH_STEPS and own[0].source in (step.source for step in before):
        return False
    # Every group gets the most local memory that any needs, and a step's groups should still run at once.
    room = (Method.WARPGROUPS if target.is_hopper else Method.MATRIX_UNITS).local_bytes
    at_once = min(room // max(1, *(step.local_bytes for step in steps)), _MOST_GROUPS)
    groups = max(typical_size(math.prod(relays.groups_of(step))) for step in steps)
    return groups <= at_once * target.compute_units
