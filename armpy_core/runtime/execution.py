"""A plan with memory and workloads of its own. One thread uses it at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from armpy_core.backend.contract import Allocator, Handle, Import, Workload, page_aligned
from armpy_core.backend.opened import Backend
from armpy_core.backend.replacement import Change, Configured, Release, Replaceable, release_all
from armpy_core.graph import Array, Node, Tensor, TensorInfo
from armpy_core.runtime.links import Link, copying_link, import_obstacle, imported_link
from armpy_core.runtime.plan import Plan, Port

Progress: TypeAlias = Callable[[int, int], object]


class Socket:
    """A port in one execution: memory of its own, and the slots of workloads that point at the port."""

    def __init__(self, port: Port, allocator: Allocator, own: Handle) -> None:
        self.name, self.is_output, self.backend, _, self.info = port
        self.allocator = allocator
        self.own = own
        self.slots: list[tuple[int, int, TensorInfo]] = []  # step, place among inputs and outputs, type


class Wiring(NamedTuple):
    """All that a replacement changes. It has nothing for the workloads that touch no port."""

    links: Mapping[Socket, Link]
    workloads: Mapping[int, Configured]
    arrays: Mapping[tuple[str, bool], object]  # By name, and whether it is an output.


class Action(NamedTuple):
    """One thing that a run does. `subject` is the node that it runs, or the tensor that it hands over."""

    call: Callable[[], object]
    backend: Backend
    subject: Node | Tensor


class Execution:
    def __init__(self, plan: Plan, progress: Progress | None = None) -> None:
        self.plan = plan
        self.allocators: dict[Backend, Allocator] = {}
        self.sockets: dict[tuple[str, bool], list[Socket]] = {}
        self.crossing_links: dict[tuple[Backend, Tensor], Link] = {}
        self.wiring = Replaceable(Wiring({}, {}, {}))
        self.actions: list[Action] = []
        self._fixed: dict[int, Workload] = {}
        self._releases: list[Release] = []
        try:
            self._create_workloads(self._allocate(), progress)
        except BaseException:
            self.close()
            raise
        sockets = [socket for group in self.sockets.values() for socket in group]
        self._inputs = [socket for socket in sockets if not socket.is_output]
        self._outputs = [socket for socket in sockets if socket.is_output]
        self._empty_outputs = {name: y for name, y in plan.graph.outputs.items() if not y.size}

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
            for backend, allocator in self.allocators.items():  # noqa: B007
                allocator.finish()
        except BaseException as error:
            self._drain()
            if not isinstance(error, Exception):
                raise
            raise backend.failure(
                error, "in a run", subject if isinstance(subject, Node) else None
            ) from error
        for name, y in self._empty_outputs.items():
            results[name] = np.empty(y.shape, y.dtype)
        return results

    def workload(self, step: int) -> Workload:
        return self._fixed.get(step) or self.wiring.state.workloads[step].workload

    def rewire(self, before: Wiring, links: Mapping[Socket, Link], change: Change) -> dict[int, Configured]:
        """Prepare the workloads that `links` give other handles."""
        handles: dict[int, list[Handle]] = {}
        for socket, link in links.items():
            old = before.links.get(socket)
            if link.handle is (old.handle if old else socket.own):
                continue
            try:
                for step, place, info in socket.slots:
                    if step not in handles:
                        handles[step] = [*before.workloads[step].inputs, *before.workloads[step].outputs]
                    handles[step][place] = socket.allocator.view(link.handle, info)
            except Exception as error:
                raise socket.backend.failure(error, f"to view {socket.name!r}") from error
        workloads = dict(before.workloads)
        for step, slots in handles.items():
            backend, node = self.plan.steps[step]
            count = len(node.inputs)
            workloads[step] = change.reconfigure(backend, node, workloads[step], slots[:count], slots[count:])
        return workloads

    def close(self) -> None:
        wiring, self.wiring.state = self.wiring.state, Wiring({}, {}, {})
        releases, self._releases = self._releases, []
        releases += [
            link.imported.release for link in wiring.links.values() if link.imported and link.imported.release
        ]
        releases += [workload.release for workload in self._fixed.values()]
        releases += [configured.workload.release for configured in wiring.workloads.values()]
        for held in (self.actions, self._fixed, self.sockets, self.crossing_links, self.allocators):
            held.clear()
        self._inputs = self._outputs = []
        release_all(reversed(releases))

    def _drain(self) -> None:
        """After a failure, wait for what is queued: it may still write to the caller's arrays."""
        for allocator in self.allocators.values():
            with suppress(Exception):
                allocator.finish()

    def _block(self, backend: Backend, nbytes: int) -> object:
        allocator = self.allocators[backend]
        with backend.blame(f"to allocate {nbytes} bytes"):
            block = allocator.allocate(nbytes)
        self._releases.append(partial(allocator.release, block))
        return block

    def _own_handle(self, backend: Backend, info: TensorInfo) -> Handle:
        block = self._block(backend, info.nbytes)
        with backend.blame("to view a block"):
            return self.allocators[backend].view(block, info)

    def _allocate(self) -> dict[tuple[Backend, Tensor], object]:
        """The memory of each tensor that is no view, on each backend that touches it."""
        plan, blocks = self.plan, {}
        for backend, sizes in plan.block_sizes.items():
            self.allocators[backend] = backend.allocator()
            self._releases.append(self.allocators[backend].close)
            blocks[backend] = [self._block(backend, size) for size in sizes]
        memory = {
            (backend, y): blocks[backend][plan.blocks[y]]
            for backend, node in plan.steps
            for y in node.outputs
            if y in plan.blocks
        }
        for port in plan.ports:
            own = memory[port.backend, port.root] = self._own_handle(port.backend, port.info)
            socket = Socket(port, self.allocators[port.backend], own)
            self.sockets.setdefault((port.name, port.is_output), []).append(socket)
        for tensor, (source, readers) in plan.crossings.items():
            meeting_place = page_aligned(tensor.info)
            for backend in (source, *readers):
                link = self._crossing_link(backend, meeting_place, backend is source)
                self.crossing_links[backend, tensor] = link
                memory[backend, tensor] = link.handle
        return memory

    def _crossing_link(self, backend: Backend, array: Array, is_output: bool) -> Link:
        allocator = self.allocators[backend]
        answer = import_obstacle(array) or backend.import_memory(allocator, array, is_output)
        if not isinstance(answer, Import):
            own = self._own_handle(backend, TensorInfo(array.shape, array.dtype))
            return copying_link(allocator, own, array, is_output, f"{backend.name}: {answer}")
        # The closure also keeps the array alive.
        self._releases.append(lambda: (array, answer.release and answer.release()))
        return imported_link(answer, backend.name, is_output)

    def _create_workloads(
        self, memory: Mapping[tuple[Backend, Tensor], object], progress: Progress | None
    ) -> None:
        plan, wiring = self.plan, self.wiring
        sockets = {
            (port.backend, port.root): socket
            for port in plan.ports
            for socket in self.sockets[port.name, port.is_output]
            if socket.backend is port.backend
        }
        movable: dict[int, Configured] = {}
        wiring.state = Wiring({}, movable, {})
        arrived: set[tuple[Backend, Tensor]] = set()
        for step, (backend, node) in enumerate(plan.steps):
            allocator, handles, touches_port = self.allocators[backend], [], False
            for place, x in enumerate((*node.inputs, *node.outputs)):
                key = (backend, plan.root(x))
                if socket := sockets.get(key):
                    socket.slots.append((step, place, x.info))
                    touches_port = True
                try:
                    handles.append(None if x.is_constant else allocator.view(memory[key], x.info))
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
                if pull := self.crossing_links[source, tensor].transfer:
                    self.actions.append(Action(pull, source, tensor))
                self.actions.append(Action(self.allocators[source].finish, source, tensor))
            if push := self.crossing_links[reader, tensor].transfer:
                self.actions.append(Action(push, reader, tensor))
            arrived.update([(source, tensor), (reader, tensor)])


def _run_current(wiring: Replaceable[Wiring], step: int) -> None:
    wiring.state.workloads[step].workload.run()
