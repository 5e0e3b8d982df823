"""One operation in a graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from armpy_core.graph.size import is_symbolic
from armpy_core.graph.tensor import Tensor

if TYPE_CHECKING:
    from armpy_core.graph.graph import Graph


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Node:
    """An operator applied to tensors of known shapes, with every attribute filled in.

    `name` is that of the model's node. A fused node keeps what it replaced in `subgraph`.
    """

    op: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]
    name: str = ""
    subgraph: Graph | None = None

    @property
    def output(self) -> Tensor:
        """The only output. Fused nodes alone may have more."""
        (output,) = self.outputs
        return output

    @property
    def is_symbolic(self) -> bool:
        """Whether a `Size` is among its shapes or attributes."""
        if self.subgraph:
            return any(node.is_symbolic for node in self.subgraph.nodes)
        return is_symbolic([*(x.shape for x in (*self.inputs, *self.outputs)), *self.attrs.values()])

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(str(tensor.info) for tensor in self.inputs)})"
