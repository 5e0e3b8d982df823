"""Turns a subgraph, whose tensors are numbered and may be overwritten, into calls over named values."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from armpy_core._limits import limits
from armpy_core.errors import ModelError, UnsupportedError
from armpy_core.graph import Array, Shape, Tensor, TensorInfo
from armpy_core.ops.registry import require
from armpy_core.readers.model import Call, Lowering
from armpy_core.readers.tflite.file import File, FileOperator, Subgraph
from armpy_core.readers.tflite.lowering import lowering_of, updated_inputs
from armpy_core.readers.tflite.tensors import constant_of

# The operators that name variables or other subgraphs, so that a lowering is not enough for them.
# Each is called as `translate(scope, operator, name)`.
Translate: TypeAlias = Callable[["Scope", FileOperator, str], None]
STRUCTURAL: dict[str, Translate] = {}


def structural(kind: str) -> Callable[[Translate], Translate]:
    return lambda translate: STRUCTURAL.setdefault(kind, translate)


class Variable(NamedTuple):
    """What outlasts a run: a resource variable, or the variable tensor at `place` (subgraph, index)."""

    name: str
    place: Shape = ()


@dataclass
class Translation:
    """What all subgraphs add to. A name belongs to one value in the whole model."""

    file: File
    taken: set[str]
    constants: dict[str, Tensor] = field(default_factory=dict)
    unsupported: list[tuple[str, str]] = field(default_factory=list)
    first_values: dict[Variable, Array] = field(default_factory=dict)
    called_once: set[int] = field(default_factory=set)

    def new_name(self, wanted: str, number: int = 1) -> str:
        if len(self.taken) > 4 * limits.nodes:
            raise UnsupportedError("the subgraphs call each other more often than armpy.limits.nodes allows")
        # A subgraph that is called often would count through the same numbers each time.
        name = fresh(wanted, self.taken, len(self.taken) if f"{wanted}_{number}" in self.taken else number)
        self.taken.add(name)
        return name


def fresh(name: str, taken: Container[str], number: int = 1) -> str:
    candidate = name
    while candidate in taken:
        candidate, number = f"{name}_{number}", number + 1
    return candidate


def renaming(name: str, sources: Sequence[str], targets: Sequence[str]) -> Call:
    return Call(name, tuple(sources), tuple(targets), _unchanged)


def _unchanged(b: Lowering, *values: Tensor) -> Sequence[Tensor]:
    return values


class Scope:
    """Follows one use of a subgraph, and knows the name of each tensor's and variable's present value.

    `path` has the numbers of the subgraphs that lead here, with this one last.
    `entering` has each variable that is used here, with the name and type of its value at the start.
    """

    def __init__(self, translation: Translation, graph: Subgraph, path: Shape) -> None:
        self.translation, self.graph, self.path = translation, graph, path
        self.tensors = graph.tensors
        self.calls: list[Call] = []
        self.present: dict[int, str] = {}
        self.handles: dict[int, Variable] = {}
        self.entering: dict[Variable, tuple[str, TensorInfo]] = {}
        self.assigned: dict[Variable, str] = {}
        self.has_control_flow = False
        self._output_names: Mapping[int, str] = {}

    def add_operators(self, output_names: Mapping[int, str]) -> None:
        """The tensors in `output_names` get those names when they are computed."""
        self._output_names = output_names
        for operator in self.graph.operators:
            name = (operator.outputs and self.tensors[operator.outputs[0]].name) or operator.kind
            for index in operator.outputs:
                written = index in self.present or self.tensors[index].data is not None
                require(not written, f"operator {name!r} overwrites tensor {self.tensors[index].name!r}")
            translate = None if operator.is_custom else STRUCTURAL.get(operator.kind)
            try:
                (translate or Scope.add_lowered)(self, operator, name)
            except UnsupportedError as error:
                self.translation.unsupported.append((name, str(error)))
                for index in operator.outputs:
                    self.write(index)

    def add_lowered(self, operator: FileOperator, name: str) -> None:
        reads = tuple(
            "" if index < 0 else self.read(index, f"operator {name!r}") for index in operator.inputs
        )
        self.note_unsupported(name, [*operator.inputs, *operator.outputs])
        lower = lowering_of(name, operator, self.tensors)
        writes = (*map(self.write, operator.outputs), *map(self._update, updated_inputs(operator)))
        self.calls.append(Call(name, reads, writes, lower))

    def called(self, number: int, arguments: Sequence[int]) -> Scope:
        """Another subgraph, translated for these tensors of this one. Its inputs have names of their own."""
        if number in self.path or len(self.path) > limits.nesting_depth:
            raise UnsupportedError(
                "subgraphs that call themselves, or nest beyond armpy.limits.nesting_depth"
            )
        inner = Scope(self.translation, self.translation.file.subgraph(number), (*self.path, number))
        fits = len(inner.graph.inputs) == len(arguments) and -1 not in arguments
        require(fits, f"subgraph {number} is called with the wrong number of inputs")
        for index, argument in zip(inner.graph.inputs, arguments, strict=True):
            inner.write(index)
            if argument in self.handles:
                inner.handles[index] = self.handles[argument]
        inner.add_operators({})
        self.has_control_flow |= inner.has_control_flow
        return inner

    def passed_to(self, inner: Scope, arguments: Sequence[int], name: str) -> dict[str, str]:
        """For each input and variable that a called subgraph starts from, the name of its value here."""
        given = {
            inner.present[index]: self.read(argument, f"operator {name!r}")
            for index, argument in zip(inner.graph.inputs, arguments, strict=True)
            if not self.tensors[argument].is_resource
        }
        return given | {
            start: self.value_of(variable, info) for variable, (start, info) in inner.entering.items()
        }

    def read(self, index: int, reader: str) -> str:
        if index in self.present:
            return self.present[index]
        tensor = self.tensors[index]
        if tensor.is_variable:
            return self.value_of(self._variable(index), tensor.lowered_info)
        name = self.present[index] = self.translation.new_name(tensor.name or "tensor", index)
        if tensor.data is not None or not tensor.info.size:
            self.translation.constants[name] = constant_of(tensor, self.tensors)
        elif not tensor.unsupported:
            raise ModelError(
                f"{reader} reads tensor {tensor.name!r}, which has no data and which nothing before it"
                " computes: the operators are out of order or form a cycle"
            )
        return name

    def write(self, index: int) -> str:
        own = self.tensors[index].name or "tensor"
        self.present[index] = self._output_names.get(index) or self.translation.new_name(own, index)
        return self.present[index]

    def value_of(self, variable: Variable, info: TensorInfo) -> str:
        if variable not in self.entering:
            self.entering[variable] = self.translation.new_name(variable.name), info
        return self.assigned.get(variable) or self.entering[variable][0]

    def assign(self, variable: Variable, info: TensorInfo) -> str:
        """The name for the variable's next value."""
        self.value_of(variable, info)
        self.assigned[variable] = self.translation.new_name(f"{variable.name}'")
        return self.assigned[variable]

    def note_unsupported(self, name: str, indices: Sequence[int]) -> None:
        reasons = [self.tensors[index].unsupported for index in indices if index >= 0]
        self.translation.unsupported += [(name, reason) for reason in reasons if reason]

    def _variable(self, index: int) -> Variable:
        return Variable(self.tensors[index].name or "tensor", (self.path[-1], index))

    def _update(self, index: int) -> str:
        if index < 0 or index in self.present:
            return ""
        return self.assign(self._variable(index), self.tensors[index].lowered_info)
