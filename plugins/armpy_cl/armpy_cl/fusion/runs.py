"""Makes one node of a run of neighbours, for a chain or a relay."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from armpy_cl.kernels import region_of
from armpy_core import Graph
from armpy_core.backend import Node, Tensor, fuse


def as_one(graph: Graph, run: Sequence[Node], op: str, attrs: Mapping[str, Any]) -> tuple[Node, list[Node]]:
    """The joined node, and all that replace `run`: that node and the views around it.

    Reshapes stay views: of what the node reads, or of what it writes.
    """
    kernels = [node for node in run if node.op != "reshape"]
    inside, roots = set(run), {y: y for node in kernels for y in node.outputs}
    for node in run:
        if node.op == "reshape" and node.inputs[0] in roots:
            roots[node.output] = roots[node.inputs[0]]
    members = [node for node in run if node.outputs[0] in roots]
    wanted = [y for y in roots if graph.is_output(y) or not inside.issuperset(graph.consumers(y))]
    inputs = dict.fromkeys(x for node in members for x in node.inputs if x not in roots)
    outputs = list(dict.fromkeys(roots[y] for y in wanted))

    # Several kernels may have taken in one view, and another may read it from memory.
    pieces: dict[Tensor, Node] = {}
    for node in members:
        pieces |= {y: p for y, p in region_of(node).producers.items() if not (y in pieces or y in inputs)}
    whole = fuse(
        op, list(pieces.values()), {"members": tuple(members), **attrs}, outputs, inputs=list(inputs)
    )
    whole = replace(whole, name=kernels[0].name)
    views = [
        replace(node, inputs=(roots[node.output],))
        for node in members
        if node.op == "reshape" and node.output in wanted
    ]
    return whole, [*(node for node in run if node.outputs[0] not in roots), whole, *views]
