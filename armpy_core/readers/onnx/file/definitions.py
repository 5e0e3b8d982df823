"""The parts of an ONNX file that armpy uses."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.readers.model import Header
from armpy_core.readers.onnx.file.tensors import Foreign

Opsets: TypeAlias = Mapping[str, int]


@dataclass(frozen=True)
class Attribute:
    """`value` is a number, str, Tensor, Foreign or GraphDef, or a tuple. In a function, the attribute may
    instead be a `reference` to one of the caller's. `encoded` gives the AttributeProto's bytes.
    """

    value: Any
    reference: str
    encoded: Callable[[], Array]


@dataclass(frozen=True)
class NodeDef:
    """The standard domain is always ""."""

    name: str
    domain: str
    op_type: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]

    @property
    def label(self) -> str:
        return self.name or next(filter(None, self.outputs), self.op_type)

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def reads(self) -> list[str]:
        """Its inputs, and the names that its subgraphs take from around it."""
        graphs = [a.value for a in self.attributes.values() if isinstance(a.value, GraphDef)]
        return [*filter(None, self.inputs), *(name for graph in graphs for name in graph.captures)]


@dataclass(frozen=True)
class ValueDef:
    """`dtype` and `shape` are None where the file does not say, and so is an unknown size."""

    name: str
    dtype: np.dtype[Any] | Foreign | None
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class GraphDef:
    nodes: tuple[NodeDef, ...]
    inputs: tuple[ValueDef, ...]
    outputs: tuple[ValueDef, ...]
    initializers: Mapping[str, Tensor | Foreign]

    @cached_property
    def defines(self) -> frozenset[str]:
        results = (name for node in self.nodes for name in node.outputs)
        return frozenset((*(value.name for value in self.inputs), *self.initializers, *results))

    @cached_property
    def captures(self) -> list[str]:
        """The names that it takes from enclosing graphs."""
        read = [*(name for node in self.nodes for name in node.reads), *(x.name for x in self.outputs)]
        return [name for name in dict.fromkeys(read) if name not in self.defines]


@dataclass(frozen=True)
class FunctionDef:
    nodes: tuple[NodeDef, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    defaults: Mapping[str, Attribute]
    opsets: Opsets


@dataclass(frozen=True)
class ModelDef:
    """`functions` is keyed by domain, name and overload."""

    graph: GraphDef
    opsets: Opsets
    functions: Mapping[tuple[str, str, str], FunctionDef]
    metadata: Mapping[str, str]
    header: Header
