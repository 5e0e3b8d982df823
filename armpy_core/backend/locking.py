"""Locks that Ctrl-C cannot leave locked."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

_T = TypeVar("_T")


def holding(lock: AbstractContextManager[Any, None], work: Callable[..., _T], *arguments: Any) -> _T:
    """`work(*arguments)` under a lock of the interpreter's own, which runs no Python code to let go."""
    # On one line, so that not even a tracer can interrupt between the work and the release.
    with lock: return work(*arguments)  # noqa: E701  # fmt: skip
