"""The table of operators, and the checks that their shape rules share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import index
from typing import Any, TypeAlias

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Shape, Size, Tensor, TensorInfo, same_size

Inferred: TypeAlias = tuple[TensorInfo, dict[str, Any]]


@dataclass(frozen=True)
class Op:
    """An operator's meaning. Each operator has one output.

    `infer(*infos, **attrs)` validates, and returns the output's type and the attributes in full.
    `evaluate(*arrays, **attrs)` is the NumPy meaning of a cheap primitive.
    `decompose(builder, *tensors, **attrs)` is the meaning of a composite.
    `since` is the first hook API whose backends are offered the operator.
    """

    name: str
    summary: str
    infer: Callable[..., Inferred]
    evaluate: Callable[..., Array] | None = None
    decompose: Callable[..., Tensor] | None = None
    elementwise: bool = False
    since: int = 1


OPS: dict[str, Op] = {}


def define(
    name: str,
    evaluate: Callable[..., Array] | None = None,
    decompose: Callable[..., Tensor] | None = None,
    elementwise: bool = False,
    since: int = 1,
) -> Callable[[Callable[..., Inferred]], Callable[..., Inferred]]:
    """Decorate an operator's shape rule, whose docstring describes the operator."""

    def register(infer: Callable[..., Inferred]) -> Callable[..., Inferred]:
        summary = " ".join((infer.__doc__ or "").split())
        OPS[name] = Op(name, summary, infer, evaluate, decompose, elementwise, since)
        return infer

    return register


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def ints(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple([x if type(x) is Size else index(x) for x in values])  # type: ignore[misc]


def none_negative(sizes: Iterable[int]) -> bool:
    """`min` would compare symbolic sizes with each other, and leave needless guards."""
    return all(size >= 0 for size in sizes)


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is outside a tensor of rank {rank}")
    return index(axis) % rank


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if not shape or same_size(shape, result):
            continue
        rank = max(len(shape), len(result))
        pairs = list(
            zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape, strict=True)
        )
        require(all(1 in (a, b) or a == b for a, b in pairs), "the shapes do not broadcast")
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result
