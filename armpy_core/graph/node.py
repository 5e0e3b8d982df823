"""One operation in a graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from armpy_core.graph.tensor import Tensor

if TYPE_CHECKING:
    from armpy_core.graph.graph import Graph


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Node:
    """An operator applied to tensors of concrete shapes, with every attribute filled in.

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

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(str(tensor.info) for tensor in self.inputs)})"
