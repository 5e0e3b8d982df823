"""Follows each tensor into ONNX, where its axes may be in another order.

ONNX convolves NCHW images. A result stays in that order for as long as its readers can work in any, so a
whole network needs transposes only at its ends.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from armpy_core.backend.onnx.values import Value, apply, literal, reshape
from armpy_core.errors import UnsupportedError
from armpy_core.graph import Node, Shape, Tensor
from armpy_core.ops import OPS, GraphBuilder

# A value in the order `o` is `tensor.transpose(o)`.
Order: TypeAlias = tuple[int, ...]
# It writes the node, or returns False to have it written as its decomposition.
Rule: TypeAlias = Callable[["Writer", Node], bool | None]

NCHW: Order = (0, 3, 1, 2)


class Writer:
    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        # The first order of each tensor is the one that it is computed in.
        self._values: dict[Tensor, dict[Order, Value]] = {}

    def input(self, x: Tensor) -> Value:
        self.put(x, Value(x.dtype))
        return self.get(x)

    def write(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.subgraph:
                self.write(node.subgraph.nodes)
            elif node.op not in self._rules or self._rules[node.op](self, node) is False:
                if node.op not in OPS or not (steps := OPS[node.op].decompose):
                    raise UnsupportedError(f"{node!r} cannot be written as ONNX")
                self.spell_out(node, steps)

    def spell_out(self, node: Node, steps: Callable[..., Tensor]) -> None:
        """Write `steps(builder, *inputs, **attrs)` in the node's place."""
        b = GraphBuilder()
        result = steps(b, *node.inputs, **node.attrs)
        self.write(b._nodes)
        self.put(node.output, *self.held(result))

    def put(self, y: Tensor, value: Value, order: Order | None = None) -> None:
        self._values[y] = {order or _natural(y.ndim): value.to(y.dtype)}

    def held(self, x: Tensor) -> tuple[Value, Order]:
        """The tensor in the order that costs nothing."""
        order = _natural(x.ndim) if x.is_constant else next(iter(self._values[x]))
        return self.get(x, order), order

    def get(self, x: Tensor, order: Order | None = None) -> Value:
        order = order or _natural(x.ndim)
        values = self._values.setdefault(x, {})
        if order not in values:
            values[order] = (
                literal(x.value.transpose(order))
                if x.is_constant
                else _reordered(*self.held(x), order, x.shape)
            )
        return values[order]

    def alike(self, tensors: Sequence[Tensor], rank: int) -> tuple[list[Value], Order]:
        """The tensors in the order of the largest, such that they broadcast and join as before."""
        computed = [x for x in tensors if x.ndim == rank and not x.is_constant]
        orders = [(x.size, self.held(x)[1] != _natural(rank), self.held(x)[1]) for x in computed]
        order = max(orders)[2] if orders else _natural(rank)
        values = []
        for x in tensors:
            if x.ndim == rank:
                values.append(self.get(x, order))
            elif order == _natural(rank) or x.size == 1:
                values.append(self.get(x))
            else:
                shape = (1,) * (rank - x.ndim) + x.shape
                values.append(_reordered(reshape(self.get(x), shape), _natural(rank), order, shape))
        return values, order


def moves_nothing(shape: Shape, old: Order, new: Order) -> bool:
    return [axis for axis in old if shape[axis] != 1] == [axis for axis in new if shape[axis] != 1]


def _natural(rank: int) -> Order:
    return tuple(range(rank))


def _reordered(x: Value, old: Order, new: Order, shape: Shape) -> Value:
    if moves_nothing(shape, old, new):
        return reshape(x, [shape[axis] for axis in new])
    perm = [old.index(axis) for axis in new]
    return apply("Transpose", x, perm=perm) if x.array is None else literal(x.array.transpose(perm))
