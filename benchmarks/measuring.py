"""How every benchmark checks and times."""

import statistics
import time
from collections.abc import Callable

import numpy as np


def relative_error(result: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, over the largest expected magnitude."""
    expected = expected.astype(np.float64)
    return float(np.abs(result.reshape(expected.shape) - expected).max() / np.abs(expected).max())


def seconds_of(*calls: Callable[[], object], repeats: int, rounds: int = 15) -> list[float]:
    """The median time of each call. They take turns, so that a busy machine slows all alike."""

    def timed(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    times = [[timed(call) for call in calls] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def quickest_seconds_of(*calls: Callable[[], object], rounds: int = 9, pause: float = 0.15) -> list[float]:
    """The median within each call's best turn. They take turns of 0.1 s."""

    def turn(call: Callable[[], object]) -> float:
        # The threads of the runtime before may still be spinning.
        time.sleep(pause)
        times: list[float] = []
        while sum(times) < 0.1:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    return [
        min(column) for column in zip(*([turn(call) for call in calls] for _ in range(rounds)), strict=True)
    ]
