"""Marks the functions and classes that a stored trace may name. Nothing else can come out of one."""

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

STORABLE: dict[str, Callable[..., Any]] = {}


def storable(function: _F) -> _F:
    """For the top level of a module. A class is a NamedTuple, or a dataclass that takes its fields."""
    STORABLE[f"{function.__module__}:{function.__name__}"] = function
    return function
