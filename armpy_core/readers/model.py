"""What a reader makes of a file: calls that turn into graph nodes once shapes are known."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from armpy_core.errors import InputError
from armpy_core.graph import Array, Graph, Shape, Sizes, Tensor, TensorInfo
from armpy_core.graph.size import is_symbolic, sizes_in, typical_size
from armpy_core.graph.storable import storable
from armpy_core.readers.symbolic import SymbolicBuilder
from armpy_core.traces.archive import Archive

_DEEPEST_BOUNDS = 4


class ValueNeeded(Exception):
    """A lowering cannot go on before a run has computed `tensor`."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class WrongGuess(InputError):
    """A stream runs the step again, on plans that guess nothing."""


@storable
@dataclass(frozen=True)
class IndexCheck:
    """Indices must lie in [low, high). Kernels clamp them; this tells the user."""

    low: int | Shape
    high: int | Shape
    node_name: str
    is_guess: bool = False

    def verify(self, indices: Array, sizes: Sizes) -> None:
        outside = (indices < sizes[self.low]) | (indices >= sizes[self.high])
        if outside.any():
            bounded = np.broadcast_arrays(indices, sizes[self.low], sizes[self.high])
            index, low, high = (x[outside][0] for x in bounded)
            error = WrongGuess if self.is_guess else InputError
            raise error(f"node {self.node_name!r}: index {index} is outside {low} to {high - 1}")


class Lowering(SymbolicBuilder):
    """The builder that calls are lowered with. Sizes may be symbolic: see `graph/size.py`."""

    def __init__(self, may_guess: bool = False) -> None:
        super().__init__()
        self._may_guess = may_guess
        self.index_checks: list[tuple[Tensor, IndexCheck]] = []

    def value(self, tensor: Tensor) -> Array:
        """The data of a small tensor that decides a shape or a branch. The plan serves that data alone.

        If a run must compute it, the model is cut here, and the call is lowered when it is known.
        """
        if tensor.is_constant:
            return tensor.value
        if not self.follows_from_sizes(tensor):
            raise ValueNeeded(tensor)
        if tensor in self.elements:
            return np.array([*map(int, self.elements[tensor])], tensor.dtype).reshape(tensor.shape)
        shape = tuple(map(int, tensor.shape))
        (content,) = self.derived(tensor, [_content])
        return np.frombuffer(int(content).to_bytes(tensor.info.nbytes), tensor.dtype).reshape(shape)

    def numbers(self, tensor: Tensor) -> list[Any]:
        """As `value`, in a flat list. Those that are symbolic sizes stay so."""
        return list(self.elements.get(tensor) or self.value(tensor).ravel().tolist())

    def guess(self, tensor: Tensor, number: int) -> bool:
        """Whether the lowering may take it that `tensor` holds only `number`, which each run then checks.

        Only a stream guesses, for the sake of a cache that grows in place.
        """
        if not self._may_guess or tensor.is_constant or self.follows_from_sizes(tensor):
            return False
        self.index_checks.append((tensor, IndexCheck(number, number + 1, self._node_name, is_guess=True)))
        return True

    def check_indices(self, indices: Tensor, low: int | Shape, high: int | Shape) -> None:
        """Make a run fail unless low <= indices < high. Tuples run along the last axis."""
        check = IndexCheck(low, high, self._node_name)
        if indices.is_constant and not is_symbolic((low, high)):
            check.verify(indices.value, Sizes())
        elif not isinstance(high, tuple) and self._lies_within(indices, low, high):
            return
        elif not (indices.is_constant or self.follows_from_sizes(indices)):
            self.index_checks.append((indices, check))
        elif self.derived(indices, [_strays], low, high)[0] > 0:
            # Its guard sends other sizes that fail here too.
            check.verify(self.value(indices), Sizes({x: typical_size(x) for x in sizes_in((low, high))}))

    def _lies_within(self, indices: Tensor, low: Any, high: int) -> bool:
        """Whether that is plain from how they are made, which saves looking at them at each size."""
        bounds = self._bounds_of(indices, _DEEPEST_BOUNDS)
        return bool(bounds and low <= bounds[0] and bounds[1] < high)

    def _bounds_of(self, x: Tensor, depth: int) -> tuple[int, int] | None:
        while node := self.made_by(x, "slice", "reshape", "broadcast", "transpose", "gather", "gather_along"):
            x = node.inputs[0]
        if x.is_constant:
            return (int(x.value.min()), int(x.value.max())) if x.size else None
        if len(numbers := self.elements.get(x, ())) == 1:
            return numbers[0], numbers[0]
        if not (depth and x.dtype == np.int64 and (node := self.made_by(x, "add", "mul"))):
            return self.bounds.get(x)
        a, b = (self._bounds_of(each, depth - 1) for each in node.inputs)
        if not (a and b):
            return None
        if node.op == "add":
            return a[0] + b[0], a[1] + b[1]
        return (a[0] * b[0], a[1] * b[1]) if a[0] >= 0 and b[0] >= 0 else None


@storable
def _content(array: Array) -> int:
    return int.from_bytes(array.tobytes())


@storable
def _strays(indices: Array, low: int | Shape, high: int | Shape) -> int:
    return int(np.count_nonzero((indices < low) | (indices >= high)))


@dataclass(frozen=True)
class Inline:
    """A lowering's answer that `calls` stand in its place, and define its outputs.

    They may read the names among its inputs, and the model's constants.
    """

    calls: Sequence[Call]


@storable
@dataclass(frozen=True)
class OnHost:
    """A lowering's answer that the model is cut here, and `compute(*input arrays)` gives its outputs.

    This is for shapes that depend on data, and for what no operator does. An omitted input is None.
    The stage is kept as a trace if `compute` is storable, or a partial of such with no symbolic size.
    """

    compute: Callable[..., Sequence[Array]]
    foldable: bool = True  # Whether constant inputs give constant outputs.
    # Of its first result, if known, with None where data decides. It saves lowering the next stage twice.
    shape: Sequence[int | None] = ()


@dataclass(frozen=True, eq=False)
class Loop:
    """A lowering's answer that the model is cut here, and `body` runs again and again on the backends.

    `first` has, for each input of the body but the counter, the call's input that it starts as.
    `carried` has, for some of those, the body's output that it is in the next trip.
    `counter` is the input that counts trips from 0, as an int64 scalar.
    The loop starts if the call's input `enters` is true, and goes on while the body's output `repeats` is,
    for at most as many trips as the call's input `trips` says. Any of these four may be "", for none.
    The call's outputs are the last values of the inputs in `results`, and then for each output in
    `collected` its values stacked, or the given array if there was no trip.
    """

    body: Model
    first: Mapping[str, str]
    carried: Mapping[str, str]
    results: Sequence[str]
    collected: Sequence[tuple[str, Array]] = ()
    counter: str = ""
    trips: str = ""
    enters: str = ""
    repeats: str = ""

    @property
    def operands(self) -> set[str]:
        """Those of the call's inputs that it reads."""
        return {*self.first.values(), self.trips, self.enters}


Lowered: TypeAlias = Tensor | Sequence[Tensor | None] | Inline | OnHost | Loop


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


class Compiled(NamedTuple):
    """Entries of a backend's store, by name, and the identity of the store: all that they depend on."""

    identity: Mapping[str, str]
    entries: Mapping[str, bytes]


class Saved(NamedTuple):
    """What a saved network holds beside its model. The settings are those of `load`."""

    compiled: Sequence[Compiled]
    precision: str = "float32"
    signature: str | None = None
    keep_state: bool = False
    outputs: Sequence[str] | None = None
    traces: Mapping[str, bytes] = MappingProxyType({})  # The entries of the model's archive.


@storable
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
    `label` is what messages call it.
    `archive` keeps the traces of these calls and constants, so it must go if either is replaced.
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
    label: str = "the model"
    saved: Saved | None = None
    archive: Archive | None = None
    content: Callable[[], Files | Graph] | None = None
    close: Callable[[], None] = field(default=lambda: None)

    @cached_property
    def needed_calls(self) -> Sequence[Call]:
        """Those that lead to an output."""
        needed, calls = set(self.outputs), []
        for call in reversed(self.calls[:]):
            if not needed.isdisjoint(filter(None, call.outputs)):
                needed.update(call.inputs)
                calls.append(call)
        return calls[::-1]
