"""Finds the first node at which two networks of one model differ.

Making every tensor an output would undo the very fusions that may be at fault. Instead each workload's
results are read as it ends. Both networks place the same simplified graph, which pairs their tensors.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from armpy_core.errors import InputError
from armpy_core.graph import Array, Graph, Node, Tensor
from armpy_core.graph.graph import needed_nodes
from armpy_core.readers.model import Call
from armpy_core.runtime.execution import Action, Execution
from armpy_core.runtime.network import Network
from armpy_core.runtime.stages import Stage
from armpy_core.tools.observing import HOST, Watcher, model_names, run_through
from armpy_core.tools.samples import random_inputs


@dataclass(frozen=True)
class Divergence:
    """`nodes` are all those that ran since the last results that agree: several, where they are fused.

    `index` is that of the element that differs most. If the shapes differ, `got` and `expected` are None.
    """

    nodes: tuple[str, ...]
    op: str
    backend: str
    error: float
    index: tuple[int, ...]
    got: float | None
    expected: float | None


@dataclass(frozen=True)
class Comparison:
    """An error is the largest difference in a tensor, over the largest magnitude in the reference's."""

    agree: bool
    tolerance: float
    tensors_compared: int
    output_errors: dict[str, float]
    first_divergence: Divergence | None


def compare(
    network: Network,
    reference: Network,
    inputs: Mapping[str, Any] | None = None,
    *,
    tolerance: float = 1e-4,
) -> Comparison:
    """Run two networks of the same model on the same inputs, by default random ones."""
    if not tolerance >= 0:
        raise InputError(f"the tolerance must be 0 or more, not {tolerance}")
    if (network.inputs, [*network.outputs]) != (reference.inputs, [*reference.outputs]):
        raise InputError("compare needs two networks of one model, but their inputs or outputs differ")
    inputs = random_inputs(network) if inputs is None else inputs
    network.run(inputs)
    reference.run(inputs)
    recorder = _Recorder()
    expected = recorder.watch(reference, inputs)
    judge = _Judge(recorder, tolerance)
    got = judge.watch(network, inputs)
    errors = {name: _difference(got[name], expected[name])[0] for name in got}
    agree = not judge.divergence and all(error <= tolerance for error in errors.values())
    return Comparison(agree, tolerance, judge.compared, errors, judge.divergence)


class _Result(NamedTuple):
    workload: Action
    value: Array


class _Recording(NamedTuple):
    """One run of one stage. A tensor that a fusion hides has no result."""

    graph: Graph
    results: dict[Tensor, _Result]


def _record(
    stage: Stage, execution: Execution, feeds: Mapping[str, Array]
) -> tuple[_Recording, dict[str, Array]]:
    recording = _Recording(stage.plan.graph, {})
    original = {node.output for node in stage.plan.graph.nodes}

    def perform(action: Action) -> None:
        action.call()
        allocator = execution.memory.allocators[action.backend]
        if not isinstance(node := action.subject, Node):
            return
        for y in node.outputs:
            value = np.empty(y.shape, y.dtype)
            allocator.read(allocator.view(execution.memory.places[action.backend, y], y.info), value)
            allocator.finish()
            recording.results[y] = _Result(action, value)
            # A backend may store a result in half its size, under a tensor of its own.
            last = node.subgraph and node.subgraph.producer(y)
            if last and last.op == "cast" and y.dtype == np.float16 and y not in original:
                recording.results[last.inputs[0]] = _Result(action, value)

    outputs = run_through(perform, stage, execution, feeds)
    for view, root in stage.plan.placement.views.items():
        if result := recording.results.get(root):
            recording.results[view] = result._replace(value=result.value.reshape(view.shape))
    return recording, outputs


class _Recorder(Watcher):
    def __init__(self) -> None:
        self.recordings: deque[_Recording] = deque()
        self.host_results: deque[dict[str, Array]] = deque()

    def run_stage(self, stage: Stage, execution: Execution, feeds: Mapping[str, Array]) -> dict[str, Array]:
        recording, outputs = _record(stage, execution, feeds)
        self.recordings.append(recording)
        return outputs

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        self.host_results.append(results := run())
        return results


class _Judge(Watcher):
    def __init__(self, reference: _Recorder, tolerance: float) -> None:
        self.compared = 0
        self.divergence: Divergence | None = None
        self._reference, self._tolerance = reference, tolerance
        self._in_step = True

    def run_stage(self, stage: Stage, execution: Execution, feeds: Mapping[str, Array]) -> dict[str, Array]:
        if not (self._in_step and self._reference.recordings):
            return stage.run(execution, feeds)
        recording, outputs = _record(stage, execution, feeds)
        expected = self._reference.recordings.popleft()
        if _outline(recording.graph) == _outline(expected.graph):
            self._judge(recording, expected)
        else:
            # The runs have taken different branches, so no later stage has a counterpart.
            self._in_step = False
        return outputs

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        """The code is the same on both sides, but it may draw random numbers or magnify a small error."""
        results = run()
        if self._in_step and self._reference.host_results:
            expected = self._reference.host_results.popleft()
            for name, y in results.items():
                if self._in_step and name in expected:
                    self._check(y, expected[name], lambda: (call.name,), "python", HOST)
        return results

    def _judge(self, got: _Recording, expected: _Recording) -> None:
        unchecked: list[Node] = []

        def suspects(node: Node) -> tuple[str, ...]:
            return model_names(needed_nodes([*unchecked, node], node.outputs))

        for node, counterpart in zip(got.graph.nodes, expected.graph.nodes, strict=True):
            ours, theirs = got.results.get(node.output), expected.results.get(counterpart.output)
            if not (ours and theirs):
                unchecked.append(node)
                continue
            _, backend, workload = ours.workload
            assert isinstance(workload, Node)
            self._check(ours.value, theirs.value, partial(suspects, node), workload.op, backend.name)
            if self.divergence:
                return

    def _check(
        self, got: Array, expected: Array, names: Callable[[], tuple[str, ...]], op: str, backend: str
    ) -> None:
        self.compared += 1
        error, index = _difference(got, expected)
        if error > self._tolerance:
            values = (
                (got[index].item(), expected[index].item()) if got.shape == expected.shape else (None, None)
            )
            self.divergence = Divergence(names(), op, backend, error, index, *values)
            self._in_step = False


def _outline(graph: Graph) -> list[tuple[object, ...]]:
    return [(node.name, node.op, node.output.shape) for node in graph.nodes]


def _difference(got: Array, expected: Array) -> tuple[float, tuple[int, ...]]:
    """The error, and where it is. NaN matches NaN, and an infinity only itself."""
    if got.shape != expected.shape:
        return math.inf, ()
    if not got.size:
        return 0.0, ()
    ours, theirs = got.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
    gaps = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0.0, gaps)
    magnitude = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=0.0) or 1.0
    return float(gaps.max() / magnitude), tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
