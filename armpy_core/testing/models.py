"""Checks the partitions that a backend takes of a model, each alone, against another backend."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from armpy_core.backend.opened import Backend, open_plugin
from armpy_core.errors import BackendError, InputError
from armpy_core.graph import Array, Graph, Node, Sizes, Tensor
from armpy_core.planning.host_backend import with_host
from armpy_core.planning.plan import Plan
from armpy_core.runtime.execution import Action, Execution, run_once
from armpy_core.runtime.loading import load
from armpy_core.runtime.network import Network
from armpy_core.runtime.observer import Observer
from armpy_core.runtime.opening import usable_backends
from armpy_core.testing.examiner import Examiner
from armpy_core.testing.expected import Range
from armpy_core.testing.faults import Failure, Fault, as_failure
from armpy_core.testing.report import Report, Result, report_of
from armpy_core.testing.tolerance import Tolerance
from armpy_core.testing.variants import Example, example_of
from armpy_core.tools.observing import info_at, model_names, watched
from armpy_core.tools.samples import random_inputs

_USUAL_TOLERANCE = {"float32": 1e-4, "float16": 1e-2}


def check_model(
    backend: str | object,
    model: str | os.PathLike[str] | bytes | Graph,
    options: Mapping[str, Any] | None = None,
    precision: str = "float32",
    *,
    inputs: Mapping[str, Any] | Callable[[Network], Mapping[str, Any]] = random_inputs,
    against: str | None = None,
    tolerance: float | None = None,
    steps: int = 0,
    progress: Callable[[str, int, int], object] | None = None,
) -> Report:
    """Run a model on `backend`, and then each of its workloads alone, on the inputs that it had in that run.

    `against` runs what the backend declines, and gives the right results: by default the slowest other one.
    `tolerance` and `steps` are those of `check`, but the first is by default 1e-4, or 1e-2 in float16.
    """
    stated = Tolerance(_USUAL_TOLERANCE.get(precision, 0) if tolerance is None else tolerance, steps)
    opener = partial(open_plugin, backend, options, precision)
    with closing(Examiner(opener, lambda example: _computed_by(reference, example), stated)) as examiner:
        name = examiner.backend.name
        against = against or next((x for x in reversed(usable_backends()) if x != name), name)
        if against == name:
            raise InputError(f"checking a model needs another backend than {name!r} to compare with")
        with (
            closing(open_plugin(against)) as reference,
            load(model, [backend, against], {name: options or {}}, precision) as network,
        ):
            recorder = _Recorder(name)
            given, crash = inputs(network) if callable(inputs) else inputs, None
            try:
                watched(recorder, network, given)
            except BackendError as error:
                # The workload that raised it is the last one recorded, and is judged like the others.
                crash = error
            results = list(recorder.left_to_others())
            for done, (node, partition) in enumerate(recorder.partitions.items()):
                if progress:
                    progress(_title(node), done, len(recorder.partitions))
                results.append(_examine(examiner, node, partition))
            if crash and not any(result.fault for result in results):
                raise crash
    return report_of(examiner, results, stated)


class _Partition(NamedTuple):
    backend: Backend
    sizes: Sizes
    values: dict[Tensor, Array]


class _Recorder(Observer):
    """Keeps the inputs of each workload of one backend. Of a loop's trips it keeps the first."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._plans: dict[Plan, None] = {}
        self.partitions: dict[Node, _Partition] = {}

    def perform(self, execution: Execution, action: Action) -> None:
        self._plans[execution.plan] = None
        node, sizes = action.subject, execution.sizes
        if isinstance(node, Node) and action.backend.name == self._backend and node not in self.partitions:
            values = {x: x.value for x in node.inputs if x.is_constant}
            for x, buffer in zip(node.inputs, action.buffers, strict=False):
                if buffer and not x.is_constant:
                    values[x] = np.empty(sizes[x.shape], x.dtype)
                    buffer.allocator.read(buffer.view(info_at(sizes, x)), values[x])
                    buffer.allocator.finish()
            self.partitions[node] = _Partition(action.backend, sizes, values)
        action.call()

    def left_to_others(self) -> Iterator[Result]:
        """A compiler's error is a failure, though a network would only fall back."""
        for plan in self._plans:
            for error in plan.placement.failures:
                yield Result("compiling", "failed", str(Fault.EXCEPTION), as_failure(error).detail)
            refusals = plan.placement.refusals
            reasons = {
                node.name: each[self._backend] for node, each in refusals.items() if self._backend in each
            }
            others = [node for backend, node in plan.steps if backend.name != self._backend]
            for name in model_names(others):
                yield Result(name, "declined", "", reasons.get(name, "it went with its neighbours"))


def _examine(examiner: Examiner, node: Node, partition: _Partition) -> Result:
    backend, sizes, values = partition
    try:
        examiner.run_node(backend, node, values, sizes)
    except Failure as failure:
        detail = examiner.shrunk(example_of(node, values, sizes), failure)
        return Result(_title(node), "failed", str(failure.fault), detail)
    return Result(_title(node), "passed")


def _computed_by(reference: Backend, example: Example) -> list[Range]:
    results = run_once(Plan(example.graph, with_host([reference], example.graph)), example.inputs)
    return [Range(results[name], results[name]) for name in example.graph.outputs]


def _title(node: Node) -> str:
    first, *others = model_names([node])
    return f"{first} to {others[-1]} ({len(others) + 1} nodes)" if others else first
