"""What cases are written with."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from armpy_core.graph import Array, Graph, Shape, Tensor
from armpy_core.ops import GraphBuilder

FLOATS = ("float32", "float16", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
NUMBERS = FLOATS + INTEGERS
TYPES = (*NUMBERS, "bool")

Fill: TypeAlias = Callable[[np.random.Generator, Shape, np.dtype[Any]], ArrayLike]


def anything(random: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> ArrayLike:
    """Floats around zero; integers from the whole range of their type, and small ones."""
    if dtype.kind == "f":
        return random.standard_normal(shape)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    bounds = np.iinfo(dtype)
    large = random.integers(bounds.min, bounds.max, shape, dtype, endpoint=True)
    return np.where(random.random(shape) < 0.5, large, random.integers(max(bounds.min, -9), 10, shape, dtype))


def between(low: float, high: float) -> Fill:
    def fill(random: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> ArrayLike:
        if dtype.kind == "f":
            return random.uniform(low, high, shape)
        return random.integers(int(low), int(high), shape, endpoint=True)

    return fill


def sprinkled(*values: float, share: float = 0.03) -> Fill:
    """Ordinary floats, with each of `values` in a few places."""

    def fill(random: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> ArrayLike:
        x = random.standard_normal(shape)
        places = random.permutation(x.size)[: max(len(values), int(x.size * share))]
        x.flat[places] = np.resize(values, len(places))
        return x

    return fill


def exactly(values: ArrayLike) -> Fill:
    return lambda random, shape, dtype: np.broadcast_to(np.array(values, dtype), shape)


NOT_FINITE = sprinkled(np.nan, np.inf, -np.inf)


@dataclass(frozen=True)
class Data:
    """An operand, before its values are drawn."""

    shape: Shape
    dtype: str = "float32"
    fill: Fill = anything
    constant: bool = False

    def __str__(self) -> str:
        return "x".join(map(str, self.shape or ["scalar"])) + "c" * self.constant


class Draft(GraphBuilder):
    """A builder that also draws the values of inputs and constants."""

    def __init__(self, seed: int, precision: str) -> None:
        super().__init__()
        self.values: dict[str, Array] = {}
        self._random = np.random.default_rng(seed)
        self._precision = precision

    def draw(self, data: Data) -> Tensor:
        with np.errstate(over="ignore"):
            values = np.array(
                data.fill(self._random, data.shape, np.dtype(data.dtype)), data.dtype, order="C"
            )
            if data.dtype == "float32":
                # Values that storing leaves as they are keep exact operators exact at any precision.
                values = values.astype(self._precision).astype(np.float32)
        if data.constant:
            return self.constant(values)
        name = f"x{len(self.values)}"
        self.values[name] = values
        return self.input(name, data.shape, data.dtype)

    def data(self, *shape: int, dtype: str = "float32", fill: Fill = anything) -> Tensor:
        return self.draw(Data(shape, dtype, fill))

    def weights(self, *shape: int, dtype: str = "float32", fill: Fill = anything) -> Tensor:
        return self.draw(Data(shape, dtype, fill, constant=True))


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[Draft], Tensor | Sequence[Tensor]]
    prepare: Callable[[Graph], Graph] = lambda graph: graph

    def load(self, precision: str) -> tuple[Graph, dict[str, Array]]:
        b = Draft(zlib.crc32(self.name.encode()), precision)
        results = self.build(b)
        outputs = [results] if isinstance(results, Tensor) else results
        return self.prepare(b.build({f"y{i}": y for i, y in enumerate(outputs)})), b.values


def single(op: str, *operands: Data, label: str = "", **attrs: Any) -> Case:
    """One node, which no pass touches. Its name is operator/types/shapes/label, and `c` marks a constant."""
    types = "-".join(dict.fromkeys(x.dtype for x in operands))
    name = "/".join(filter(None, [op, types, ",".join(map(str, operands)), label]))
    return Case(name, lambda b: b.apply(op, *map(b.draw, operands), **attrs))


def numbered(word: str, values: Sequence[int]) -> str:
    return word + "_".join(map(str, values))
