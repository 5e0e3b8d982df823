"""Runs the kit's cases on one backend, and counts what passed, was declined and failed."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from armpy_core.backend.opened import open_plugin
from armpy_core.testing.cases import load_case, select
from armpy_core.testing.examiner import Examiner
from armpy_core.testing.expected import Range, expected
from armpy_core.testing.faults import Failure, Fault
from armpy_core.testing.report import Report, Result, report_of
from armpy_core.testing.tolerance import Tolerance
from armpy_core.testing.variants import Example

_LOOK_AHEAD = 24


def check(
    backend: str | object,
    options: Mapping[str, Any] | None = None,
    precision: str = "float32",
    *,
    keywords: Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
    progress: Callable[[str, int, int], object] | None = None,
    tolerance: float = 0,
    steps: int = 0,
) -> Report:
    """Run the conformance kit on a backend, given by name or as a module or object with hooks.

    `keywords` keeps the cases whose names contain any of them; `*` matches anything. `sample` keeps that
    many, chosen by `seed`. `progress(name, done, total)` is called before each case.
    For hardware that rounds otherwise, a float may be off by `tolerance` times the largest value of its
    tensor besides, and a quantized integer by `steps`.
    """
    names, stated = select(keywords, sample, seed), Tolerance(tolerance, steps)
    results = []
    with closing(CaseRunner(backend, options or {}, precision, stated)) as runner:
        for done, name in enumerate(names):
            if progress:
                progress(name, done, len(names))
            if not done % _LOOK_AHEAD:
                coming = names[done : done + _LOOK_AHEAD]
                runner.examiner.look_ahead(load_case(each, precision)[0] for each in coming)
            results.append(runner.run(name))
        results.sort(key=lambda result: _elements(result.name) if result.fault else 0)
        results = [runner.shrunk(result) for result in results]
    return report_of(runner.examiner, results, stated)


class CaseRunner:
    """Runs cases by name on one open backend."""

    def __init__(
        self, backend: str | object, options: Mapping[str, Any], precision: str, tolerance: Tolerance
    ) -> None:
        opener = partial(open_plugin, backend, options, precision)
        self.examiner = Examiner(opener, partial(_expected, precision), tolerance)
        self._precision = precision
        self._command = ["armpy", "check", self.examiner.backend.name]
        for key, value in options.items():
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            self._command += ["--option", f"{key}={text}"]
        self._command += [] if precision == "float32" else ["--precision", precision]
        self._command += ["--tolerance", str(tolerance.share)] if tolerance.share else []
        self._command += ["--steps", str(tolerance.steps)] if tolerance.steps else []

    def run(self, name: str) -> Result:
        outcome = self.examiner.examine(Example(*load_case(name, self._precision)))
        command = shlex.join([*self._command, "-k", name])
        if isinstance(outcome, Failure):
            return Result(name, "failed", outcome.fault.value, outcome.detail, command)
        return Result(name, "declined" if outcome else "passed", "", outcome or "", command)

    def shrunk(self, result: Result) -> Result:
        if not result.fault:
            return result
        example = Example(*load_case(result.name, self._precision))
        return replace(
            result, detail=self.examiner.shrunk(example, Failure(Fault(result.fault), result.detail))
        )

    def close(self) -> None:
        self.examiner.close()


def _expected(precision: str, example: Example) -> list[Range]:
    graph, inputs = example
    given = {x: inputs[name] for name, x in graph.inputs.items()}
    return expected(graph.nodes, given, list(graph.outputs.values()), precision)


def _elements(case: str) -> int:
    return sum(x.size for node in load_case(case)[0].nodes for x in node.inputs)
