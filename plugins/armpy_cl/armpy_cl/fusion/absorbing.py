"""Lets the kernels of a language model take in those before them, for a step's time goes to launches.

A block_matmul takes in the mean that normalizes its rows. An attention for a few queries takes in what turns
its queries, and what appends to its keys and values.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from armpy_cl.codegen.kernel import MOST_ARGUMENT_BYTES
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.views import VIEW_OPS, View, identity, view, view_of
from armpy_cl.kernels import decoding, launches_of, region_of
from armpy_cl.target import Target
from armpy_core import Graph
from armpy_core.backend import Node, Tensor, fuse, is_elementwise, same_size


def absorb(graph: Graph, target: Target) -> Graph:
    """`graph` is grouped already. The joined node runs in the place of the last of its kernels."""
    order = {node: i for i, node in enumerate(graph.nodes)}
    nodes = {node: node for node in graph.nodes}
    for last in graph.nodes:
        region = region_of(last)
        if decoding.takes(region, target):
            taken = _appends(graph, order, last, region)
        elif region.op != "block_matmul" or not (taken := _means(graph, last, region)):
            continue
        x, *others = region.anchor.inputs
        # The other operands are read too often to be computed each time.
        wanted = _leaves(region, [x]) | {y for node in taken for y in node.inputs}
        members = _with_maps(graph, order, [last, *taken], wanted - _leaves(region, others))
        if len(members) == 1 or any(nodes.get(node) is not node for node in members):
            continue
        joined = _joined(sorted(members, key=order.__getitem__))
        if joined and all(x.argument_bytes <= MOST_ARGUMENT_BYTES for x in launches_of(joined, target)):
            for node in members[1:]:
                del nodes[node]
            nodes[last] = joined
    return Graph(graph.inputs, graph.outputs, tuple(nodes.values()))


def _means(graph: Graph, product: Node, region: Region) -> list[Node]:
    """The kernel, if there is one, that gives a number for each row of x from a mean over as long a row."""
    x = region.anchor.inputs[0]
    for root in product.inputs:
        node = graph.producer(root)
        if not (node and graph.sole_consumer(root) and (before := region_of(node)).op == "reduce_mean"):
            continue
        terms, axes = before.anchor.inputs[0], before.anchor.attrs["axes"]
        is_by_row = tuple(axes) == (terms.ndim - 1,) and same_size(root.shape, (*terms.shape[:-1], 1))
        fits = same_size(terms.size, x.size) and same_size(terms.shape[-1], x.shape[-1]) and x.shape[-1] > 1
        is_wide = terms.dtype == root.dtype == "float32"
        if is_by_row and fits and is_wide and _reaches_only_its_row(region, root, terms):
            return [node]
    return []


def _reaches_only_its_row(region: Region, root: Tensor, terms: Tensor) -> bool:
    derived = {root}
    for node in region.producers.values():
        if node is region.anchor or derived.isdisjoint(node.inputs):
            continue
        spreads = is_elementwise(node) and same_size(node.output.shape, terms.shape)
        if not (spreads or (node.op == "reshape" and root not in node.inputs)):
            return False
        derived.add(node.output)
    return region.output not in derived and derived.isdisjoint(
        _leaves(region, [region.output], region.anchor)
    )


def _appends(graph: Graph, order: Mapping[Node, int], attention: Node, region: Region) -> list[Node]:
    """Those whose rows a work-group can write for itself, for no other reads them."""
    q, k, v, *mask = region.anchor.inputs
    found = []
    for operand, other in ((k, v), (v, k)):
        (cache, index), (keys, depth) = _viewed(region, operand), operand.shape[-2:]
        node, heads = graph.producer(cache), math.prod(operand.shape[:-2])
        if not (
            node and index and region_of(node).op == "append" and same_size(cache.shape, (keys, heads, depth))
        ):
            continue
        by_head = view([(heads, depth), (keys, heads * depth), (depth, 1)])
        is_first = all(order[reader] >= order[attention] for reader in graph.consumers(cache))
        if is_first and same_size(index, by_head) and cache not in _leaves(region, [q, other, *mask]):
            found.append(node)
    return found


def _viewed(region: Region, x: Tensor) -> tuple[Tensor, View | None]:
    index: View | None = identity(x.size)
    while index and (node := region.producers.get(x)) and node.op in VIEW_OPS:
        index, x = index.then(view_of(node)), node.inputs[0]
    return x, index


def _with_maps(
    graph: Graph, order: Mapping[Node, int], members: list[Node], wanted: set[Tensor]
) -> list[Node]:
    """`members`, and the maps before them that no other node needs."""
    while producers := [node for x in wanted if (node := graph.producer(x))]:
        node = max(producers, key=order.__getitem__)
        wanted.remove(node.output)
        is_private = not graph.is_output(node.output) and set(graph.consumers(node.output)) <= set(members)
        if is_private and _is_map(node) and node not in members:
            members.append(node)
            wanted.update(node.inputs)
    return members


def _is_map(node: Node) -> bool:
    return node.op != "reshape" and not region_of(node).op


def _leaves(region: Region, tensors: Iterable[Tensor], barrier: Node | None = None) -> set[Tensor]:
    """What is read from memory to compute `tensors`, other than by way of the `barrier`."""
    needed = set(tensors)
    for node in reversed(region.producers.values()):
        if node.output in needed and node is not barrier:
            needed.update(node.inputs)
    return needed - region.producers.keys()


def _joined(members: list[Node]) -> Node | None:
    """None if a gather would lose its table, which must be in memory."""
    last = members[-1]
    pieces = {y: piece for node in members for y, piece in region_of(node).producers.items()}
    read = {x for node in members for x in node.inputs} - {node.output for node in members}
    tables = {piece.inputs[0] for piece in pieces.values() if piece.op == "gather"}
    if not (read.isdisjoint(pieces) and tables.isdisjoint(node.output for node in members)):
        return None
    op = f"fused_{region_of(last).op}"
    caches = [y for y, piece in pieces.items() if piece.op == "append"]
    return replace(fuse(op, list(pieces.values()), {}, [last.output, *caches]), name=last.name)
