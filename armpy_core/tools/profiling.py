"""Times each workload and each transfer of a run."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

from armpy_core.graph import Array, Node
from armpy_core.readers.model import Call
from armpy_core.runtime.execution import Action, Execution, Progress
from armpy_core.runtime.network import Network
from armpy_core.runtime.stages import Stage
from armpy_core.tools.observing import HOST, Watcher, makers, model_names, require_runs, run_through
from armpy_core.tools.samples import random_inputs


@dataclass(frozen=True)
class Entry:
    """`seconds` is the time in one run, over all its `calls`; the median of the runs."""

    nodes: tuple[str, ...]
    op: str
    backend: str
    calls: int
    seconds: float


class _Task(NamedTuple):
    is_transfer: bool
    nodes: tuple[str, ...]
    op: str
    backend: str
    place: int = 0  # Tells apart the pieces of one node.


class _Event(NamedTuple):
    task: _Task
    start: float
    seconds: float


@dataclass(frozen=True)
class Profile:
    """Entries are in running order. `run_seconds` is the wall time of a run that nothing watches."""

    workloads: tuple[Entry, ...]
    transfers: tuple[Entry, ...]
    run_seconds: float
    _events: tuple[_Event, ...] = field(repr=False)

    def to_trace(self) -> dict[str, Any]:
        """The last run in the Trace Event Format, with a track for each backend. Save it as JSON."""
        tracks: dict[str, int] = {}
        events = [
            {
                "ph": "X",
                "name": ", ".join(task.nodes),
                "cat": "transfer" if task.is_transfer else "workload",
                "ts": start * 1e6,
                "dur": seconds * 1e6,
                "pid": 1,
                "tid": tracks.setdefault("transfers" if task.is_transfer else task.backend, len(tracks) + 1),
                "args": {"op": task.op, "backend": task.backend},
            }
            for task, start, seconds in self._events
        ]
        names = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
            for name, track in tracks.items()
        ]
        return {"traceEvents": [*names, *events], "displayTimeUnit": "ms"}


def profile(
    network: Network,
    inputs: Mapping[str, Any] | None = None,
    *,
    runs: int = 5,
    progress: Progress | None = None,
) -> Profile:
    """The device's time for each workload, run alone on its real data. Inputs are by default random."""
    require_runs(runs)
    inputs = random_inputs(network) if inputs is None else inputs
    network.run(inputs)
    whole_runs = []
    times: dict[_Task, list[list[float]]] = defaultdict(lambda: [[] for _ in range(runs)])
    for run in range(runs):
        start = perf_counter()
        network.run(inputs)
        whole_runs.append(perf_counter() - start)
        stopwatch = _Stopwatch()
        stopwatch.watch(network, inputs)
        for event in stopwatch.events:
            times[event.task][run].append(event.seconds)
        if progress:
            progress(run + 1, runs)
    entries: dict[bool, list[Entry]] = {False: [], True: []}
    for task, by_run in times.items():
        calls, seconds = max(map(len, by_run)), statistics.median(map(sum, by_run))
        entries[task.is_transfer].append(Entry(task.nodes, task.op, task.backend, calls, seconds))
    return Profile((*entries[False],), (*entries[True],), statistics.median(whole_runs), (*stopwatch.events,))


class _Stopwatch(Watcher):
    def __init__(self) -> None:
        self.events: list[_Event] = []
        self._origin = perf_counter()
        self._watched_seconds = 0.0

    def run_stage(self, stage: Stage, execution: Execution, feeds: Mapping[str, Array]) -> dict[str, Array]:
        if not execution.actions:
            return stage.run(execution, feeds)
        entered = mark = perf_counter()
        plan, allocators = stage.plan, execution.memory.allocators
        places = {node: place for place, (_, node) in enumerate(plan.steps)}
        made_by = makers(plan)
        first = execution.actions[0]

        def ports(is_output: bool) -> None:
            """What a run does before its first action is to write inputs, and after its last to read."""
            for allocator in allocators.values():
                allocator.finish()
            if used := [port for port in plan.ports if port.is_output == is_output]:
                names = tuple(dict.fromkeys(port.name.lstrip("\0") for port in used))
                backends = ", ".join(dict.fromkeys(port.backend.name for port in used))
                self._note(_Task(True, names, "read" if is_output else "write", backends), mark)

        def perform(action: Action) -> None:
            nonlocal mark
            if action is first:
                ports(is_output=False)
            call, backend, subject = action
            if isinstance(subject, Node):
                task = _Task(False, model_names([subject]), subject.op, backend.name, places[subject])
                start = perf_counter()
                self._note(task, start, allocators[backend].measure(execution.workload(places[subject])))
            else:
                op = "hand over" if backend is plan.crossings[subject].source else "take over"
                start = perf_counter()
                call()
                allocators[backend].finish()
                task = _Task(True, (made_by[subject],), op, backend.name)
                # Handing over may take two actions: the copy, and the wait for it.
                self._note(
                    task, self._origin + self.events.pop().start if self.events[-1].task == task else start
                )
            mark = perf_counter()

        mark = perf_counter()
        results = run_through(perform, stage, execution, feeds)
        ports(is_output=True)
        self._watched_seconds += perf_counter() - entered
        return results

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        """A loop's own time leaves out that of its body."""
        start, watched_before = perf_counter(), self._watched_seconds
        results = run()
        whole = perf_counter() - start
        self._note(
            _Task(False, (call.name,), "python", HOST), start, whole - self._watched_seconds + watched_before
        )
        self._watched_seconds = watched_before + whole
        return results

    def _note(self, task: _Task, start: float, seconds: float | None = None) -> None:
        self.events.append(
            _Event(task, start - self._origin, perf_counter() - start if seconds is None else seconds)
        )
