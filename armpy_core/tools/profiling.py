"""Times each workload and each transfer of a run."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from armpy_core._progress import Progress
from armpy_core.backend.opened import Backend
from armpy_core.graph import Node
from armpy_core.planning.host_backend import HOST
from armpy_core.readers.model import Call
from armpy_core.runtime.execution import Action, Execution
from armpy_core.runtime.network import Network, wait_for_compiler
from armpy_core.runtime.observer import Observer
from armpy_core.tools.observing import makers, model_names, require_runs, watched
from armpy_core.tools.samples import random_inputs

_T = TypeVar("_T")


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
    piece: Node | None = None  # Tells apart the pieces of one node.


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
    wait_for_compiler(network)
    network.run(inputs)
    watched(_Stopwatch(), network, inputs)
    whole_runs = []
    times: dict[_Task, list[list[float]]] = defaultdict(lambda: [[] for _ in range(runs)])
    for run in range(runs):
        start = perf_counter()
        network.run(inputs)
        whole_runs.append(perf_counter() - start)
        stopwatch = _Stopwatch()
        watched(stopwatch, network, inputs)
        for event in stopwatch.events:
            times[event.task][run].append(event.seconds)
        if progress:
            progress(run + 1, runs)
    entries: dict[bool, list[Entry]] = {False: [], True: []}
    for task, by_run in times.items():
        calls, seconds = max(map(len, by_run)), statistics.median(map(sum, by_run))
        entries[task.is_transfer].append(Entry(task.nodes, task.op, task.backend, calls, seconds))
    return Profile((*entries[False],), (*entries[True],), statistics.median(whole_runs), (*stopwatch.events,))


class _Stopwatch(Observer):
    wants_detail = True

    def __init__(self) -> None:
        self.events: list[_Event] = []
        self._origin = perf_counter()
        self._noted_seconds = 0.0

    def perform(self, execution: Execution, action: Action) -> None:
        call, backend, subject, workload, buffers = action
        start = perf_counter()
        if isinstance(subject, Node):
            assert workload and buffers[-1]
            task = _Task(False, model_names([subject]), subject.op, backend.name, subject)
            self._note(task, start, buffers[-1].allocator.measure(workload))
            return
        call()
        execution.memory.wait()
        op = "hand over" if backend is execution.plan.crossings[subject][0] else "take over"
        if op == "hand over" or execution.crossing_modes[backend, subject][0] != "shared":
            self._note(_Task(True, (makers(execution.plan)[subject],), op, backend.name), start)

    def transfer(
        self, name: str, backend: Backend, to_host: bool, nbytes: int, reason: str, do: Callable[[], object]
    ) -> None:
        start = perf_counter()
        do()
        self._note(_Task(True, (name.lstrip("\0"),), "read" if to_host else "write", backend.name), start)

    def run_on_host(self, call: Call, run: Callable[[], _T]) -> _T:
        """A loop's own time leaves out that of its body."""
        start, noted_before = perf_counter(), self._noted_seconds
        results = run()
        own = perf_counter() - start - (self._noted_seconds - noted_before)
        self._note(_Task(False, (call.name,), "python", HOST), start, own)
        self._noted_seconds = noted_before + perf_counter() - start
        return results

    run_loop = run_on_host

    def _note(self, task: _Task, start: float, seconds: float | None = None) -> None:
        passed = perf_counter() - start
        self._noted_seconds += passed
        self.events.append(_Event(task, start - self._origin, passed if seconds is None else seconds))
