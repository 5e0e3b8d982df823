"""The numbers in a tensor that decides a shape. The model is cut where a run must compute them first."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from armpy_core.errors import ModelError
from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering

# What is an input in some versions of an operator is an attribute in others.
Ints: TypeAlias = Tensor | Sequence[int]


def ints_of(b: Lowering, values: Ints) -> list[int]:
    if not isinstance(values, Tensor):
        return list(values)
    if values.dtype.kind not in "iu":
        raise ModelError(f"expected integers, not {values.info}")
    return b.numbers(values)


def scalar_of(b: Lowering, value: Tensor | float) -> Any:
    if not isinstance(value, Tensor):
        return value
    require(value.size == 1, f"expected one value, not {value.info}")
    return b.numbers(value)[0] if value.dtype.kind in "iu" else b.value(value).item()


def int_of(b: Lowering, value: Tensor) -> int:
    require(value.size == 1, f"expected one value, not {value.info}")
    return ints_of(b, value)[0]
