"""Single workloads on a backend, with no network around them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from armpy_core.backend.contract import Allocator, Handle
from armpy_core.backend.opened import Backend, open_plugin
from armpy_core.backend.releasing import release_all
from armpy_core.errors import BindError, UnsupportedError
from armpy_core.graph import Graph, Node, Tensor


class StandaloneBackend:
    """Made by `open_backend`. Close its workloads and allocators before it."""

    def __init__(self, opened: Backend) -> None:
        self._opened = opened

    def allocator(self) -> Allocator:
        """A new allocator, which the caller closes."""
        return self._opened.allocator()

    def close(self) -> None:
        self._opened.close()


def open_backend(
    backend: str | object, options: Mapping[str, Any] | None = None, precision: str = "float32"
) -> StandaloneBackend:
    """Open a backend by name, or from a module or object with hooks. The caller closes it."""
    return StandaloneBackend(open_plugin(backend, options, precision))


class BoundWorkload:
    """One node on one backend, whose handles can be replaced slot by slot. A constant's handle is None."""

    def __init__(
        self,
        backend: StandaloneBackend,
        allocator: Allocator,
        node: Node,
        inputs: Sequence[Handle],
        outputs: Sequence[Handle],
    ) -> None:
        opened = backend._opened
        if node.subgraph is None and (reason := opened.refusal(node)):
            raise UnsupportedError(f"backend {opened.name!r} declines {node!r}: {reason}")
        if (len(inputs), len(outputs)) != (len(node.inputs), len(node.outputs)):
            raise BindError(f"{node!r} needs one handle for each input and output")
        self._backend, self._allocator, self._node = opened, allocator, node
        self._as_run = _as_group(opened, node) if opened.is_engine else node
        inputs, outputs = tuple(inputs), tuple(outputs)
        workload = opened.create_workload(allocator, self._as_run, self._passed(inputs), outputs)
        self._current = workload, inputs, outputs
        self._closed = False

    @property
    def inputs(self) -> tuple[Handle, ...]:
        return self._current[1]

    @property
    def outputs(self) -> tuple[Handle, ...]:
        return self._current[2]

    def run(self) -> None:
        """Run and wait."""
        self._require_open()
        try:
            try:
                self._current[0].run()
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
            release_all([self._current[0].release])

    def _replace(self, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> None:
        self._require_open()
        workloads, outputs = [self._current[0]], tuple(outputs)
        try:
            new = self._backend.reconfigure(
                self._as_run, workloads[0], self._passed(inputs), outputs, workloads
            )
            self._current = new, tuple(inputs), outputs
        finally:
            # An interrupt can land after the assignment, so that says what happened, not an exception.
            release_all(each.release for each in workloads if each is not self._current[0])

    def _passed(self, inputs: Sequence[Handle]) -> tuple[Handle, ...]:
        """A group has no slots for its constants."""
        pairs = zip(inputs, self._node.inputs, strict=True)
        return tuple(handle for handle, x in pairs if not (self._backend.is_engine and x.is_constant))

    def _require_open(self) -> None:
        if self._closed:
            raise BindError("this workload is closed")


def _as_group(engine: Backend, node: Node) -> Node:
    """Each slot gets a tensor of its own, since it can get a handle of its own."""
    operands = tuple(x if x.is_constant else Tensor(x.info) for x in node.inputs)
    inputs = {f"x{i}": x for i, x in enumerate(x for x in operands if not x.is_constant)}
    outputs = {f"y{i}": y for i, y in enumerate(node.outputs)}
    group = engine.group(Graph(inputs, outputs, (replace(node, inputs=operands),)))
    if isinstance(group, str):
        raise UnsupportedError(f"backend {engine.name!r} declines {node!r}: {group}")
    return group


def _with(handles: Sequence[Handle], tensors: Sequence[Tensor], slot: int, handle: Handle) -> list[Handle]:
    if not 0 <= slot < len(handles) or tensors[slot].is_constant:
        raise BindError(f"slot {slot} does not exist, or holds a constant")
    return [*handles[:slot], handle, *handles[slot + 1 :]]
