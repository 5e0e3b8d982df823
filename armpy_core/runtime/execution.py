"""A plan with memory and workloads of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from operator import le
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from armpy_core.backend.contract import Workload, page_aligned
from armpy_core.backend.opened import Backend
from armpy_core.backend.releasing import release_each
from armpy_core.graph import Array, Node, Sizes, Tensor, TensorInfo, is_symbolic
from armpy_core.planning.garbage import collector_paused
from armpy_core.planning.plan import Plan, Port
from armpy_core.readers.symbolic import Table
from armpy_core.runtime.memory import Bound, Buffer, Memory, Value, mode_of

_MOST_HEADROOM = 64
_ROOM_BESIDE_CACHES = 256 << 10  # What grows with a cache, such as a mask, should not stop a step to grow.
_LARGEST_ROOMY_BLOCK = 128 << 20  # Every OpenCL device allocates this much at once.

# For each port, what it is plugged into.
Ends: TypeAlias = tuple[Buffer | Bound, ...]


class Action(NamedTuple):
    """One thing that a run does: run the node `subject`, or hand the tensor `subject` over."""

    call: Callable[[], object]
    backend: Backend
    subject: Node | Tensor
    workload: Workload | None = None
    buffers: tuple[Buffer | None, ...] = ()  # Of the node's inputs, and then of its outputs.


class Execution:
    """It serves all sizes that fit its capacity. Making one allocates nothing: `build` does."""

    def __init__(self, plan: Plan, tables: Mapping[str, Table], memory: Memory) -> None:
        self.plan, self.memory, self._tables = plan, memory, tables
        self.sizes = Sizes()
        self.last_used = 0
        self.crossing_modes: dict[tuple[Backend, Tensor], tuple[str, str]] = {}
        self._capacities: dict[int, int] = {}
        self._places: dict[tuple[Backend, Tensor], Buffer] = {}
        self._meeting_places: dict[Tensor, Array] = {}
        self._own: list[list[Buffer]] = []
        # For the ends of each run so far: its actions, and the end and buffer of each port but the caches.
        self._actions: dict[Ends, list[Action]] = {}
        self._port_buffers: dict[Ends, list[tuple[Port, Buffer | Bound, Buffer]]] = {}
        self._resizable: dict[Ends, list[Workload]] = {}
        self._resized: set[Ends] = set()
        # By node and buffers. Each list holds its workload from the moment it exists until it is released.
        self._workloads: dict[tuple[Any, ...], list[Workload]] = {}
        self._at_ports: dict[tuple[Any, ...], list[Workload]] = {}
        self._port_actions: list[int] = []

    @property
    def buffers(self) -> Iterator[Buffer]:
        yield from self._places.values()
        yield from (buffer for own in self._own for buffer in own)

    def holds(self, sizes: Sizes) -> bool:
        return all(map(le, sizes[self.plan.varying_bytes], self._capacities.values()))

    def build(self, sizes: Sizes, smaller: Execution | None = None, room: int = 0) -> None:
        """Allocate for `sizes`, or larger ones up to `room` bytes. After a `smaller` one, for double."""
        plan = self.plan
        headroom = min(max(room // max(sizes[plan.nbytes], 1), 2 if smaller else 1), _MOST_HEADROOM)
        for size in plan.varying_bytes:
            roomy = min(
                max(sizes[size] * headroom, _ROOM_BESIDE_CACHES * bool(plan.caches)), _LARGEST_ROOMY_BLOCK
            )
            self._capacities[size] = max(sizes[size], roomy, smaller._capacities[size] if smaller else 0)
        blocks = {
            backend: [self._allocate(backend, size) for size in each]
            for backend, each in plan.block_sizes.items()
        }
        for backend, node in plan.steps:
            self._places |= {
                (backend, y): blocks[backend][plan.blocks[y]] for y in node.outputs if y in plan.blocks
            }
        self._own = [
            [] if root in plan.appended else [self._allocate(backend, info.nbytes).expect(info)]
            for _, _, backend, root, info in plan.ports
        ]
        for y, (source, *readers) in plan.crossings.items():
            self._meet(y, source, readers)

    def ends(
        self,
        sizes: Sizes,
        values: Mapping[str, Any],
        targets: Mapping[str, Bound | Buffer],
        needed: Collection[Buffer],
    ) -> Ends:
        """Values are used where they lie if they can be. No output goes to a buffer that is `needed`."""
        ends: list[Buffer | Bound] = []
        for (name, is_output, backend, _, info), own in zip(self.plan.ports, self._own, strict=True):
            end = targets.get(name) if is_output else values.get(name)
            if type(end) is Bound:
                if is_output and end.shape != sizes[info.shape]:
                    raise end.misfit(sizes[info.shape])
            elif is_output and own and own[0] in needed and backend.can_reconfigure:
                if not (end := next((spare for spare in own if spare not in needed), None)):
                    own.append(end := self._allocate(backend, info.nbytes).expect(info))
            elif not (type(end) is Buffer and end.backend is backend and backend.can_reconfigure):
                end = own[0]
            ends.append(end)
        return tuple(ends)

    def connect(
        self, ends: Ends, progress: Callable[[int, int], object] | None = None, like: Execution | None = None
    ) -> list[Action]:
        """The actions of a run. Workloads are reconfigured from its own, or else from one `like` it."""
        if (actions := self._actions.get(ends)) is not None:
            return actions
        buffers = [
            self.memory.use(end, port.backend) or own[0] if isinstance(end, Bound) else end
            for port, end, own in zip(self.plan.ports, ends, self._own, strict=True)
        ]
        caches = {cache.output for cache in self.plan.caches.values()}
        self._port_buffers[ends] = [
            (port, end, buffer)
            for port, end, buffer in zip(self.plan.ports, ends, buffers, strict=True)
            if not (port.is_output and port.name in caches)
        ]
        places = {
            (port.backend, port.root): buffer for port, buffer in zip(self.plan.ports, buffers, strict=True)
        }
        if known := next(reversed(self._actions.values()), None):
            actions = known.copy()
            for i in self._port_actions:
                _, backend, node, workload, _ = actions[i]
                assert isinstance(node, Node)
                actions[i] = self._action(backend, node, places, workload)
        else:
            with collector_paused():
                actions = self._first_actions(places, progress, like)
        return self._actions.setdefault(ends, actions)

    def reconnect(self, replacements: Mapping[Any, Bound]) -> None:
        """Wherever one of these arrays is an end, prepare the actions for its replacement."""
        new: dict[Any, Any] = dict(replacements)
        # A later stage reads a bound output where it was written.
        for old, bound in replacements.items():
            new |= {buffer: bound.imports.get(backend) for backend, buffer in old.imports.items()}
        for ends in list(self._actions):
            moved = (new.get(end, end) for end in ends)
            self.connect(
                tuple(
                    x if isinstance(x, Buffer | Bound) else own[0]
                    for x, own in zip(moved, self._own, strict=True)
                )
            )

    def run(
        self,
        sizes: Sizes,
        ends: Ends,
        values: Mapping[str, Value],
        perform: Callable[[Action], object] | None = None,
    ) -> dict[str, Value]:
        """Queue the work, and say where outputs other than caches will lie. `perform` does each action."""
        actions, memory = self.connect(ends), self.memory
        if sizes is not self.sizes or ends not in self._resized:
            self._resize(sizes, ends, actions)
        results: dict[str, Value] = {}
        for (name, is_output, _, _, info), end, buffer in self._port_buffers[ends]:
            if is_output:
                buffer.shape, buffer.dtype, results[name] = sizes[info.shape], info.dtype, buffer
                if type(end) is Bound:
                    memory.claim(end, buffer)
            elif name in values:
                memory.bring(name, values[name], buffer)
        memory.has_work = True
        try:
            for action in actions:
                perform(action) if perform else action[0]()
        except Exception as error:
            node = action.subject if isinstance(action.subject, Node) else None
            raise action.backend.failure(error, "in a run", node) from error
        if self.plan.crossings:
            memory.wait()  # The next run of this plan would overwrite what another backend may still read.
        for name, y in self.plan.empty_outputs.items():
            results[name] = np.empty(sizes[y.shape], y.dtype)
        return results

    def forget_sizes(self) -> None:
        """After a failure, tables may not have arrived."""
        self.sizes = Sizes()

    def keep_only(self, live: Collection[object]) -> None:
        """Drop the actions for any other end, and release the workloads that only those used."""
        kept = [ends for ends in self._actions if all(end in live for end in ends)]
        self._actions = {ends: self._actions[ends] for ends in kept}
        self._port_buffers = {ends: self._port_buffers[ends] for ends in kept}
        self._resizable = {}
        self._resized &= self._actions.keys()
        used = {id(actions[i].workload) for actions in self._actions.values() for i in self._port_actions}
        unused = [held for held in self._at_ports.values() if held and id(held[0]) not in used]
        release_each([(held, _release) for held in reversed(unused)])
        self._at_ports = {key: held for key, held in self._at_ports.items() if held}

    def close(self) -> None:
        """Its buffers are the memory's to release."""
        self._actions, self._port_buffers, self._resizable = {}, {}, {}
        release_each([(held, _release) for held in (*self._at_ports.values(), *self._workloads.values())])

    def _allocate(self, backend: Backend, nbytes: int) -> Buffer:
        return self.memory.allocate(backend, self._capacities.get(nbytes, nbytes))

    def _meet(self, y: Tensor, source: Backend, readers: Sequence[Backend]) -> None:
        """Backends meet in a host array, which each of them imports if it can."""
        varies, nbytes = is_symbolic(y.shape), self._capacities.get(y.info.nbytes, y.info.nbytes)
        info = TensorInfo((nbytes // y.dtype.itemsize,) if varies else y.shape, y.dtype)
        array = self._meeting_places[y] = page_aligned(info)
        for backend in (source, *readers):
            answer = self.memory.imported(backend, array, info, backend is source)
            if varies and mode_of(backend, answer)[0] == "pinned":
                answer = "pinned memory would be transferred whole, whatever the size"
            self.crossing_modes[backend, y] = mode_of(backend, answer)
            self._places[backend, y] = (
                answer if isinstance(answer, Buffer) else self._allocate(backend, nbytes).expect(y.info)
            )

    def _hand_over(self, backend: Backend, y: Tensor, is_source: bool) -> None:
        buffer, shape = self._places[backend, y], self.sizes[y.shape]
        if buffer.imported:
            if transfer := buffer.imported.after_run if is_source else buffer.imported.before_run:
                transfer()
        else:
            buffer.shape, buffer.dtype = shape, y.dtype
            array = self._meeting_places[y].reshape(-1)[: self.sizes[y.size]].reshape(shape)
            buffer.read(array) if is_source else buffer.write(array)
        if is_source:
            buffer.allocator.finish()

    def _first_actions(
        self,
        ports: Mapping[tuple[Backend, Tensor], Buffer],
        progress: Callable[[int, int], object] | None,
        like: Execution | None,
    ) -> list[Action]:
        plan, actions, port_actions = self.plan, [], []
        earlier = next(iter(like._actions.values()), []) if like else []
        models = {action.subject: action.workload for action in earlier}
        arrived: set[tuple[Backend, Tensor]] = set()
        for done, (backend, node) in enumerate(plan.steps, 1):
            for x in map(plan.root, node.inputs):
                source, *_ = plan.crossings.get(x, (backend,))
                if source is not backend:
                    for each in (source, backend):
                        if (each, x) not in arrived:
                            arrived.add((each, x))
                            actions.append(
                                Action(partial(self._hand_over, each, x, each is not backend), each, x)
                            )
            if self._touches(backend, node, ports):
                port_actions.append(len(actions))
            actions.append(self._action(backend, node, ports, models.get(node)))
            if progress and not earlier:
                progress(done, len(plan.steps))
        self._port_actions = port_actions
        return actions

    def _touches(self, backend: Backend, node: Node, ports: Collection[tuple[Backend, Tensor]]) -> bool:
        return any((backend, self.plan.root(x)) in ports for x in (*node.inputs, *node.outputs))

    def _action(
        self,
        backend: Backend,
        node: Node,
        ports: Mapping[tuple[Backend, Tensor], Buffer],
        model: Workload | None,
    ) -> Action:
        tensors = (*node.inputs, *node.outputs)
        keys = [(backend, self.plan.root(x)) for x in tensors]
        buffers = tuple([ports.get(key) or self._places.get(key) for key in keys])
        workloads = self._at_ports if self._touches(backend, node, ports) else self._workloads
        if not (held := workloads.setdefault((node, buffers), [])):
            try:
                handles = [
                    None if buffer is None else buffer.view(x.info)
                    for x, buffer in zip(tensors, buffers, strict=True)
                ]
            except Exception as error:
                raise backend.failure(error, "to view a block", node) from error
            inputs, outputs = tuple(handles[: len(node.inputs)]), tuple(handles[len(node.inputs) :])
            if model and backend.can_reconfigure:
                backend.reconfigure(node, model, inputs, outputs, held)
            else:
                assert buffers[-1]
                backend.create_workload(buffers[-1].allocator, node, inputs, outputs, held)
        return Action(held[0].run, backend, node, held[0], buffers)

    def _resize(self, sizes: Sizes, ends: Ends, actions: Sequence[Action]) -> None:
        is_new = sizes is not self.sizes
        if is_new:
            self._resized.clear()
            self.sizes = Sizes()
        if self.memory.has_work and (self.plan.symbolic_nodes or self._tables):
            self.memory.wait()
        for port, own in zip(self.plan.ports, self._own, strict=True) if is_new and self._tables else ():
            if table := self._tables.get(port.name):
                self.memory.write(port.name, table.at(sizes), own[0])
        if (workloads := self._resizable.get(ends)) is None:
            symbolic = self.plan.symbolic_nodes
            workloads = [x.workload for x in actions if x.workload and x.subject in symbolic]
            self._resizable[ends] = workloads
        try:
            for workload in workloads:
                workload.resize(sizes)
        except Exception as error:
            _, backend, node, *_ = next(action for action in actions if action.workload is workload)
            raise backend.failure(error, "to resize", node if isinstance(node, Node) else None) from error
        self.sizes = sizes
        self._resized.add(ends)


def _release(workload: Workload) -> Callable[[], None]:
    return workload.release


def run_once(plan: Plan, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs of a plan of concrete sizes, with no network around it."""
    memory, sizes = Memory(), Sizes()
    execution = Execution(plan, {}, memory)
    try:
        execution.build(sizes)
        results = execution.run(sizes, execution.ends(sizes, inputs, {}, ()), inputs)
        outputs = {name: memory.copy_of(name, value) for name, value in results.items()}
        memory.wait()
        return outputs
    finally:
        memory.end_run(failed=True)
        execution.close()
        memory.close()
