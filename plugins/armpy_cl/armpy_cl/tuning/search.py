"""Shares out the time among a model's kernels, and keeps the quickest right choices for each."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from armpy_cl.kernels import launches_of
from armpy_cl.target import Target
from armpy_cl.tuning.session import LEAST_GAIN, Session
from armpy_cl.tuning.trial import FAILURES, Trials
from armpy_core.backend import Node


class _Search:
    """For the nodes that pose the same problems. It changes one choice at a time, the likeliest first."""

    def __init__(self, session: Session, nodes: Sequence[Node]) -> None:
        self._session, self._node = session, nodes[0]
        self._trials = Trials(session.device, self._node.inputs, self._node.outputs, lambda _: nodes[:1])
        self._tried: set[tuple[str, tuple[int, ...]]] = set()
        self.count = len(nodes)
        self.best = self.untuned = self._trials.untuned_seconds()
        with suppress(*FAILURES):
            self.best = self._trials.seconds(session.target(session.results)) or self.untuned
        self.spent = 0.0

    def step(self) -> bool:
        """Try one more candidate. False if there is none."""
        results = self._session.results
        target = self._session.target(results)
        untried = [
            (rank, problem, candidate)
            for problem, candidates in _problems(self._node, target).items()
            for rank, candidate in enumerate(candidates)
            if (problem, candidate) not in self._tried and candidate != target.choose(problem, candidates)
        ]
        if not untried:
            return False
        _, problem, candidate = min(untried, key=lambda each: each[0])
        self._tried.add((problem, candidate))
        start, change = time.monotonic(), {problem: candidate._asdict()}
        seconds = self._session.attempt(self._trials, results | change, self.best)
        self.spent += time.monotonic() - start
        if seconds is not None and seconds < LEAST_GAIN * self.best:
            self.best = seconds
            results.update(change)
        return True


def search(nodes: Sequence[Node], session: Session) -> dict[str, Any]:
    alike: dict[tuple[str, ...], list[Node]] = {}
    for node in nodes:
        if problems := _problems(node, session.target({})):
            alike.setdefault(tuple(problems), []).append(node)
    searches = [_Search(session, each) for each in alike.values() if session.has_time()]
    going = searches.copy()
    while going and session.has_time():
        chosen = max(going, key=lambda each: each.count * each.best / (each.spent + 0.1))
        if not chosen.step():
            going.remove(chosen)
    return {
        "kernels": len(searches),
        "kernel ms untuned": round(1000 * sum(each.count * each.untuned for each in searches), 3),
        "kernel ms tuned": round(1000 * sum(each.count * each.best for each in searches), 3),
    }


def _problems(node: Node, target: Target) -> dict[str, Sequence[Any]]:
    """The choices that planning `node` meets, with their candidates."""
    posed: dict[str, Sequence[Any]] = {}
    launches_of(node, replace(target, posed=posed))
    return posed
