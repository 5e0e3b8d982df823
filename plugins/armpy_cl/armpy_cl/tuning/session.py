"""What any search has: a deadline, counts of its trials, and results that reach the file however it ends."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from armpy_cl.device.network import ClDevice
from armpy_cl.target import Target
from armpy_cl.tuning import store
from armpy_cl.tuning.trial import FAILURES, Trials
from armpy_core import InputError

LEAST_GAIN = 0.98  # Anything less is noise.

_log = logging.getLogger("armpy")


class Session:
    def __init__(self, device: ClDevice, seconds: float, progress: Callable[[int, int], object]) -> None:
        if device.tuning_file is None:
            raise InputError("there is nowhere to keep the results: the option 'tuning' is false")
        self.device, self._path = device, device.tuning_file
        # Finding out now that the file is damaged or read-only wastes no search.
        store.add(self._path, device.name, {})
        self.results = store.read(self._path)[device.name]
        self._seconds, self._progress, self._start = seconds, progress, time.monotonic()
        self._tried = self._rejected = 0

    def run(self, search: Callable[[Session], dict[str, Any]]) -> dict[str, Any]:
        try:
            report = search(self)
        finally:
            store.add(self._path, self.device.name, self.results)
        counts = {"candidates tried": self._tried, "candidates rejected": self._rejected}
        return {"device": self.device.name, "file": str(self._path), **counts, **report}

    def has_time(self) -> bool:
        elapsed = time.monotonic() - self._start
        self._progress(int(1000 * min(elapsed, self._seconds)), int(1000 * self._seconds))
        return elapsed < self._seconds

    def target(self, results: store.Results) -> Target:
        return replace(self.device.target, chains=False).with_tuned(results)

    def attempt(self, trials: Trials, results: store.Results, to_beat: float = np.inf) -> float | None:
        """The time of a candidate, or None if it fails or gives a wrong result."""
        try:
            seconds = trials.seconds(self.target(results), to_beat)
        except FAILURES as error:
            _log.info("a candidate is rejected: %s", error)
            seconds = None
        self._tried += 1
        self._rejected += seconds is None
        return seconds
