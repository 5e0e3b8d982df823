"""Takes apart the quantized layers that no backend runs whole, and simplifies what that lays open."""

from collections.abc import Collection, Sequence

from armpy_core.errors import ModelError
from armpy_core.graph import Graph, Node, Tensor
from armpy_core.ops import OPS, GraphBuilder
from armpy_core.ops.quantized import LAYERS
from armpy_core.passes import simplify


def split_layers(graph: Graph, kept: Collection[Node]) -> Graph:
    """The graph with all but the `kept` nodes simplified, and in pieces if they are layers. Inputs, outputs
    and kept nodes stay the very objects that they are, and so do the tensors that those nodes read.
    """
    rest = [node for node in graph.nodes if node not in kept]
    made = {node.output for node in rest}
    read = dict.fromkeys([*graph.outputs.values(), *(x for node in kept for x in node.inputs)])
    edge = [y for y in read if y in made]
    sources = [*graph.inputs.values(), *(y for node in kept for y in node.outputs)]
    simple = simplify(_in_pieces(rest, sources, edge))
    nodes = _computing(simple, edge)
    if not kept:
        return Graph(graph.inputs, graph.outputs, nodes)
    return Graph(graph.inputs, graph.outputs, ()).replace([*kept, *nodes])


def _in_pieces(nodes: Sequence[Node], sources: Sequence[Tensor], results: Sequence[Tensor]) -> Graph:
    """One builder makes all pieces, so that layers share what they compute from the same tensor."""
    b = GraphBuilder()
    b._inputs = {f"x{i}": x for i, x in enumerate(sources)}
    new: dict[Tensor, Tensor] = {}
    for node in nodes:
        b._node_name, op = node.name, OPS[node.op]
        inputs = tuple([new.get(x, x) for x in node.inputs])
        if not (op.decompose and op.name in LAYERS):
            new[node.output] = b._add(op, inputs, dict(node.attrs), node.output.info)
            continue
        try:
            new[node.output] = op.decompose(b, *inputs, **node.attrs)
        except ModelError as error:
            raise ModelError(f"node {node.name!r}: {error}") from None
    return b.build({f"y{i}": new[y] for i, y in enumerate(results)})


def _computing(graph: Graph, results: Sequence[Tensor]) -> tuple[Node, ...]:
    """The graph's nodes, with `results` in the place of its outputs."""
    renamed: dict[Tensor, Tensor] = {}
    views = []
    for y, result in zip(graph.outputs.values(), results, strict=True):
        if graph.producer(y) and y not in renamed:
            renamed[y] = result
        else:
            views.append(Node("reshape", (y,), (result,), {"shape": y.shape}, "outputs"))
    return tuple(
        Node(
            n.op,
            (*(renamed.get(x, x) for x in n.inputs),),
            (renamed.get(n.output, n.output),),
            n.attrs,
            n.name,
        )
        for n in (*graph.nodes, *views)
    )
