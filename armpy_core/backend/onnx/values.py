"""ONNX nodes as expressions. Only those that an output needs reach the file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from armpy_core.graph import Array

Operand: TypeAlias = "Value | float"


@dataclass(frozen=True, eq=False)
class Value:
    """A constant if it has an `array`, a node if it has an `op`, and with neither an input of the graph.

    A node stands for its first output. Any other has that node as its one input, and its `place` among them.
    """

    dtype: np.dtype[Any]
    op: str = ""
    inputs: tuple[Value | None, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    array: Array | None = None
    outputs: int = 1
    place: int = 0

    def output(self, place: int, dtype: DTypeLike | None = None) -> Value:
        return Value(np.dtype(dtype or self.dtype), inputs=(self,), place=place) if place else self

    def to(self, dtype: DTypeLike) -> Value:
        """Integers wrap around. A float must be one that the new type can hold."""
        if self.dtype == dtype:
            return self
        if self.array is not None:
            with np.errstate(all="ignore"):
                return literal(self.array.astype(dtype))
        return apply("Cast", self, dtype=dtype, to=np.dtype(dtype))

    def __add__(self, other: Operand) -> Value:
        return apply("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return apply("Sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return apply("Div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("Div", other, self)

    def __lt__(self, other: Operand) -> Value:
        return apply("Less", self, other, dtype=bool)

    def __gt__(self, other: Operand) -> Value:
        return apply("Less", other, self, dtype=bool)

    def __or__(self, other: Operand) -> Value:
        return apply("Or", self, other)

    def equals(self, other: Operand) -> Value:
        return apply("Equal", self, other, dtype=bool)


def apply(op: str, *inputs: Operand | None, dtype: DTypeLike | None = None, **attrs: Any) -> Value:
    """A Python number takes the type of the first Value, and so by default does the result."""
    first = next(x.dtype for x in inputs if isinstance(x, Value))
    values = tuple(x if x is None or isinstance(x, Value) else literal(x, first) for x in inputs)
    return Value(first if dtype is None else np.dtype(dtype), op, values, attrs)


def literal(value: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    array = np.asarray(value, dtype)
    return Value(array.dtype, array=array)


def int64s(values: Iterable[int]) -> Value:
    return literal([int(value) for value in values], np.int64)


def reshape(x: Value, shape: Iterable[int]) -> Value:
    if x.array is not None:
        return literal(x.array.reshape([int(size) for size in shape]))
    source = x.inputs[0] if x.op == "Reshape" else x
    return apply("Reshape", source, int64s(shape))


def is_nan(x: Value) -> Value:
    """Fewer readers have IsNaN, and OpenVINO 2026.5 fuses it wrongly."""
    return apply("Not", x.equals(x))


def where(condition: Value, a: Operand, b: Operand) -> Value:
    dtype = next(x.dtype for x in (a, b) if isinstance(x, Value))
    both = [x if isinstance(x, Value) else literal(x, dtype) for x in (a, b)]
    return in_a_common_type(lambda a, b: apply("Where", condition, a, b, dtype=a.dtype), *both)


def in_a_common_type(function: Callable[..., Value], *inputs: Value) -> Value:
    """For a function that only moves elements: few readers have each operator for the rarer integers."""
    dtype = inputs[0].dtype
    if dtype.kind == "f" or dtype.name in ("int8", "uint8", "int32", "int64"):
        return function(*inputs)
    common = np.uint8 if dtype.kind == "b" else np.int32 if dtype.itemsize < 8 else np.int64
    return function(*(x.to(common) for x in inputs)).to(dtype)


def widened(x: Value) -> Value:
    """As float32, float64, int32 or int64. The largest unsigned numbers wrap around."""
    if x.dtype.kind == "f":
        return x.to(np.promote_types(x.dtype, np.float32))
    return x.to(np.int32 if x.dtype.itemsize < 4 or x.dtype == np.int32 else np.int64)
