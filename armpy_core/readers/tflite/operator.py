"""The table of TFLite operators, and what a lowering is told about the one it lowers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from armpy_core.graph import Array, Shape, Tensor, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.readers.model import Lowered
from armpy_core.readers.tflite.file import Options

Lower: TypeAlias = Callable[..., Lowered]
LowerT = TypeVar("LowerT", bound=Lower)


@dataclass(eq=False)
class Operator:
    """One operator of a file. Of `outputs`, trust the types and quantizations, but not the shapes."""

    options: Options
    outputs: list[TensorInfo]
    intermediates: list[TensorInfo]
    _table: Tensor | None = None

    @property
    def output(self) -> TensorInfo:
        return self.outputs[0]

    def table(self, make: Callable[[], Array]) -> Tensor:
        """The operator's one lookup table, which is made once and shared by all plans."""
        if self._table is None:
            self._table = constant(make())
        return self._table


# Each is called as `lower(builder, operator, *inputs)`. An input that may be omitted has a default.
BUILTIN: dict[str, Lower] = {}
CUSTOM: dict[str, tuple[Lower, Callable[[bytes], Options]]] = {}

# The forms for complex numbers. Each is first given a list that says which inputs are complex.
COMPLEX: dict[str, Lower] = {}

# The positions of the inputs that an operator overwrites. Its lowering gives them after its outputs.
UPDATED_INPUTS: dict[str, Shape] = {}


def builtin(*kinds: str, updates: Shape = ()) -> Callable[[LowerT], LowerT]:
    def register(lower: LowerT) -> LowerT:
        BUILTIN.update(dict.fromkeys(kinds, lower))
        UPDATED_INPUTS.update(dict.fromkeys(kinds, updates))
        return lower

    return register


def custom(kind: str, parse_options: Callable[[bytes], Options]) -> Callable[[LowerT], LowerT]:
    def register(lower: LowerT) -> LowerT:
        CUSTOM[kind] = lower, parse_options
        return lower

    return register
