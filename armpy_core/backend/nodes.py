"""What backends ask about nodes, and how they fuse them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from armpy_core.graph import Array, Graph, Node, Tensor
from armpy_core.ops import OPS, GraphBuilder


def is_elementwise(node: Node) -> bool:
    """Whether each output element depends only on the input elements that broadcast to its place."""
    return node.op in OPS and OPS[node.op].elementwise


def numpy_function(node: Node) -> Callable[..., Array] | None:
    """The node's meaning as a function of its input arrays. Composites, matmul, convolution and pooling
    have none. The result may be a view of an input.

    For a symbolic node, also pass it `**sizes.attrs(node.attrs)`.
    """
    evaluate = OPS[node.op].evaluate if node.op in OPS else None
    return partial(evaluate, **node.attrs) if evaluate and node.attrs else evaluate


def decompose(node: Node) -> tuple[Node, ...] | None:
    """The nodes that a composite stands for, from its inputs to its output; None for any other node."""
    steps = OPS[node.op].decompose if node.op in OPS else None
    if steps is None:
        return None
    b = GraphBuilder()
    b._node_name = node.name
    result = steps(b, *node.inputs, **node.attrs)
    last = b._producers.get(result) or Node("reshape", (result,), (), {"shape": result.shape})
    earlier = [piece for piece in b._nodes if piece is not last]
    return (*earlier, Node(last.op, last.inputs, node.outputs, last.attrs, node.name))


def fuse(
    op: str,
    nodes: Sequence[Node],
    attrs: Mapping[str, Any] | None = None,
    outputs: Sequence[Tensor] | None = None,
    *,
    inputs: Sequence[Tensor] | None = None,
) -> Node:
    """One node that stands for `nodes`, which are in running order. Give it to `Graph.replace`.

    By default its inputs are the tensors that `nodes` read from outside, constants too, each once and in
    order of first use; and its outputs are those of the last node. `inputs` gives the order that a kernel
    wants, in which a tensor may come twice and constants may be left out.
    """
    inside = {tensor for node in nodes for tensor in node.outputs}
    read = tuple(dict.fromkeys(x for node in nodes for x in node.inputs if x not in inside))
    operands = read if inputs is None else tuple(inputs)
    results = tuple(nodes[-1].outputs if outputs is None else outputs)
    if missing := [x for x in read if not x.is_constant and x not in operands]:
        raise ValueError(f"the inputs of {op} lack {missing[0]}, which its nodes read")
    subgraph = Graph(
        {f"x{i}": x for i, x in enumerate(read) if not x.is_constant},
        {f"y{i}": y for i, y in enumerate(results)},
        tuple(nodes),
    )
    return Node(op, operands, results, attrs or {}, nodes[-1].name, subgraph)
