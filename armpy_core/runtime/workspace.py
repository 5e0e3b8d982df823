"""The one run path. `net.run`, a binding and a stream differ only in where their values come from."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from armpy_core.backend.locking import holding
from armpy_core.errors import ArmpyError, ModelError, UnsupportedError
from armpy_core.graph import Array, Shape, Sizes, TensorInfo
from armpy_core.planning.planner import Planner
from armpy_core.planning.stage import Cut, Point, Stage
from armpy_core.planning.tracing import DecidersNeeded
from armpy_core.readers.model import Call, IndexCheck, Loop, OnHost
from armpy_core.readers.symbolic import MOST_ELEMENTS
from armpy_core.runtime.caches import Caches, Rows
from armpy_core.runtime.decoding import InPlace, Step
from armpy_core.runtime.execution import Ends, Execution
from armpy_core.runtime.execution_cache import ExecutionCache, Ready
from armpy_core.runtime.host_calls import results_of
from armpy_core.runtime.loops import Stack, run_loop
from armpy_core.runtime.memory import Bound, Buffer, Memory, Value
from armpy_core.runtime.observer import Observer, current_observer

_T = TypeVar("_T")
# A name, and whether it is an output's: an input and an output may have the same.
Key: TypeAlias = tuple[str, bool]
Values: TypeAlias = Mapping[str, Value]
State: TypeAlias = Mapping[str, Value | Rows]


class Workspace:
    """Memory and executions for one thread at a time, which calls it through `exclusively`.

    `state` has the inputs that stay between runs, and `feedback` the output that each becomes.
    `bound` has the arrays of each binding. A run or a replacement changes either in one assignment; whatever
    they no longer lead to is then released, be it the old or the unfinished.
    """

    def __init__(self, planner: Planner) -> None:
        self.state: State = {}
        self.start = planner.start
        self.feedback: Mapping[str, str] = {}
        self.bound: dict[object, Mapping[Key, Bound]] = {}
        self.memory = Memory()
        self.caches = Caches(self.memory)
        self.executions = ExecutionCache(planner, self.memory)
        self.is_closed = False
        self._planner = planner
        self._turn, self._busy = threading.RLock(), threading.Lock()
        self._observer: Observer | None = None
        self._stack_buffers: dict[tuple[Call, str], list[Buffer]] = {}

    @property
    def is_busy(self) -> bool:
        return self._busy.locked()

    def exclusively(self, work: Callable[..., _T], *arguments: Any) -> _T:
        result: _T = holding(self._turn, self._unless_busy, work, arguments)
        return result

    def prepare(self, values: Mapping[str, Any], targets: Mapping[str, Bound]) -> Ready | None:
        """Compile the first stage for values of these types. None if it depends on their data."""
        start = self._planner.start
        try:
            if not start.deciders:
                self.executions.begin_run()
                values, targets = self._with_state(values), self._direct(targets)
                values = {
                    name: TensorInfo(x.shape, x.dtype) if isinstance(x, Buffer) else x
                    for name, x in values.items()
                }
                arrivals = tuple((name, x.dtype, x.shape, ()) for name, x in values.items())
                ready = self.executions.find(start, arrivals, partial(self._ends, values, targets, ()))
                ready[1].connect(ready[1].ends(ready[2], values, targets, ()))
                return ready
        except DecidersNeeded as needed:
            start.deciders |= needed.names
        return None

    def run(
        self, feeds: Mapping[str, Value], targets: Mapping[str, Bound], wanted: Iterable[str]
    ) -> dict[str, Any]:
        """The outputs that are `wanted`: in the arrays of `targets`, and otherwise in new ones."""
        memory, self._observer = self.memory, current_observer.get()
        memory.courier = self._observer.transfer if self._observer else None
        self.executions.begin_run(self._observer is not None and self._observer.wants_detail)
        if self._observer:
            self._observer.before_run(self._planner.start.model, {name: x.shape for name, x in feeds.items()})
        try:
            if self.feedback:
                values, state = self._step(feeds, self._direct(targets))
            else:
                values, state = self._run_from(self.start, feeds, targets, None)[0], {}
            for name, target in targets.items():
                if target.shape != values[name].shape:
                    raise target.misfit(values[name].shape)
            for name, target in targets.items():
                memory.deliver(values[name], target)
            outputs = {
                name: targets[name].array if name in targets else memory.copy_of(name, values[name])
                for name in wanted
            }
            memory.wait()
            memory.end_run(failed=False)
            if self.executions.has_litter:
                self.executions.evict()
                self.collect(state.values())
            self.state = state
        except BaseException:
            memory.end_run(failed=True)
            for execution in self.executions:
                execution.forget_sizes()
            self.collect()
            raise
        return outputs

    def change(self, work: Callable[[], _T]) -> _T:
        """Do work that prepares and then commits, and release what is left over, however it ends."""
        try:
            result = work()
            self.executions.evict()
            self.collect()
        except BaseException:
            self.collect()
            raise
        return result

    def collect(self, in_use: Iterable[object] = ()) -> None:
        bound = [each for arrays in list(self.bound.values()) for each in arrays.values()]
        imports = [buffer for each in bound for buffer in each.imports.values()]
        stacks = [buffer for buffers in self._stack_buffers.values() for buffer in buffers]
        kept = (x.buffer if type(x) is Rows else x for x in (*in_use, *self.state.values()))
        values = [x for x in (*kept, *self.caches.buffers.values()) if isinstance(x, Buffer)]
        self.executions.keep_only([*bound, *imports, *stacks, *values])

    def unbind(self, binding: object) -> None:
        """If this very thread is at work in it, the arrays go when that run ends."""
        holding(self._turn, self._unbind, binding)

    def close(self) -> bool:
        """Wait for its work, and release all. False if it is this very thread that is at work in it."""
        return holding(self._turn, self._release)

    def _unbind(self, binding: object) -> None:
        self.bound.pop(binding, None)
        self.executions.has_litter = True
        if not self.is_busy:
            holding(self._busy, self.collect)

    def _release(self) -> bool:
        self.is_closed = True
        if self.is_busy:
            return False
        self.state, self.bound, self._stack_buffers = {}, {}, {}
        try:
            self.executions.close()
        finally:
            self.memory.close()
        return True

    def _unless_busy(self, work: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
        if self._busy.locked():
            raise ArmpyError(
                "a binding, a stream or a network's state cannot be used from within its own run"
            )
        return holding(self._busy, work, *arguments)

    def _with_state(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """In the model's order, so that the same stages serve a stream and a plain run."""
        return {**self._planner.start.model.inputs, **feeds, **self.state}

    def _direct(self, targets: Mapping[str, Bound]) -> Mapping[str, Bound]:
        """Those that a workload may write to: state needs memory of its own."""
        return (
            {name: y for name, y in targets.items() if name not in self.feedback.values()}
            if self.feedback
            else targets
        )

    def _step(self, feeds: Mapping[str, Value], targets: Mapping[str, Bound]) -> tuple[Values, State]:
        """The outputs, and the next state."""
        state = self.state
        if type(state) is InPlace and not self._observer and (later := state.after(self.start, feeds)):
            stage, execution, ends, *_ = step = later.step
            if self.executions.renew(stage, execution):
                return self._results(stage, execution, later.sizes, {**feeds, **step.unchanged}, ends), later
        values, in_place = self._run_from(self.start, self._with_state(feeds), targets, _buffers(state))
        if in_place and len(in_place) == len(self.feedback):
            return values, in_place
        kept = {self.feedback[name]: x for name, x in (in_place or {}).items()}
        return values, {name: kept.get(y) or self._kept(y, values[y]) for name, y in self.feedback.items()}

    def _kept(self, name: str, value: Value) -> Value:
        """State must not lie in memory that the caller can change."""
        if isinstance(value, Buffer) and not value.imported:
            return value
        return self.memory.copy_of(name, value, "it is kept as state")

    def _run_from(
        self,
        point: Point,
        values: Mapping[str, Value],
        targets: Mapping[str, Bound],
        needed: set[Buffer] | None,
    ) -> tuple[Values, InPlace | None]:
        """Run stage after stage. `needed` buffers keep their values; it is None if no stage can run twice.

        The result is the outputs but for the caches, and the state that a stream's plan has left in place.
        """
        while True:
            in_use = () if needed is None else needed | _buffers(values)
            find_ends = partial(self._ends, values, targets, in_use)
            stage, execution, sizes = self._ready(point, values, find_ends)
            ends = find_ends(execution, sizes)
            results = self._results(stage, execution, sizes, values, ends, needed is not None)
            if stage.next is None:
                stays = stage.plan.caches or stage.plan.unchanged
                return results, InPlace(Step.of(stage, execution, ends, values), sizes) if stays else None
            if stage.cut:
                results |= self._run_cut(stage.cut, results, needed)
            point, values = (
                stage.next,
                {name: results[name] for name in stage.next.needs if name in results},
            )

    def _results(
        self,
        stage: Stage,
        execution: Execution,
        sizes: Sizes,
        values: Values,
        ends: Ends,
        recurs: bool = False,
    ) -> dict[str, Value]:
        """If the stage `recurs`, it may run again while they are needed."""
        results = self._run_stage(stage, execution, sizes, values, ends)
        for name, y in results.items() if recurs else ():
            # A backend that cannot reconfigure writes every run's result to the same buffer.
            if isinstance(y, Buffer) and not y.backend.can_reconfigure:
                results[name] = self.memory.on_host(name, y, f"{y.backend.name} cannot reconfigure")
        for name, source in stage.passed.items():
            results[name] = values[source]
        for name, table in stage.listed.items():
            results[name] = table.at(sizes)
        for name, x in () if stage.next else stage.constants.items():
            results[name] = np.asarray(x.value, order="C")
        return results

    def _ends(
        self, values: Any, targets: Any, needed: Collection[Buffer], execution: Execution, sizes: Sizes
    ) -> Ends:
        """A stream's caches among the `values` are first replaced by what lies as the plan wants it."""
        caches = execution.plan.caches
        if caches or self.caches.buffers or execution.plan.unchanged:
            self.executions.has_litter |= self.caches.arrange(execution.plan, sizes, values)
            targets = {**targets, **{cache.output: values[name].buffer for name, cache in caches.items()}}
        return execution.ends(sizes, values, targets, needed)

    def _ready(self, point: Point, values: Mapping[str, Value], ends: Callable[..., Any]) -> Ready:
        while True:
            data = self._data(point.deciders, values) if point.deciders else {}
            arrivals = tuple([(name, x.dtype, x.shape, data.get(name, ())) for name, x in values.items()])
            try:
                return self.executions.find(point, arrivals, ends)
            except DecidersNeeded as needed:
                point.deciders |= needed.names

    def _data(self, deciders: Collection[str], values: Mapping[str, Value]) -> dict[str, Shape | bytes]:
        wanted, reason = {n: values[n] for n in deciders if n in values}, "it decides a shape or a branch"
        arrays = (self.caches.on_host if Rows in map(type, wanted.values()) else self._on_host)(
            wanted, reason
        )
        return {name: _whole_numbers(array) or array.tobytes() for name, array in arrays.items()}

    def _on_host(self, values: Mapping[str, Value], reason: str) -> dict[str, Array]:
        arrays = {name: self.memory.on_host(name, x, reason, wait=False) for name, x in values.items()}
        if any(type(x) is Buffer or (type(x) is Bound and not x.on_host) for x in values.values()):
            self.memory.wait()
        return arrays

    def _run_stage(
        self, stage: Stage, execution: Execution, sizes: Sizes, values: Mapping[str, Value], ends: Any
    ) -> dict[str, Value]:
        observer, checks = self._observer, stage.checks
        for name, shape, check in checks:
            if name in values:
                self._verify(name, values[name], sizes[shape], check, sizes)
        results = execution.run(
            sizes, ends, values, partial(observer.perform, execution) if observer else None
        )
        if observer:
            observer.after_stage(stage, execution)
        for name, shape, check in checks:
            if name in results and name not in values:
                self._verify(name, results.pop(name), sizes[shape], check, sizes)
        return results

    def _verify(self, name: str, indices: Value, shape: Shape, check: IndexCheck, sizes: Sizes) -> None:
        """Kernels clamp indices, so those on a device can wait until something else is waited for."""
        array = self.memory.on_host(name, indices, "indices are checked", wait=False).reshape(shape)
        if isinstance(indices, np.ndarray) or (isinstance(indices, Bound) and indices.on_host):
            check.verify(array, sizes)
        else:
            self.memory.after_waiting(partial(check.verify, array, sizes))

    def _run_cut(self, cut: Cut, values: Mapping[str, Value], needed: set[Buffer] | None) -> dict[str, Value]:
        call, work, tensors, _ = cut
        operands = {
            name: np.asarray(x.value, order="C") if x.is_constant else values[name]
            for name, x in zip(call.inputs, tensors, strict=True)
            if x and (isinstance(work, OnHost) or name in work.operands)
        }
        if isinstance(work, OnHost):
            run = partial(results_of, cut, self._on_host(operands, f"{call.name!r} runs on the host"))
            return dict(self._observer.run_on_host(call, run) if self._observer else run())
        try:
            results = self._run_loop(call, work, operands, (needed or set()) | _buffers(values))
        except (ModelError, UnsupportedError) as error:
            raise type(error)(f"in node {call.name!r}: {error}") from error.__cause__
        return {name: y for name, y in zip(call.outputs, results, strict=False) if name}

    def _run_loop(
        self, call: Call, loop: Loop, operands: Mapping[str, Value], needed: set[Buffer]
    ) -> list[Value]:
        start = self._planner.start_of(loop.body)

        def run_body(values: dict[str, Value]) -> Mapping[str, Value]:
            if self.executions.is_crowded:
                self.memory.wait()
                self.executions.evict()
                self.collect([*needed, *values.values()])
            return self._run_from(start, values, {}, needed)[0]

        stacks = {
            name: Stack(self.memory, self._stack_buffers.setdefault((call, name), []), needed)
            for name, _ in loop.collected
        }
        run = partial(run_loop, loop, operands, run_body, self.memory, stacks)
        return self._observer.run_loop(call, run) if self._observer else run()


def _buffers(values: Mapping[str, object]) -> set[Buffer]:
    return {x for x in values.values() if type(x) is Buffer}


def _whole_numbers(array: Array) -> Shape:
    """() unless the array holds a few of them."""
    if array.size > MOST_ELEMENTS or array.dtype.kind == "b":
        return ()
    numbers = array.ravel().tolist()
    if array.dtype.kind == "f" and not all(x.is_integer() and str(x) != "-0.0" for x in numbers):
        return ()
    return tuple(map(int, numbers))
