"""Tensors whose values follow from symbolic sizes alone, such as shapes, positions and masks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from armpy_core.graph import Array, Node, Quantization, Shape, Sizes, Tensor, TensorInfo, typical_size
from armpy_core.graph.size import is_symbolic, sizes_in
from armpy_core.graph.storable import storable
from armpy_core.graph.tensor import constant
from armpy_core.ops import OPS, Op
from armpy_core.ops.builder import MatchingBuilder

# Up to this many elements, a tensor is followed as a list of sizes.
MOST_ELEMENTS = 16

_MOVEMENTS = frozenset({"reshape", "transpose", "broadcast", "slice", "concat", "gather"})


def _toward_zero(a: int, b: int) -> int:
    return 0 if not b else a // b if (a >= 0) == (b > 0) else -(-a // b)


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": abs,
    "div": _toward_zero, "rem": lambda a, b: a - _toward_zero(a, b) * b if b else 0,
    "minimum": min, "maximum": max, "equal": operator.eq, "less": operator.lt, "less_equal": operator.le,
    "where": lambda condition, a, b: a if condition else b,
}  # fmt: skip


@storable
class Table(NamedTuple):
    """An array that the host makes at each new size, as `compute(*arguments)` with ints for the sizes."""

    compute: Callable[..., Array]
    arguments: tuple[Any, ...]

    def at(self, sizes: Sizes) -> Array:
        arguments = [sizes[x] if is_symbolic(x) else x for x in self.arguments]
        return np.asarray(self.compute(*arguments), order="C")


@storable
@dataclass(eq=False)
class _Derivation:
    """How `nodes` compute `tensor` from `tables` and constants. It keeps its latest result."""

    symbols: tuple[int, ...]
    tables: Mapping[Tensor, Table]
    nodes: Sequence[Node]
    tensor: Tensor
    more: tuple[Any, ...]
    _latest: tuple[Shape, tuple[Any, ...]] | None = field(default=None, init=False)

    def at(self, values: Shape) -> tuple[Any, ...]:
        """The tensor's data and `more`, for these values of the symbols."""
        if (latest := self._latest) is None or latest[0] != values:
            sizes = Sizes(zip(self.symbols, values, strict=True))
            arrays = {x: table.at(sizes) for x, table in self.tables.items()}
            with np.errstate(all="ignore"):
                for node in self.nodes:
                    evaluate: Any = OPS[node.op].evaluate
                    operands = [x.value if x.is_constant else arrays[x] for x in node.inputs]
                    arrays[node.output] = np.asarray(evaluate(*operands, **sizes.attrs(node.attrs)))
            more = [sizes[x] if is_symbolic(x) else x for x in self.more]
            data = self.tensor.value if self.tensor.is_constant else arrays[self.tensor]
            latest = self._latest = values, (data, *more)
        return latest[1]


class SymbolicBuilder(MatchingBuilder):
    """`tables` are inputs of the graph that no caller gives. `elements` has the sizes in the small ones."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: dict[Tensor, Table] = {}
        self.elements: dict[Tensor, tuple[int, ...]] = {}
        self.bounds: dict[Tensor, tuple[int, int]] = {}  # The least and the greatest element of some tables.
        self._from_sizes: set[Tensor] = set()
        self._by_table: dict[Table, Tensor] = {}

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, quantization: Quantization | None = None
    ) -> Tensor:
        """Also of a symbolic size, or of a list of sizes."""
        if not is_symbolic(value):
            return super().constant(value, dtype, quantization)
        is_list = isinstance(value, tuple | list)
        values: Any = value if is_list else [value]
        return self.listing(values, TensorInfo((len(values),) * is_list, dtype or np.int64))

    def table(self, shape: Shape, compute: Callable[..., Array], *arguments: Any) -> Tensor:
        """`compute(*arguments)`, which has `shape`. It is a constant unless an argument is symbolic."""
        if not is_symbolic(arguments):
            return constant(np.asarray(compute(*arguments)))
        table = Table(compute, arguments)
        if table not in self._by_table:
            planned = table.at(Sizes({size: typical_size(size) for size in sizes_in(arguments)}))
            assert planned.shape == tuple(map(typical_size, shape))
            self._add_table(table, TensorInfo(shape, planned.dtype))
        return self._by_table[table]

    def listing(self, values: Sequence[int], info: TensorInfo) -> Tensor:
        """A small tensor that holds these sizes."""
        table = Table(_listed, (tuple(values), info.shape, info.dtype))
        if not is_symbolic(values):
            return constant(_listed(*table.arguments))
        if table not in self._by_table:
            self.elements[self._add_table(table, TensorInfo(info.shape, info.dtype))] = tuple(values)
        return self._by_table[table]

    def follows_from_sizes(self, tensor: Tensor) -> bool:
        return tensor in self._from_sizes

    def derived(self, tensor: Tensor, readings: Iterable[Callable[..., Any]], *more: Any) -> list[int]:
        """Each `reading(array, *more)` of a tensor that follows from sizes, as a size."""
        nodes = self.ancestors(tensor)
        operands = list(dict.fromkeys([*(x for node in nodes for x in (*node.inputs, node.output)), tensor]))
        tables = {x: self.tables[x] for x in operands if x in self.tables}
        symbols = tuple(
            dict.fromkeys(sizes_in([*tables.values(), *([*n.attrs.values()] for n in nodes), more]))
        )

        # Lowering again must arrive at the same sizes, though its tensors are new.
        places = {x: x if x.is_constant else tables.get(x, i) for i, x in enumerate(operands)}
        recipe = (places[tensor], *((n.op, repr(n.attrs), *map(places.get, n.inputs)) for n in nodes), more)
        derivation = _Derivation(symbols, tables, nodes, tensor, more)
        space = symbols[0]._space
        return [space.unknown(partial(_read, derivation, each), symbols, (recipe, each)) for each in readings]

    def ancestors(self, tensor: Tensor) -> list[Node]:
        """The nodes that lead to `tensor`, in running order."""
        ordered: dict[Node, None] = {}
        stack = [(tensor, False)]
        while stack:
            x, inputs_done = stack.pop()
            if (node := self._producers.get(x)) and node not in ordered:
                if inputs_done:
                    ordered[node] = None
                else:
                    stack += [(x, True), *((operand, False) for operand in node.inputs)]
        return list(ordered)

    def _add_table(self, table: Table, info: TensorInfo) -> Tensor:
        tensor = self._by_table[table] = Tensor(info)
        self.tables[tensor] = table
        self._from_sizes.add(tensor)
        return tensor

    def _add(self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any], info: TensorInfo) -> Tensor:
        if not (op.evaluate and all(x.is_constant or x in self._from_sizes for x in inputs)):
            return super()._add(op, inputs, attrs, info)
        is_small = not (is_symbolic(info.shape) or info.quantization) and 0 < info.size <= MOST_ELEMENTS
        if is_small and (values := self._on_elements(op, inputs, attrs, info)) is not None:
            return self.listing(values, info)
        result = super()._add(op, inputs, attrs, info)
        if result.is_constant or result in self.elements:
            return result
        self._from_sizes.add(result)
        if is_small and info.dtype in (np.int32, np.int64):
            return self.listing(self.derived(result, map(_element, range(info.size))), info)
        return result

    def _on_elements(
        self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any], info: TensorInfo
    ) -> list[int] | None:
        """The result as formulas, where the operator has them."""
        is_listed = all(x in self.elements or (x.is_constant and x.dtype.kind in "iub") for x in inputs)
        if not is_listed or all(x.is_constant for x in inputs) or is_symbolic([*attrs.values()]):
            return None
        if any(x.size > MOST_ELEMENTS for x in inputs) or (op.name == "gather" and not inputs[1].is_constant):
            return None
        lists = [self.elements.get(x) or tuple(x.value.ravel().tolist()) for x in inputs]
        # Each element has a number, which NumPy moves or broadcasts in its place.
        numbered = [i * MOST_ELEMENTS + np.arange(x.size).reshape(x.shape) for i, x in enumerate(inputs)]

        def found(numbers: Array) -> list[int]:
            return [lists[n // MOST_ELEMENTS][n % MOST_ELEMENTS] for n in numbers.ravel().tolist()]

        assert op.evaluate
        values: list[int]
        if op.name in _MOVEMENTS:
            moved = [numbered[0], inputs[1].value] if op.name == "gather" else numbered
            return found(np.asarray(op.evaluate(*moved, **attrs)))
        if op.name == "cast":
            values = [bool(x) for x in lists[0]] if info.dtype == np.bool_ else list(lists[0])
        elif inputs[-1].dtype.kind == "f":
            return None
        elif op.name in _ON_SIZES:
            values = list(map(_ON_SIZES[op.name], *(found(np.broadcast_to(x, info.shape)) for x in numbered)))
        elif op.name in ("reduce_prod", "reduce_sum") and info.size == 1:
            values = [math.prod(lists[0]) if op.name == "reduce_prod" else sum(lists[0])]
        else:
            return None
        return values if all(_holds(info.dtype, x) for x in values) else None


@storable
def _read(derivation: _Derivation, reading: Callable[..., Any], *values: int) -> Any:
    return reading(*derivation.at(values))


@storable
def _listed(values: tuple[int, ...], shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.array(values, dtype).reshape(shape)


@lru_cache(MOST_ELEMENTS)
def _element(index: int) -> Callable[[Array], Any]:
    """The same object each time, as a part of a size's key."""
    return partial(_element_at, index)


@storable
def _element_at(index: int, array: Array) -> Any:
    return array.flat[index]


def _holds(dtype: np.dtype[Any], size: int) -> bool:
    """Whether the type holds the size exactly. No size of a tensor comes near the end of int64."""
    if dtype.kind == "b":
        return True
    if dtype.kind == "f":
        return bool(abs(size) <= 2 ** (np.finfo(dtype).nmant + 1))
    return np.iinfo(dtype).min <= (typical_size(size) if dtype == np.int64 else size) <= np.iinfo(dtype).max
