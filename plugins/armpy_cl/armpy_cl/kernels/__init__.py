"""Turns a node, fused or not, into launches. Each module here plans one family of kernels."""

from collections.abc import Callable
from typing import Any

from armpy_cl.codegen.formulas import ELEMENTWISE_OPS
from armpy_cl.codegen.kernel import Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.views import VIEW_OPS
from armpy_cl.kernels import (
    attention,
    blocks,
    chains,
    convolution,
    decoding,
    maps,
    matmul,
    pairs,
    recurrent,
    reductions,
    relays,
    scans,
    selection,
    windows,
)
from armpy_cl.kernels.leads import Lead
from armpy_cl.kernels.variants import Family
from armpy_cl.target import Target
from armpy_core.backend import Node

# What an expression can compute, anywhere in a kernel.
EXPRESSION_OPS = ELEMENTWISE_OPS | VIEW_OPS | {"gather", "pad", "concat"}

# What needs a kernel of its own. A fused node has at most one of these, its anchor, unless it is a pair.
ANCHORS: dict[str, Callable[[Region, Target], list[Launch]]] = {
    "matmul": matmul.plan,
    "block_matmul": blocks.plan,
    "conv2d": convolution.plan,
    **dict.fromkeys(attention.OPS, attention.plan),
    "append": maps.plan_append,
    "scatter": scans.plan_scatter,
    **dict.fromkeys(("max_pool2d", "sum_pool2d"), windows.plan),
    **dict.fromkeys(("softmax", "layer_norm"), reductions.plan_normalization),
    **dict.fromkeys(reductions.COMBINATIONS, reductions.plan),
    **dict.fromkeys(("argmax", "argmin", "cumsum"), scans.plan),
    **dict.fromkeys(recurrent.GATES, recurrent.plan),
    "top_k": selection.plan_top_k,
    "gather_along": selection.plan_gather_along,
}

FAMILIES: tuple[Family[Any], ...] = (
    matmul.PRODUCTS,
    windows.WINDOWS,
    attention.ATTENTIONS,
    blocks.BLOCK_PRODUCTS,
    decoding.DECODINGS,
)


def region_of(node: Node) -> Region:
    nodes = node.subgraph.nodes if node.subgraph else (node,)
    return Region(nodes, next((each for each in reversed(nodes) if each.op in ANCHORS), None))


def steps_of(node: Node, target: Target, workers: int) -> list[Launch]:
    """The launches that stand for a node in a chain."""
    return (
        []
        if node.op == "reshape"
        else launches_of(node, chains.step_target(target, region_of(node).op, workers))
    )


def _joined_launches(node: Node, target: Target) -> list[Launch]:
    """Of a chain or a relay. Another target than it was planned for may have its members launched apart."""
    planned, members = node.attrs["planned"], node.attrs["members"]
    if node.op == "chain" and target.chains:
        steps = planned.steps
        if planned.target is not target:
            steps = [step for member in members for step in steps_of(member, target, node.attrs["workers"])]
        return [chains.plan(node, steps, target)]
    if planned.target is target:
        return [relays.plan(chains.through_reshapes(planned.steps, members))]
    apart = [launch for member in members if member.op != "reshape" for launch in launches_of(member, target)]
    return chains.through_reshapes(apart, members)


def launches_of(node: Node, target: Target) -> list[Launch]:
    if "members" in node.attrs:
        return _joined_launches(node, target)
    if "pair" in node.attrs:
        first, second = node.attrs["pair"]
        together = pairs.plan(Lead(region_of(first), first.output in node.outputs), region_of(second), target)
        return together or launches_of(first, target) + launches_of(second, target)
    region = region_of(node)
    if decoding.takes(region, target):
        return decoding.plan(region, target)
    return (ANCHORS[region.op] if region.op else maps.plan)(region, target)
