"""Sequences that begin and end inside a model, as exporters write for `split`, `unbind` and lists.

A sequence is never a value of the Model. It is a recipe, which each call that reads from it carries out,
until it passes through a loop or a branch. From then on it is packed into two values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Call, Lowering
from armpy_core.readers.onnx.operators.common import DType, counting, joined, stacked
from armpy_core.readers.onnx.operators.registry import Operator
from armpy_core.readers.onnx.packed_sequences import ON_PACKED, pack
from armpy_core.readers.onnx.scope import Names, ScopedNode
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import split
from armpy_core.readers.shared.values import ints_of, scalar_of


@dataclass(frozen=True)
class _Recipe:
    """`make(b, *tensors)` gives the elements, from the tensors named by `inputs`."""

    inputs: tuple[str, ...]
    make: Callable[..., list[Tensor]]


class Sequences:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._recipes: dict[str, _Recipe] = {}
        self._packed: dict[str, tuple[str, ...]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._recipes or name in self._packed

    def rename(self, name: str, other: str) -> None:
        """Let `other` stand for the same sequence."""
        if name in self._recipes:
            self._recipes[other] = self._recipes[name]
        else:
            self._packed[other] = self._packed[name]

    def define_packed(self, name: str) -> tuple[str, ...]:
        """Make `name` a sequence, and give the values that the caller must define for it."""
        self._packed[name] = tuple(self._names.fresh(f"{name}/{part}") for part in ("data", "shapes"))
        return self._packed[name]

    def as_values(self, name: str, calls: list[Call]) -> tuple[str, ...]:
        """The two values of a sequence, or any other value itself. A call that packs them joins `calls`."""
        if not (recipe := self._recipes.get(name)):
            return self._packed.get(name, (name,))
        values = self.define_packed(self._names.fresh(name))
        calls.append(Call(name, recipe.inputs, values, lambda b, *tensors: pack(b, recipe.make(b, *tensors))))
        return values

    def translate(self, node: ScopedNode) -> list[Call] | None:
        """The calls for a node that makes or reads a sequence, and None for any other."""
        if node.op_type == "Identity" and len(node.inputs) == 1 and node.inputs[0] in self:
            self.rename(node.inputs[0], node.outputs[0])
            return []
        if not (
            lowering := _STARTS.get(node.op_type) or _CHANGES.get(node.op_type) or _READS.get(node.op_type)
        ):
            return None
        lower = Operator(node.op_type, 1, lowering).bind(node.inputs, node.outputs, node.attributes)
        if node.op_type in _STARTS:
            self._recipes[node.outputs[0]] = _Recipe(node.inputs, lower)
            return []
        if node.inputs[0] in self._packed:
            values = self._packed[node.inputs[0]] + node.inputs[1:]
            results = node.outputs if node.op_type in _READS else self.define_packed(node.outputs[0])
            return [Call(node.name, values, results, partial(ON_PACKED[node.op_type], **node.attributes))]
        if node.inputs[0] not in self._recipes:
            raise UnsupportedError("a sequence that an input of the model or a Scan gives is not supported")
        source = self._recipes[node.inputs[0]]
        inputs, count = source.inputs + node.inputs[1:], len(source.inputs)

        def from_source(b: Lowering, *tensors: Tensor) -> Any:
            return lower(b, source.make(b, *tensors[:count]), *tensors[count:])

        if node.op_type in _READS:
            return [Call(node.name, inputs, node.outputs, from_source)]
        self._recipes[node.outputs[0]] = _Recipe(inputs, from_source)
        return []


def _empty(b: Lowering, *, dtype: DType | None = None) -> list[Tensor]:
    return []


def _split(
    b: Lowering, x: Tensor, parts: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if parts is not None and parts.ndim:
        return split(b, x, ints_of(b, parts), axis)
    total, each = x.shape[axis_of(axis, x.ndim)], 1 if parts is None else scalar_of(b, parts)
    require(each > 0, "the parts' size must be positive")
    pieces = split(b, x, np.minimum(each, total - counting(total)[::each]).tolist(), axis)
    return pieces if keepdims or parts else [drop_axes(b, piece, [axis]) for piece in pieces]


def _position(b: Lowering, position: Tensor, length: int, last: int) -> int:
    index: int = scalar_of(b, position)
    b.check_indices(b.constant(index), -length, last + 1)
    return index + length if index < 0 else index


def _insert(b: Lowering, elements: list[Tensor], x: Tensor, position: Tensor | None = None) -> list[Tensor]:
    index = len(elements) if position is None else _position(b, position, len(elements), len(elements))
    return [*elements[:index], x, *elements[index:]]


def _erase(b: Lowering, elements: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    index = _position(b, position or b.constant(-1), len(elements), len(elements) - 1)
    return elements[:index] + elements[index + 1 :]


def _at(b: Lowering, elements: list[Tensor], position: Tensor) -> Tensor:
    return elements[_position(b, position, len(elements), len(elements) - 1)]


def _concat(b: Lowering, elements: Sequence[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    require(elements, "the sequence is empty")
    return stacked(b, elements, axis) if new_axis else joined(b, elements, axis)


_STARTS: dict[str, Callable[..., Any]] = {
    "SequenceEmpty": _empty,
    "SequenceConstruct": lambda b, *elements: list(elements),
    "SplitToSequence": _split,
}
_CHANGES: dict[str, Callable[..., Any]] = {"SequenceInsert": _insert, "SequenceErase": _erase}
_READS: dict[str, Callable[..., Any]] = {
    "SequenceAt": _at,
    "SequenceLength": lambda b, elements: b.constant(len(elements), np.int64),
    "ConcatFromSequence": _concat,
}
