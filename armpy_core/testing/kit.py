"""Runs cases on one backend, with no fall-back, and counts what passed, was declined and failed."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from armpy_core.backend.opened import Backend, open_plugin
from armpy_core.errors import ArmpyError, UnsupportedError
from armpy_core.graph import Array, Graph, Node, Tensor
from armpy_core.ops import OPS
from armpy_core.runtime.execution import run_once
from armpy_core.runtime.placement import place
from armpy_core.runtime.plan import Plan
from armpy_core.testing.cases import load_case, select
from armpy_core.testing.expected import expected
from armpy_core.testing.faults import Failure, Fault, difference, listing
from armpy_core.testing.trial import Trial


@dataclass(frozen=True)
class Result:
    """`detail` says why a case was declined or how it failed. `command` runs this case alone."""

    name: str
    status: Literal["passed", "declined", "failed"]
    fault: str = ""
    detail: str = ""
    command: str = ""

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.fault or self.status}", *self.detail.splitlines()]
        return "\n    ".join([*lines, f"reproduce: {self.command}"] if self.fault else lines)


@dataclass(frozen=True)
class Report:
    """`failed` has the smallest case first. `checked` counts fused nodes, reconfigures and imports."""

    backend: str
    device: str
    passed: list[Result]
    declined: list[Result]
    failed: list[Result]
    checked: dict[str, int]

    @property
    def ok(self) -> bool:
        """Nothing failed, and something passed."""
        return bool(self.passed) and not self.failed

    @property
    def summary(self) -> str:
        counts = f"{len(self.passed)} passed, {len(self.declined)} declined, {len(self.failed)} failed"
        return f"{self.backend} on {self.device}: {counts}"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.failed), self.summary])


def check(
    backend: str | object,
    options: Mapping[str, Any] | None = None,
    precision: str = "float32",
    *,
    keywords: Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
    progress: Callable[[str, int, int], object] | None = None,
) -> Report:
    """Run the conformance kit on a backend, given by name or as a module or object with hooks.

    `keywords` keeps the cases whose names contain any of them; `*` matches anything. `sample` keeps that
    many, chosen by `seed`. `progress(name, done, total)` is called before each case.
    """
    names = select(keywords, sample, seed)
    results = []
    with closing(Examiner(backend, options or {}, precision)) as examiner:
        for done, name in enumerate(names):
            if progress:
                progress(name, done, len(names))
            results.append(examiner.run(name))
    passed, declined, failed = (
        [result for result in results if result.status == status]
        for status in ("passed", "declined", "failed")
    )
    failed.sort(key=lambda result: _elements(result.name))
    opened = examiner.backend
    return Report(opened.name, opened.device.name, passed, declined, failed, dict(examiner.checked))


class Examiner:
    """One open backend, for any number of cases."""

    def __init__(self, backend: str | object, options: Mapping[str, Any], precision: str) -> None:
        self.backend: Backend = open_plugin(backend, options, precision)
        self.checked: Counter[str] = Counter()
        self._precision = precision
        self._command = ["armpy", "check", self.backend.name]
        for key, value in options.items():
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            self._command += ["--option", f"{key}={text}"]
        self._command += [] if precision == "float32" else ["--precision", precision]

    def run(self, name: str) -> Result:
        graph, inputs = load_case(name, self._precision)
        command = shlex.join([*self._command, "-k", name])
        try:
            try:
                plan = Plan(graph, [self.backend])
            except UnsupportedError:
                return Result(name, "declined", "", self._refusal(graph), command)
            self._run_each_node(plan, inputs)
            if len(graph.nodes) > 1 or [node for _, node in plan.steps] != list(graph.nodes):
                self._run_whole(plan, inputs)
        except Exception as error:
            failure = _as_failure(error)
            return Result(name, "failed", str(failure.fault), failure.detail, command)
        return Result(name, "passed", "", "", command)

    def close(self) -> None:
        self.backend.close()

    def _refusal(self, graph: Graph) -> str:
        """Placing again also raises what the plugin raised, which is no way to decline."""
        placement = place(graph, [self.backend])
        if placement.failures:
            raise placement.failures[0]
        reasons = [each[self.backend.name] for each in placement.refusals.values()]
        return reasons[-1] if reasons else "it does not take the reshape that copies an output"

    def _run_each_node(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        """Each node gets what the backend computed before it, so that a fault is found where it is made."""
        computed = {x: inputs[name] for name, x in plan.graph.inputs.items()}
        for _, node in plan.steps:
            values = {
                x: x.value if x.is_constant else computed[plan.root(x)].reshape(x.shape) for x in node.inputs
            }
            computed.update(zip(node.outputs, self._run_node(node, values), strict=True))

    def _run_node(self, node: Node, values: Mapping[Tensor, Array]) -> list[Array]:
        try:
            if node.op not in OPS and not node.subgraph:
                raise Failure(Fault.WRONG_FUSION, "it has no subgraph: make it with `fuse`")
            with np.errstate(all="ignore"):
                return Trial(self.backend, self._precision, node, values, self.checked).run()
        except Exception as error:
            failure = _as_failure(error)
            raise Failure(failure.fault, f"{failure.detail}\nin {listing(node, values)}") from error

    def _run_whole(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        """As a network runs it: all work is queued at once, and tensors share memory."""
        graph = plan.graph
        with np.errstate(all="ignore"):
            results = run_once(plan, inputs)
        given = {x: inputs[name] for name, x in graph.inputs.items()}
        ranges = expected(graph.nodes, given, list(graph.outputs.values()), self._precision)
        for name, allowed in zip(graph.outputs, ranges, strict=True):
            if problem := difference(results[name], allowed):
                steps = ", ".join(node.op for _, node in plan.steps)
                raise Failure(Fault.WRONG_GRAPH, f"output {name!r}: {problem}\nafter {steps}")


def _elements(case: str) -> int:
    return sum(x.size for node in load_case(case)[0].nodes for x in node.inputs)


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    kind = "" if isinstance(error, ArmpyError) else f"{type(error).__name__}: "
    return Failure(Fault.EXCEPTION, f"{kind}{error}")
