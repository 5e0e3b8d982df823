"""What a reader makes of a file: calls that turn into graph nodes once shapes are known."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from armpy_core.errors import InputError
from armpy_core.graph import Array, Graph, Tensor, TensorInfo
from armpy_core.ops import GraphBuilder


class ValueNeeded(Exception):
    """A lowering cannot go on before a run has computed `tensor`."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


@dataclass(frozen=True)
class IndexCheck:
    """Indices must lie in [low, high). Kernels clamp them; this tells the user."""

    low: Array
    high: Array
    node_name: str

    def verify(self, indices: Array) -> None:
        outside = (indices < self.low) | (indices >= self.high)
        if outside.any():
            index, low, high = (x[outside][0] for x in np.broadcast_arrays(indices, self.low, self.high))
            raise InputError(f"node {self.node_name!r}: index {index} is outside {low} to {high - 1}")


class Lowering(GraphBuilder):
    """The builder that calls are lowered with."""

    def __init__(self) -> None:
        super().__init__()
        self.index_checks: list[tuple[Tensor, IndexCheck]] = []

    def value(self, tensor: Tensor) -> Array:
        """The data of a small tensor that decides a shape or a branch.

        If it is no constant, the model is cut here, and the call is lowered again for each value seen.
        """
        if not tensor.is_constant:
            raise ValueNeeded(tensor)
        return tensor.value

    def check_indices(self, indices: Tensor, low: ArrayLike, high: ArrayLike) -> None:
        """Make a run fail unless low <= indices < high. The bounds broadcast against the indices."""
        check = IndexCheck(np.asarray(low), np.asarray(high), self._node_name)
        if indices.is_constant:
            check.verify(indices.value)
        else:
            self.index_checks.append((indices, check))


@dataclass(frozen=True)
class Inline:
    """A lowering's answer that `calls` stand in its place, and define its outputs.

    They may read the names among its inputs, and the model's constants.
    """

    calls: Sequence[Call]


RunModel: TypeAlias = Callable[["Model", Mapping[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class OnHost:
    """A lowering's answer that the model is cut here, and `compute(run, *input arrays)` gives its outputs.

    This is for loops, sorting and shapes that depend on data. `run` runs a nested model on the backends.
    An omitted input is None. What follows is specialised for the shapes of the results, not their values.
    """

    compute: Callable[..., Sequence[Array]]
    foldable: bool = True  # Whether constant inputs give constant outputs.


Lowered: TypeAlias = Tensor | Sequence[Tensor | None] | Inline | OnHost


@dataclass(frozen=True, eq=False)
class Call:
    """A node of the file. The name "" stands for an omitted input, which is None, or an unused output.

    `lower(builder, *inputs)` raises UnsupportedError for what armpy cannot do, and ModelError for nonsense.
    """

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    lower: Callable[..., Lowered]


class Files(NamedTuple):
    """The bytes of a model's file, and of the weight files that it names."""

    model: bytes
    weights: Mapping[str, bytes]


class Header(NamedTuple):
    """What an ONNX file says about itself, by the names of onnx.proto."""

    ir_version: int = 0
    producer_name: str = ""
    domain: str = ""
    model_version: int | None = None
    doc_string: str = ""
    graph_name: str = ""
    graph_doc_string: str = ""
    output_names: tuple[str, ...] = ()  # As listed: a name may come twice.


@dataclass(frozen=True, eq=False)
class Model:
    """Calls in running order, over values that are known by name.

    `state` maps each hidden input that a run may carry over to (its next value's name, its first value).
    `defaults` has the values of inputs that a caller may give but need not, which `inputs` leaves out.
    `unsupported` has (node name, reason) for what the reader already knows cannot run.
    `unranked` names the inputs and outputs whose rank the file does not give.
    `content()` gives what the model can be read from again, on any machine.
    `close()` lets go of its files, which Windows cannot delete or replace while they are open.
    """

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    constants: Mapping[str, Tensor]
    calls: Sequence[Call]
    state: Mapping[str, tuple[str, Array]] = field(default_factory=dict)
    defaults: Mapping[str, Tensor] = field(default_factory=dict)
    unsupported: Sequence[tuple[str, str]] = ()
    unranked: frozenset[str] = frozenset()
    metadata: Mapping[str, str] = field(default_factory=dict)
    header: Header = field(default_factory=Header)
    content: Callable[[], Files | Graph] | None = None
    close: Callable[[], None] = field(default=lambda: None)
