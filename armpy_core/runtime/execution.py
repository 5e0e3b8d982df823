"""A plan with memory and workloads of its own. One thread uses it at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from armpy_core.backend.contract import Workload
from armpy_core.backend.opened import Backend
from armpy_core.backend.replacement import Configured, Replaceable, release_all
from armpy_core.graph import Array, Node, Tensor
from armpy_core.runtime.garbage import collector_paused
from armpy_core.runtime.memory import Memory
from armpy_core.runtime.plan import Plan
from armpy_core.runtime.wiring import Slot, Wiring

Progress: TypeAlias = Callable[[int, int], object]


class Action(NamedTuple):
    """One thing that a run does. `subject` is the node that it runs, or the tensor that it hands over."""

    call: Callable[[], object]
    backend: Backend
    subject: Node | Tensor


class Execution:
    def __init__(self, plan: Plan, progress: Progress | None = None) -> None:
        self.plan = plan
        self.memory = Memory(plan)
        self.wiring = Replaceable(Wiring({}, {}, {}))
        self.actions: list[Action] = []
        self._fixed: dict[int, Workload] = {}
        sockets = [socket for group in self.memory.sockets.values() for socket in group]
        self._inputs = [socket for socket in sockets if not socket.is_output]
        self._outputs = [socket for socket in sockets if socket.is_output]
        self._empty_outputs = {name: y for name, y in plan.graph.outputs.items() if not y.size}
        try:
            self._create_workloads(progress)
        except BaseException:
            self.close()
            raise

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Read unlinked inputs from `feeds`, which are C-contiguous, and return the unlinked outputs."""
        links = self.wiring.state.links
        results = {}
        subject: object = None
        try:
            for socket in self._inputs:
                backend = socket.backend
                if (link := links.get(socket)) is None:
                    socket.allocator.write(socket.own, feeds[socket.name])
                elif link.transfer:
                    link.transfer()
            for socket, link in links.items():
                if link.claim:
                    backend = socket.backend
                    link.claim()
            for call, backend, subject in self.actions:  # noqa: B007
                call()
            subject = None
            for socket in self._outputs:
                backend = socket.backend
                if (link := links.get(socket)) is None:
                    results[socket.name] = result = np.empty(socket.info.shape, socket.info.dtype)
                    socket.allocator.read(socket.own, result)
                elif link.transfer:
                    link.transfer()
            for backend, allocator in self.memory.allocators.items():  # noqa: B007
                allocator.finish()
        except BaseException as error:
            self._drain()
            if not isinstance(error, Exception):
                raise
            node = subject if isinstance(subject, Node) else None
            raise backend.failure(error, "in a run", node) from error
        for name, y in self._empty_outputs.items():
            results[name] = np.empty(y.shape, y.dtype)
        return results

    def workload(self, step: int) -> Workload:
        return self._fixed.get(step) or self.wiring.state.workloads[step].workload

    def close(self) -> None:
        wiring, self.wiring.state = self.wiring.state, Wiring({}, {}, {})
        fixed, self._fixed = self._fixed, {}
        self.actions, self._inputs, self._outputs = [], [], []
        releases = [self.memory.close, *wiring.releases(), *(each.release for each in fixed.values())]
        release_all(reversed(releases))

    def _drain(self) -> None:
        """After a failure, wait for what is queued: it may still write to the caller's arrays."""
        for allocator in self.memory.allocators.values():
            with suppress(Exception):
                allocator.finish()

    @collector_paused()
    def _create_workloads(self, progress: Progress | None) -> None:
        plan, wiring, places = self.plan, self.wiring, self.memory.places
        sockets = {(socket.backend, socket.root): socket for socket in (*self._inputs, *self._outputs)}
        movable: dict[int, Configured] = {}
        wiring.state = Wiring({}, {}, movable)
        arrived: set[tuple[Backend, Tensor]] = set()
        for step, (backend, node) in enumerate(plan.steps):
            allocator, handles, touches_port = self.memory.allocators[backend], [], False
            for place, x in enumerate((*node.inputs, *node.outputs)):
                key = (backend, plan.root(x))
                if socket := sockets.get(key):
                    socket.slots.append(Slot(step, place, x.info))
                    touches_port = True
                try:
                    handles.append(None if x.is_constant else allocator.view(places[key], x.info))
                except Exception as error:
                    raise backend.failure(error, "to view a block", node) from error
            self._hand_over(backend, node.inputs, arrived)
            inputs, outputs = tuple(handles[: len(node.inputs)]), tuple(handles[len(node.inputs) :])
            workload = backend.create_workload(allocator, node, inputs, outputs)
            if touches_port:
                movable[step] = Configured(workload, inputs, outputs)
                self.actions.append(Action(partial(_run_current, wiring, step), backend, node))
            else:
                self._fixed[step] = workload
                self.actions.append(Action(workload.run, backend, node))
            if progress:
                progress(step + 1, len(plan.steps))

    def _hand_over(
        self, reader: Backend, inputs: Sequence[Tensor], arrived: set[tuple[Backend, Tensor]]
    ) -> None:
        """Add the actions that bring those of `inputs` to `reader` that other backends have computed."""
        for tensor in map(self.plan.root, inputs):
            crossing = self.plan.crossings.get(tensor)
            if not crossing or reader is crossing.source or (reader, tensor) in arrived:
                continue
            source = crossing.source
            if (source, tensor) not in arrived:
                if pull := self.memory.crossing_links[source, tensor].transfer:
                    self.actions.append(Action(pull, source, tensor))
                self.actions.append(Action(self.memory.allocators[source].finish, source, tensor))
            if push := self.memory.crossing_links[reader, tensor].transfer:
                self.actions.append(Action(push, reader, tensor))
            arrived.update([(source, tensor), (reader, tensor)])


def _run_current(wiring: Replaceable[Wiring], step: int) -> None:
    wiring.state.workloads[step].workload.run()
