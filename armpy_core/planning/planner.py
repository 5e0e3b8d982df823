"""Makes the stages of one network, and finds the one that serves the values at hand."""

from __future__ import annotations

import logging
import threading
import warnings
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from armpy_core import _progress
from armpy_core._progress import Progress
from armpy_core.backend.opened import Backend, ConcreteSizesNeeded
from armpy_core.errors import FallbackWarning
from armpy_core.graph import Graph, Sizes
from armpy_core.planning.appending import appending
from armpy_core.planning.garbage import collector_paused
from armpy_core.planning.host_backend import runs_on_host, with_host
from armpy_core.planning.plan import Plan
from armpy_core.planning.recalling import simplified_stage
from armpy_core.planning.stage import Arrival, Point, Stage
from armpy_core.planning.tracing import DecidersNeeded
from armpy_core.readers.model import Model

_RECENT_STAGES = 32  # They outlive their executions, so that a new binding or stream need not plan.
_log = logging.getLogger("armpy")


class Planner:
    """Hold `lock` to use it, and while a stage gets its first workloads: backends add guards then."""

    def __init__(
        self, model: Model, backends: Sequence[Backend], progress: Progress | None, warn_of_fallback: bool
    ) -> None:
        self.start = Point.start_of(model, takes_callers_arrays=True)
        self.backends, self.progress = backends, progress or _progress.count
        self.lock = threading.RLock()
        self._warn_of_fallback = warn_of_fallback
        self._bodies: WeakValueDictionary[Model, Point] = WeakValueDictionary()
        self._streams: dict[tuple[tuple[str, str], ...], Point] = {}
        self._points: WeakValueDictionary[Any, Point] = WeakValueDictionary()
        self._stages: WeakKeyDictionary[Stage, None] = WeakKeyDictionary()
        self._recent: deque[Stage] = deque(maxlen=_RECENT_STAGES)

    def watch(self) -> None:
        """Show the work that follows, if it proves long, unless the user has a function for progress."""
        if self.progress is _progress.count:
            _progress.begin(self.start.model.label)

    def start_of(self, body: Model) -> Point:
        return self._bodies.get(body) or self._bodies.setdefault(body, Point.start_of(body))

    def start_of_stream(self, feedback: Mapping[str, str]) -> Point:
        """Its stages append to the caches among this state, if the first backend can."""
        if not (feedback and self.backends[0].info.appends):
            return self.start
        fresh = replace(self.start, labels=dict(self.start.labels), feedback=feedback)
        return self._streams.setdefault(tuple(feedback.items()), fresh)

    def stage(
        self, point: Point, arrivals: Sequence[Arrival], in_detail: bool = False
    ) -> tuple[Stage, Sizes]:
        """Raises DecidersNeeded if it must see the data of more arrivals."""
        for stage in list(self._stages):
            if (
                stage.point is point
                and stage.in_detail == in_detail
                and (sizes := stage.sizes_for(arrivals)) is not None
            ):
                return stage, sizes
        with collector_paused():
            stage = self._widest(point, arrivals, in_detail)
        self._note_fallback(stage.plan)
        self._stages[stage] = None
        self._recent.append(stage)
        sizes = stage.sizes_for(arrivals)
        assert sizes is not None, "a stage serves the sizes that it was planned for"
        return stage, sizes

    def close(self) -> None:
        self._recent.clear()

    def _widest(self, point: Point, arrivals: Sequence[Arrival], in_detail: bool) -> Stage:
        """A stage with symbolic sizes, or failing that one for these sizes alone."""
        reason = point.concrete_because
        if not self.backends[0].info.resizes:
            reason = f"backend {self.backends[0].name!r} does not resize"
        if not reason:
            try:
                return self._planned(point, arrivals, in_detail, True)
            except DecidersNeeded:
                raise
            except ConcreteSizesNeeded as needed:
                reason = point.concrete_because = str(needed)
            except Exception as error:
                if not any(map(_varies, point.labels.values())):
                    raise
                # If the inputs are at fault, it is raised again below, in plain numbers.
                reason = f"symbolic sizes failed: {error}"
        stage = self._planned(point, arrivals, in_detail, False, reason)
        if stage.concrete_because:
            _log.debug("a plan serves one size alone, because %s", reason)
        return stage

    def _planned(
        self, point: Point, arrivals: Sequence[Arrival], in_detail: bool, varies: bool, reason: str = ""
    ) -> Stage:
        stage = simplified_stage(point, arrivals, varies, self._points)
        graph, stage.in_detail = stage.graph, in_detail
        backends, problems = with_host(self.backends, graph), [*point.model.unsupported, *stage.problems]
        in_place = point.feedback and not problems and _in_place(stage, graph, backends, arrivals)
        stage.plan = in_place or Plan(graph, backends, problems, in_detail)
        stage.concrete_because = reason if any(map(_varies, point.labels.values())) else ""
        return stage

    def _note_fallback(self, plan: Plan) -> None:
        best = self.backends[0]
        fallen = [step for step in plan.steps if step.backend is not best and not runs_on_host(step.node)]
        if fallen and self._warn_of_fallback:
            self._warn_of_fallback = False
            backend, node = fallen[0]
            first = node.subgraph.nodes if node.subgraph else (node,)
            reasons = [plan.placement.refusals.get(each, {}).get(best.name) for each in first]
            message = (
                f"{len(fallen)} of {len(plan.steps)} workloads fall back from {best.name}, such as "
                f"{node.name!r} to {backend.name}: {next(filter(None, reasons), 'it declined')}"
            )
            warnings.warn(message, FallbackWarning, stacklevel=2)


def _in_place(
    stage: Stage, graph: Graph, backends: Sequence[Backend], arrivals: Sequence[Arrival]
) -> Plan | None:
    """A plan that leaves a stream's state where it is, as far as it can. None if the state must be copied."""
    feedback = stage.point.feedback
    if stage.next:
        _log.info("a stream copies its state in each step, because the model runs in several stages")
        return None
    graph, caches = appending(graph, feedback, {name: shape for name, _, shape, _ in arrivals})
    passed = {
        later: name for name, later in feedback.items() if graph.outputs[later] is graph.inputs.get(name)
    }
    if copied := [name for name, later in feedback.items() if name not in caches and later not in passed]:
        _log.info("a stream writes %d states whole in each step, such as %r", len(copied), copied[0])
    graph = replace(graph, outputs={name: y for name, y in graph.outputs.items() if name not in passed})
    if not any(backends[0].refusal(node) for node in graph.nodes if node.op == "append"):
        plan = Plan(graph, backends, in_detail=stage.in_detail)
        own = {port.name for port in plan.ports if port.root in plan.appended}
        if own == {cache.output for cache in caches.values()}:
            plan.caches, plan.unchanged, stage.passed = caches, list(passed.values()), passed
            return plan
    _log.info("a stream copies its state in each step, because %s cannot keep it alone", backends[0].name)
    return None


def _varies(labels: Sequence[int | str]) -> bool:
    return str in map(type, labels)
