"""Runs a model as a chain of stages, each planned once for the shapes and values that it meets."""

from __future__ import annotations

import itertools
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Protocol

import numpy as np

from armpy_core.backend.opened import Backend
from armpy_core.errors import ArmpyError, FallbackWarning, ModelError
from armpy_core.graph import Array, TensorInfo
from armpy_core.passes import simplify
from armpy_core.readers.model import Call, Model, OnHost
from armpy_core.runtime.execution import Execution, Progress
from armpy_core.runtime.garbage import collector_paused
from armpy_core.runtime.plan import Plan
from armpy_core.runtime.tracing import DecidersNeeded, Point, Trace, trace

_MOST_STAGES = 128
_MOST_BYTES = 256 << 20
_MOST_PLANNED_STEPS = 2048


class Stage:
    """A plan, and its executions that no run is using."""

    def __init__(self, traced: Trace, plan: Plan, progress: Progress | None) -> None:
        self.trace, self.plan = traced, plan
        self.nbytes = plan.nbytes
        self.last_used = 0
        self.input_checks = [check for check in traced.checks if check[0] in plan.graph.inputs]
        self.output_checks = [check for check in traced.checks if check[0] not in plan.graph.inputs]
        self._progress = progress
        self._idle: list[Execution] = []
        self._retired = False

    def take(self) -> Execution:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        return Execution(self.plan, self._progress)

    def give_back(self, execution: Execution) -> None:
        self._idle.append(execution)
        if self._retired:
            self.retire()

    def compile(self) -> None:
        """Have an execution ready for the next run."""
        self.give_back(self.take())

    def run(self, execution: Execution, feeds: Mapping[str, Array]) -> dict[str, Array]:
        for name, shape, check in self.input_checks:
            check.verify(feeds[name].reshape(shape))
        results = execution.run(feeds)
        for name, _, check in self.output_checks:
            check.verify(results.pop(name))
        return results

    def retire(self) -> None:
        """Close the idle executions now, and the others when they come back."""
        self._retired = True
        while True:
            try:
                execution = self._idle.pop()
            except IndexError:
                return
            execution.close()


class Observer(Protocol):
    """Does each part of a run in the runtime's place, and so can record or time it."""

    def run_stage(
        self, stage: Stage, execution: Execution, feeds: Mapping[str, Array]
    ) -> dict[str, Array]: ...

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]: ...


observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


class Stages:
    """The stages of one network. Those least recently used make room for new ones."""

    def __init__(
        self, model: Model, backends: Sequence[Backend], progress: Progress | None, warn_of_fallback: bool
    ) -> None:
        self.model, self.backends = model, backends
        self.start = Point.start_of(model)
        self._progress = progress
        self._warn_of_fallback = warn_of_fallback
        self._nested_starts: dict[Model, Point] = {}
        self._stages: dict[Hashable, Stage] = {}
        self._planning = threading.RLock()
        self._clock = itertools.count(1)

    def run(self, point: Point, values: Mapping[str, Array]) -> dict[str, Array]:
        """The model's outputs, as new arrays. `values` are C-contiguous, and are not written."""
        began, watcher = next(self._clock), observer.get()
        while True:
            stage = self.stage(point, values, began)
            execution = stage.take()
            try:
                results = (
                    watcher.run_stage(stage, execution, values) if watcher else stage.run(execution, values)
                )
            finally:
                stage.give_back(execution)
            traced = stage.trace
            if traced.next is None:
                for name in traced.carried:
                    results[name] = values[name].copy()
                for name, tensor in traced.constants.items():
                    results[name] = np.array(tensor.value, order="C")
                return {name: results[name] for name in point.model.outputs}
            results.update((name, values[name]) for name in traced.carried)
            if traced.on_host:
                on_host = partial(self._run_on_host, *traced.on_host, traced.next, results)
                results.update(watcher.run_on_host(traced.on_host[0], on_host) if watcher else on_host())
            point, values = traced.next, results

    def stage(self, point: Point, values: Mapping[str, Array], began: int | None = None) -> Stage:
        """The stage for these arrays. Stages used since the time `began` are not evicted for it."""
        stage = self._stages.get(_key(point, values))
        while stage is None:
            with self._planning:
                key = _key(point, values)
                try:
                    stage = self._stages.get(key) or self._plan(key, point, values, began)
                except DecidersNeeded as needed:
                    point.deciders += needed.names
        stage.last_used = next(self._clock)
        return stage

    def first_stage(self, infos: Mapping[str, TensorInfo]) -> Stage | None:
        """The first stage for inputs of these types, or None if it depends on their values."""
        with self._planning:
            if self.start.deciders:
                return None
            key = (self.start, *[(name, info.shape, info.dtype) for name, info in infos.items()])
            try:
                return self._stages.get(key) or self._plan(key, self.start, infos, None)
            except DecidersNeeded as needed:
                self.start.deciders += needed.names
                return None

    def close(self) -> None:
        while self._stages:
            self._stages.popitem()[1].retire()

    @collector_paused()
    def _plan(
        self,
        key: Hashable,
        point: Point,
        values: Mapping[str, Array] | Mapping[str, TensorInfo],
        began: int | None,
    ) -> Stage:
        infos = {name: TensorInfo(value.shape, value.dtype) for name, value in values.items()}
        deciders = {name: np.asarray(values[name]) for name in point.deciders if name in values}
        traced = trace(point, infos, deciders, self._run_nested, bindable=point is self.start)
        plan = Plan(simplify(traced.graph), self.backends, [*point.model.unsupported, *traced.problems])
        self._note_fallback(plan)
        stage = self._stages[key] = Stage(traced, plan, self._progress)
        stage.last_used = next(self._clock)
        self._evict(began or stage.last_used)
        return stage

    def _evict(self, in_use_since: int) -> None:
        stages = self._stages
        for key in sorted(stages, key=lambda key: stages[key].last_used):
            too_large = sum(stage.nbytes for stage in stages.values()) > _MOST_BYTES or (
                sum(len(stage.plan.steps) for stage in stages.values()) > _MOST_PLANNED_STEPS
            )
            # One run of a large model may need more than the budget, and must not evict its own stages.
            if len(stages) <= _MOST_STAGES and not (too_large and stages[key].last_used < in_use_since):
                return
            stages.pop(key).retire()

    def _run_nested(self, model: Model, feeds: Mapping[str, Array]) -> dict[str, Array]:
        start = self._nested_starts.get(model) or self._nested_starts.setdefault(model, Point.start_of(model))
        return self.run(start, {name: np.asarray(value, order="C") for name, value in feeds.items()})

    def _run_on_host(
        self, call: Call, work: OnHost, point: Point, values: Mapping[str, Array]
    ) -> dict[str, Array]:
        model = point.model
        arguments = [
            values[name]
            if name in values
            else (point.constants.get(name) or model.constants.get(name) or model.defaults[name]).value
            if name
            else None
            for name in call.inputs
        ]
        try:
            with np.errstate(all="ignore"):
                results = work.compute(self._run_nested, *arguments)
        except ArmpyError as error:
            raise type(error)(f"in node {call.name!r}: {error}") from error.__cause__
        except Exception as error:
            raise ModelError(f"node {call.name!r}: {type(error).__name__}: {error}") from error
        return {
            name: np.asarray(y, order="C") for name, y in zip(call.outputs, results, strict=False) if name
        }

    def _note_fallback(self, plan: Plan) -> None:
        best = self.backends[0]
        fallen = [step for step in plan.steps if step.backend is not best]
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


def _key(point: Point, values: Mapping[str, Array]) -> Hashable:
    key = (point, *[(name, value.shape, value.dtype) for name, value in values.items()])
    if point.deciders:
        return key, *[(name, values[name].tobytes()) for name in point.deciders if name in values]
    return key
