"""Fits a profile to this device: ranks the variants by their times on samples, and then tries its numbers."""

from __future__ import annotations

import math
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from statistics import geometric_mean
from typing import Any

from armpy_cl.codegen.kernel import Launch
from armpy_cl.fusion import rewrite
from armpy_cl.kernels import launches_of
from armpy_cl.profiles import ALTERNATIVES, entry_of
from armpy_cl.target import Target
from armpy_cl.tuning.samples import Samples, all_samples
from armpy_cl.tuning.session import LEAST_GAIN, Session
from armpy_cl.tuning.store import Results
from armpy_cl.tuning.trial import Trials
from armpy_core import Graph


class _OutOfTime(Exception):
    pass


class _Sample:
    """Choices that lead to the same launches are measured once."""

    def __init__(self, session: Session, graph: Graph) -> None:
        self._session, self._graph = session, graph
        self._seconds: dict[Hashable, float] = {}

    def launches(self, results: Results) -> list[Launch]:
        target = self._session.target(results)
        return [each for node in rewrite(self._graph, target).nodes for each in launches_of(node, target)]

    def seconds(self, results: Results) -> float:
        """Infinite if it fails, or gives a wrong result."""
        key = tuple((x.source, x.numbers, x.groups, x.group_size) for x in self.launches(results))
        if key not in self._seconds:
            if not self._session.has_time():
                raise _OutOfTime
            self._seconds[key] = self._session.attempt(self._trials, results) or math.inf
        return self._seconds[key]

    @cached_property
    def untuned_seconds(self) -> float:
        """Of the profile's own kernels, or of those that a run falls back to if they fail."""
        own = self.seconds({})
        return own if own < math.inf else self._trials.untuned_seconds() or math.inf

    @cached_property
    def _trials(self) -> Trials:
        graph = self._graph
        ends = [*graph.inputs.values()], [*graph.outputs.values()]
        return Trials(self._session.device, *ends, lambda target: rewrite(graph, target).nodes)


class _Fit:
    """`results` has only the profile's entries, because those of single problems would overrule them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._target: Target = session.device.target
        self._numbers = entry_of(self._target.profile)
        self.results: Results = {}
        self.ranked: dict[str, list[_Sample]] = {}
        self.is_complete = False

    def run(self) -> None:
        kinds = [(each, [_Sample(self._session, graph) for graph in each.graphs]) for each in all_samples()]
        for kind, samples in kinds:
            self._rank_variants(kind, samples)
        for name, values in ALTERNATIVES.items():
            for value in values:
                self._try_number(name, value)
        # Other numbers may have changed the order.
        for kind, samples in kinds:
            self._rank_variants(kind, samples)
        self.is_complete = True

    def relative_time(self, results: Results) -> float:
        """Over all samples, as a share of the profile's own."""
        return _relative_time([sample for samples in self.ranked.values() for sample in samples], results)

    def _rank_variants(self, kind: Samples, samples: list[_Sample]) -> None:
        """Each gets its time in thousandths of the profile's own, on the samples that it can compute."""
        name = kind.family.kind(kind.dtype, self._target)
        entry, times = entry_of(self._target.profile, name), {}
        for variant in kind.family.preferred(kind.dtype, self._session.target({})):
            forced = self.results | {entry: {variant.name: 0}}
            used = [each for each in samples if any(x.variant == variant.name for x in each.launches(forced))]
            if used and (time := _relative_time(used, forced)) < math.inf:
                times[variant.name] = round(1000 * time)
        self._keep({entry: dict(sorted(times.items(), key=lambda each: each[1]))})
        self.ranked[name] = samples

    def _try_number(self, name: str, value: int) -> None:
        profile = self._session.target(self.results).profile
        numbers = {each: getattr(profile, each) for each in ALTERNATIVES}
        best, change = self.relative_time(self.results), {self._numbers: numbers | {name: value}}
        is_quicker = self.relative_time(self.results | change) < LEAST_GAIN * best
        self._keep(change if is_quicker else {self._numbers: numbers})

    def _keep(self, change: Results) -> None:
        self.results |= change
        self._session.results.update(change)


def _relative_time(samples: list[_Sample], results: Results) -> float:
    shares = [sample.seconds(results) / sample.untuned_seconds for sample in samples]
    return geometric_mean(shares) if all(0 < share < math.inf for share in shares) else math.inf


def fit(session: Session) -> dict[str, Any]:
    if session.device.target.cpu_schedule:
        return {"result": "the CPU schedule has no profile to fit; give a model"}
    fitting = _Fit(session)
    with suppress(_OutOfTime):
        fitting.run()
    profile = session.target(fitting.results).profile
    report: dict[str, Any] = {"profile": profile.name}
    for kind in fitting.ranked:
        times = fitting.results[entry_of(profile, kind)]
        report[kind] = ", ".join(f"{variant} {time / 1000:.2f}" for variant, time in times.items())
    report |= {name: getattr(profile, name) for name in ALTERNATIVES}
    return report | {"result": "complete" if fitting.is_complete else "unfinished; more seconds would go on"}
