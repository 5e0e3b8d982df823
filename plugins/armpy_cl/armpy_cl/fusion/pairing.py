"""Joins a product with the kernel before it, where a launch costs more than computing that kernel again."""

from dataclasses import replace

from armpy_cl.kernels import pairs, product_gpu, region_of
from armpy_cl.kernels.leads import Lead
from armpy_cl.target import Target
from armpy_core import Graph
from armpy_core.backend import Node, fuse


def pair(graph: Graph, target: Target) -> Graph:
    """`graph` is grouped already. A pair runs in the place of its product, the first reader of the lead."""
    nodes: dict[Node, Node] = {node: node for node in graph.nodes}
    for first in (node for node in graph.nodes if "members" not in node.attrs and len(node.outputs) == 1):
        second = next(iter(graph.consumers(first.output)), None)
        is_free = (
            second and nodes[first] is first and nodes[second] is second and "members" not in second.attrs
        )
        if second and is_free and (both := _paired(graph, first, second, target)):
            nodes[second] = both
            del nodes[first]
    return Graph(graph.inputs, graph.outputs, tuple(nodes.values()))


def _paired(graph: Graph, first: Node, second: Node, target: Target) -> Node | None:
    before, after, link = region_of(first), region_of(second), first.output
    is_kept = not graph.sole_consumer(link)
    if first.op == "reshape" or not (after.op and (lead := Lead.of(before, is_kept))):
        return None
    # Both may take in the same view, but one must not compute what the other reads from memory.
    if after.producers.keys() & first.inputs or before.producers.keys() & second.inputs != {link}:
        return None
    p = pairs.joined(lead, after, target)
    if not (p and product_gpu.lead_pays(p, target)):
        return None
    pieces = before.producers | {y: node for y, node in after.producers.items() if y not in before.producers}
    outputs = [second.output, link][: 1 + is_kept]
    both = fuse(f"fused_{after.op}", list(pieces.values()), {"pair": (first, second)}, outputs)
    return replace(both, name=second.name)
