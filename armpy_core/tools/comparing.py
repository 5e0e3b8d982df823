"""Finds the first node at which two networks of one model differ.

Making every tensor an output would undo the very fusions that may be at fault. Instead each workload's
results are read as it ends. Tensors are paired by the model's node that they come from.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from armpy_core.errors import InputError
from armpy_core.graph import Array, Graph, Node, Sizes, Tensor
from armpy_core.graph.graph import needed_nodes
from armpy_core.planning.host_backend import HOST
from armpy_core.planning.stage import Stage
from armpy_core.readers.model import Call
from armpy_core.runtime.execution import Action, Execution
from armpy_core.runtime.network import Network
from armpy_core.runtime.observer import Observer
from armpy_core.tools.nans import NanOrigin, has_nan, nan_origin
from armpy_core.tools.observing import model_names, read_back, watched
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
    """An error is the largest difference in a tensor, over the largest magnitude in the reference's.

    NaN agrees with NaN. `first_nan` says where one came from, on the reference if it has one too.
    """

    agree: bool
    tolerance: float
    tensors_compared: int
    output_errors: dict[str, float]
    first_divergence: Divergence | None
    first_nan: NanOrigin | None = None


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
    expected = watched(recorder, reference, inputs)
    # The plan in detail shows where results part, but the outputs that count are those of an ordinary run.
    usual, judge = (_Judge(recorder, tolerance, in_detail) for in_detail in (False, True))
    got = watched(usual, network, inputs)
    watched(judge, network, inputs)
    judge.divergence = judge.divergence or usual.divergence
    errors = {name: _difference(got[name], expected[name])[0] for name in got}
    agree = not judge.divergence and all(error <= tolerance for error in errors.values())
    # The reference comes first, since it fuses least. A NaN in the outputs matters more than any other.
    suspects = [
        side
        for side, outputs in ((reference, expected), (network, got))
        if any(map(has_nan, outputs.values()))
    ]
    suspects += [side for side, reader in ((reference, recorder), (network, judge)) if reader.saw_nan]
    first_nan = nan_origin(suspects[0], inputs) if suspects else None
    return Comparison(agree, tolerance, judge.compared, errors, judge.divergence, first_nan)


class _Result(NamedTuple):
    workload: Action
    value: Array


class _Recording(NamedTuple):
    """One run of one stage. A tensor that a fusion hides has no result."""

    span: tuple[object, ...]  # The same for the stages of two networks that cover the same calls.
    graph: Graph
    sizes: Sizes
    results: dict[Tensor, _Result]


class _Reader(Observer):
    """Reads each workload's results as it ends."""

    wants_detail = True

    def __init__(self) -> None:
        self.saw_nan = False
        self._results: dict[Tensor, _Result] = {}

    def perform(self, execution: Execution, action: Action) -> None:
        action.call()
        if not isinstance(node := action.subject, Node):
            return
        for y, buffer in zip(node.outputs, action.buffers[len(node.inputs) :], strict=True):
            assert buffer
            value = read_back(execution, y, buffer)
            self.saw_nan = self.saw_nan or has_nan(value)
            self._results[y] = _Result(action, value)
            # A backend may store a result in half its size, under a tensor of its own.
            last = node.subgraph and node.subgraph.producer(y)
            if last and last.op == "cast" and y.dtype == np.float16 and not execution.plan.graph.producer(y):
                self._results[last.inputs[0]] = _Result(action, value)

    def _recording(self, stage: Stage, execution: Execution) -> _Recording:
        results, self._results, plan = self._results, {}, execution.plan
        for view, root in plan.placement.views.items():
            if result := results.get(root):
                results[view] = result._replace(value=result.value.reshape(execution.sizes[view.shape]))
        span = tuple(point and (point.done, len(point.inlined)) for point in (stage.point, stage.next))
        return _Recording(span, plan.graph, execution.sizes, results)


class _Recorder(_Reader):
    def __init__(self) -> None:
        super().__init__()
        self.recordings: deque[_Recording] = deque()
        self.host_results: deque[dict[str, Array]] = deque()

    def after_stage(self, stage: Stage, execution: Execution) -> None:
        self.recordings.append(self._recording(stage, execution))

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        self.host_results.append(results := run())
        return results


class _Judge(_Reader):
    def __init__(self, reference: _Recorder, tolerance: float, in_detail: bool) -> None:
        super().__init__()
        self.compared = 0
        self.divergence: Divergence | None = None
        self.wants_detail, self._tolerance = in_detail, tolerance
        self._recordings, self._host_results = reference.recordings.copy(), reference.host_results.copy()
        self._in_step = True

    def after_stage(self, stage: Stage, execution: Execution) -> None:
        recording = self._recording(stage, execution)
        if not (self._in_step and self._recordings):
            return
        expected = self._recordings.popleft()
        if recording.span == expected.span:
            self._judge(recording, expected)
        else:
            # The runs have taken different branches, so no later stage has a counterpart.
            self._in_step = False

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        """The code is the same on both sides, but it may draw random numbers or magnify a small error."""
        results = run()
        if self._in_step and self._host_results:
            expected = self._host_results.popleft()
            for name, y in results.items():
                if self._in_step and name in expected:
                    self._check(y, expected[name], lambda: (call.name,), "python", HOST)
        return results

    def _judge(self, got: _Recording, expected: _Recording) -> None:
        unchecked: list[Node] = []

        def suspects(node: Node) -> tuple[str, ...]:
            return model_names(needed_nodes([*unchecked, node], node.outputs))

        counterparts = _counterparts(got, expected)
        for node in got.graph.nodes:
            counterpart = counterparts.get(node)
            ours, theirs = (
                got.results.get(node.output),
                counterpart and expected.results.get(counterpart.output),
            )
            if not (ours and theirs):
                unchecked.append(node)
                continue
            _, backend, workload, *_ = ours.workload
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


def _counterparts(got: _Recording, expected: _Recording) -> dict[Node, Node]:
    """The graphs differ where only one backend resizes, or takes a quantized layer whole."""
    pairs: dict[Node, Node] = {}
    theirs_by_name = _by_name(expected)
    for name, ours in _by_name(got).items():
        theirs = theirs_by_name.get(name, [])
        if _outline(ours, got.sizes) == _outline(theirs, expected.sizes):
            pairs |= zip(ours, theirs, strict=True)
        elif theirs and _is_same_layer(ours[-1].output, got.sizes, theirs[-1].output, expected.sizes):
            pairs[ours[-1]] = theirs[-1]
    return pairs


def _by_name(recording: _Recording) -> dict[str, list[Node]]:
    nodes: dict[str, list[Node]] = {}
    for node in recording.graph.nodes:
        nodes.setdefault(node.name, []).append(node)
    return nodes


def _outline(nodes: Sequence[Node], sizes: Sizes) -> list[tuple[object, ...]]:
    return [(node.op, node.output.dtype, sizes[node.output.shape]) for node in nodes]


def _is_same_layer(ours: Tensor, our_sizes: Sizes, theirs: Tensor, their_sizes: Sizes) -> bool:
    """Whole or in pieces, a quantized layer ends in the same bytes."""
    is_bytes = ours.dtype.kind in "iu" and ours.dtype.itemsize == 1
    return is_bytes and (ours.dtype, our_sizes[ours.shape]) == (theirs.dtype, their_sizes[theirs.shape])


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
