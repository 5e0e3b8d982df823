"""The one way in which handles are replaced, for a single workload and for a whole binding."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from armpy_core.backend.contract import Handle, Workload
from armpy_core.backend.opened import Backend
from armpy_core.graph import Node

Release: TypeAlias = Callable[[], object]

_State = TypeVar("_State")


class Configured(NamedTuple):
    """A workload and the handles that it points at."""

    workload: Workload
    inputs: tuple[Handle, ...]
    outputs: tuple[Handle, ...]


class Change:
    """What a replacement has made so far, and what it will leave unused."""

    def __init__(self) -> None:
        # Both are in the order of making, and are released in reverse: a workload before its memory.
        self.made: list[Release] = []
        self.superseded: list[Release] = []

    def reconfigure(
        self,
        backend: Backend,
        node: Node,
        old: Configured,
        inputs: Sequence[Handle],
        outputs: Sequence[Handle],
    ) -> Configured:
        inputs, outputs = tuple(inputs), tuple(outputs)
        workload = backend.reconfigure(node, old.workload, inputs, outputs)
        self.made.append(workload.release)
        self.superseded.append(old.workload.release)
        return Configured(workload, inputs, outputs)


class Replaceable(Generic[_State]):
    """Holds an immutable state, which is replaced in one assignment or not at all."""

    def __init__(self, state: _State) -> None:
        self.state = state

    def replace(self, prepare: Callable[[_State, Change], _State]) -> None:
        before, change = self.state, Change()
        try:
            self.state = prepare(before, change)
        finally:
            # An interrupt can land after the assignment, so the state says what happened, not an exception.
            release_all(reversed(change.made if self.state is before else change.superseded))


def release_all(releases: Iterable[Release]) -> None:
    """Call every one. A failure is only a warning: it must not hide why things are being released."""
    failures: list[BaseException] = []
    for release in releases:
        try:
            release()
        except BaseException as error:
            failures.append(error)
    for failure in failures:
        if not isinstance(failure, Exception):
            raise failure
    for failure in failures:
        warnings.warn(f"a backend failed to release a resource: {failure!r}", RuntimeWarning, stacklevel=2)
