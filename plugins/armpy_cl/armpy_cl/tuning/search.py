"""Shares out the time among a model's kernels, and keeps the quickest right parameters of each."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pyopencl as cl

from armpy_cl.device.network import ClDevice
from armpy_cl.kernels import launches_of
from armpy_cl.target import Target
from armpy_cl.tuning import store
from armpy_cl.tuning.trial import Trials
from armpy_core import BackendError, InputError
from armpy_core.backend import Node

_LEAST_GAIN = 0.98  # Anything less is noise.


class _Search:
    """For the nodes that pose the same problems. It changes one choice at a time, the likeliest first."""

    def __init__(self, device: ClDevice, nodes: Sequence[Node], results: store.Results) -> None:
        self._device, self._node, self._results = device, nodes[0], results
        self._trials = Trials(device, self._node)
        self._tried: set[tuple[str, tuple[int, ...]]] = set()
        self.count = len(nodes)
        self.untuned = self._trials.seconds(self._target({})) or 0.0
        self.best = self._trials.seconds(self._target(results)) or self.untuned
        self.spent = 0.0
        self.tried = self.rejected = 0

    def step(self) -> bool:
        """Try one more candidate. False if there is none."""
        target = self._target(self._results)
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
        try:
            seconds = self._trials.seconds(self._target(self._results | change), self.best)
        except (cl.Error, BackendError):
            seconds = None
        self.spent += time.monotonic() - start
        self.tried += 1
        self.rejected += seconds is None
        if seconds is not None and seconds < _LEAST_GAIN * self.best:
            self.best = seconds
            self._results.update(change)
        return True

    def _target(self, results: store.Results) -> Target:
        return self._device.target.with_tuned(results)


def tune(
    device: ClDevice, nodes: Sequence[Node], seconds: float, progress: Callable[[int, int], object]
) -> dict[str, Any]:
    path = device.tuning_file
    if path is None:
        raise InputError("there is nowhere to keep the results: the option 'tuning' is false")
    # Finding out now that the file is damaged or read-only wastes no search.
    store.add(path, device.name, {})
    results, start = store.read(path)[device.name], time.monotonic()
    alike: dict[tuple[str, ...], list[Node]] = {}
    for node in nodes:
        if problems := _problems(node, device.target.with_tuned({})):
            alike.setdefault(tuple(problems), []).append(node)

    def has_time() -> bool:
        elapsed = time.monotonic() - start
        progress(int(1000 * min(elapsed, seconds)), int(1000 * seconds))
        return elapsed < seconds

    searches = [_Search(device, each, results) for each in alike.values() if has_time()]
    going = searches.copy()
    try:
        while going and has_time():
            search = max(going, key=lambda each: each.count * each.best / (each.spent + 0.1))
            if not search.step():
                going.remove(search)
    finally:
        store.add(path, device.name, results)
    return {
        "device": device.name,
        "file": str(path),
        "kernels": len(searches),
        "candidates tried": sum(search.tried for search in searches),
        "candidates rejected": sum(search.rejected for search in searches),
        "kernel ms untuned": round(1000 * sum(search.count * search.untuned for search in searches), 3),
        "kernel ms tuned": round(1000 * sum(search.count * search.best for search in searches), 3),
    }


def _problems(node: Node, target: Target) -> dict[str, Sequence[Any]]:
    """The choices that planning `node` meets, with their candidates."""
    posed: dict[str, Sequence[Any]] = {}
    launches_of(node, replace(target, posed=posed))
    return posed
