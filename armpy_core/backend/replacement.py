"""The one way in which handles are replaced, for a single workload and for a whole binding."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from armpy_core.backend.contract import Allocator, Handle, Workload
from armpy_core.backend.opened import Backend
from armpy_core.errors import BindError, UnsupportedError
from armpy_core.graph import Node, Tensor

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


class BoundWorkload:
    """One node on one backend, whose handles can be replaced slot by slot. A constant's handle is None."""

    def __init__(
        self,
        backend: Backend,
        allocator: Allocator,
        node: Node,
        inputs: Sequence[Handle],
        outputs: Sequence[Handle],
    ) -> None:
        if node.subgraph is None and (reason := backend.refusal(node)):
            raise UnsupportedError(f"backend {backend.name!r} declines {node!r}: {reason}")
        if (len(inputs), len(outputs)) != (len(node.inputs), len(node.outputs)):
            raise BindError(f"{node!r} needs one handle for each input and output")
        self._backend, self._allocator, self._node = backend, allocator, node
        inputs, outputs = tuple(inputs), tuple(outputs)
        workload = backend.create_workload(allocator, node, inputs, outputs)
        self._current = Replaceable(Configured(workload, inputs, outputs))
        self._closed = False

    @property
    def inputs(self) -> tuple[Handle, ...]:
        return self._current.state.inputs

    @property
    def outputs(self) -> tuple[Handle, ...]:
        return self._current.state.outputs

    def run(self) -> None:
        """Run and wait."""
        self._require_open()
        try:
            try:
                self._current.state.workload.run()
            finally:
                self._allocator.finish()
        except Exception as error:
            raise self._backend.failure(error, "to run", self._node) from error

    def replace_input(self, slot: int, handle: Handle) -> None:
        """If the backend fails, the slot keeps its old handle and the error propagates."""
        self._replace(_with(self.inputs, self._node.inputs, slot, handle), self.outputs)

    def replace_output(self, slot: int, handle: Handle) -> None:
        """If the backend fails, the slot keeps its old handle and the error propagates."""
        self._replace(self.inputs, _with(self.outputs, self._node.outputs, slot, handle))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            release_all([self._current.state.workload.release])

    def _replace(self, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> None:
        self._require_open()
        self._current.replace(
            lambda old, change: change.reconfigure(self._backend, self._node, old, inputs, outputs)
        )

    def _require_open(self) -> None:
        if self._closed:
            raise BindError("this workload is closed")


def _with(handles: Sequence[Handle], tensors: Sequence[Tensor], slot: int, handle: Handle) -> list[Handle]:
    if not 0 <= slot < len(handles) or tensors[slot].is_constant:
        raise BindError(f"slot {slot} does not exist, or holds a constant")
    return [*handles[:slot], handle, *handles[slot + 1 :]]
