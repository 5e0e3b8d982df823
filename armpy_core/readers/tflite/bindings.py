"""Plain values from the `tflite` package's bindings, which are generated from the schema."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Shape
from armpy_core.ops.registry import require

T = TypeVar("T")


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


# The schema has grown since the package was last generated from it.
OPERATOR_NAMES = _names(tflite.BuiltinOperator) | {209: "STABLEHLO_CASE"}
TYPE_NAMES = _names(tflite.TensorType) | {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_CASE_OPTIONS = 23
_OPTION_TABLES = {union: _names(getattr(tflite, union)) for union in ("BuiltinOptions", "BuiltinOptions2")}


@contextmanager
def damage_as_model_error() -> Iterator[None]:
    """The flatbuffers library checks no offset, so a bad one shows as one of these errors."""
    try:
        yield
    except (struct.error, ValueError, TypeError, LookupError, OverflowError):
        raise ModelError("the TFLite file is truncated or damaged: it points outside itself") from None


def item(items: Sequence[T], index: int, what: str) -> T:
    require(0 <= index < len(items), f"the file has no {what} {index}")
    return items[index]


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def each(table: Any, field: str) -> Iterator[Any]:
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


def array(vector: Callable[[], Any]) -> Array:
    """The bindings give 0 for a vector that is absent."""
    values = vector()
    return values if isinstance(values, np.ndarray) else np.empty(0, np.uint8)


def integers(vector: Callable[[], Any]) -> Shape:
    return tuple(array(vector).tolist())


def integer_field(table: Any, number: int) -> int:
    """The field at this place in the schema's definition of the table, without the bindings."""
    return int(table.GetSlot(4 + 2 * number, 0, Int32Flags))


def integers_field(table: Any, number: int) -> Array:
    offset = table.Offset(4 + 2 * number)
    return array(lambda: offset and table.GetVectorAsNumpy(Int32Flags, offset))


def member(table: Any, kind: str) -> Any:
    """A union's table, with the accessors of its kind."""
    typed = getattr(tflite, kind)()
    typed.Init(table.Bytes, table.Pos)
    return typed


def options_of(operator: Any) -> dict[str, Any]:
    for union, kinds in _OPTION_TABLES.items():
        table, code = getattr(operator, union)(), getattr(operator, f"{union}Type")()
        if table is None:
            continue
        if (union, code) == ("BuiltinOptions2", _CASE_OPTIONS):
            return {"BranchSubgraphIndicesAsNumpy": integers_field(table, 0)}
        if code and code in kinds:
            options = member(table, kinds[code])
            return {name: getattr(options, name)() for name in _accessors(kinds[code])}
    return {}


@cache
def _accessors(kind: str) -> list[str]:
    table = getattr(tflite, kind)
    methods = {name: method for name, method in vars(table).items() if isinstance(method, FunctionType)}
    return [name for name, method in methods.items() if method.__code__.co_argcount == 1]
