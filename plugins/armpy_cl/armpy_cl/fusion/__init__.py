"""Rewrites a graph into nodes that are one workload each."""

from dataclasses import replace
from functools import partial

from armpy_cl.fusion.absorbing import absorb
from armpy_cl.fusion.byte_storage import store_in_bytes
from armpy_cl.fusion.chaining import chain
from armpy_cl.fusion.concats import nest_concats
from armpy_cl.fusion.grouping import group
from armpy_cl.fusion.half_storage import store_in_half
from armpy_cl.fusion.pairing import pair
from armpy_cl.fusion.relaying import Planning, relay
from armpy_cl.fusion.siblings import merge_siblings
from armpy_cl.fusion.splitting import split_weights
from armpy_cl.kernels import launches_of
from armpy_cl.target import Target
from armpy_core import Graph


def rewrite(graph: Graph, target_of_plans: Target, plan: Planning | None = None) -> Graph:
    """`plan` gives a node's launches for that target, and may keep them for later."""
    # What is only tried out must not decide how weights are packed.
    target = replace(target_of_plans, packings=None)
    graph = split_weights(merge_siblings(graph), target.largest_buffer)
    graph = nest_concats(graph)
    graph = group(store_in_bytes(graph, target))
    graph = store_in_half(graph) if target.half_storage else graph
    graph = absorb(graph, target)
    graph = chain(graph, target_of_plans) if target.chains else graph
    if target.cpu_schedule:
        return graph
    graph = pair(graph, target)
    plan = plan or partial(launches_of, target=target_of_plans)
    return relay(graph, target_of_plans, plan) if target.chains else graph
