"""Times a model from its file to its steady state."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from armpy_core._defaults import FLOAT32
from armpy_core._progress import Progress
from armpy_core.graph import Graph
from armpy_core.runtime.loading import load_with
from armpy_core.runtime.network import Network, compile_for
from armpy_core.runtime.settings import Settings
from armpy_core.tools.observing import require_runs
from armpy_core.tools.samples import random_inputs

if TYPE_CHECKING:
    import onnx

_WARM_UP_RUNS = 2


@dataclass(frozen=True)
class Timing:
    """Wall times in seconds. `min` and the fields after it describe the steady runs."""

    backends: dict[str, str]
    shapes: dict[str, tuple[int, ...]]
    runs: int
    load: float
    compile: float
    first: float
    min: float
    median: float
    mean: float
    p90: float
    p99: float
    max: float


def bench(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto | Graph,
    backends: Sequence[str | object] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    precision: str = FLOAT32,
    *,
    signature: str | None = None,
    inputs: Mapping[str, Any] | Callable[[Network], Mapping[str, Any]] = random_inputs,
    runs: int = 30,
    progress: Progress | None = None,
) -> Timing:
    """Load as `load` does, and time that, compiling, the first run and `runs` steady runs.

    `inputs` are arrays, or a function of the network that gives them. `progress` counts workloads as they
    are compiled, and then runs. What is compiled only once data is known counts towards the first run.
    """
    require_runs(runs)
    settings = Settings(backends, options or {}, precision, signature)
    marks = [perf_counter()]
    with load_with(model, settings, progress, lambda: marks.append(perf_counter())) as network:
        start, loaded = marks
        compiling = perf_counter() - loaded
        given, feeds = inputs(network) if callable(inputs) else inputs, {}

        def compile_for_inputs() -> None:
            feeds.update(compile_for(network, given))

        def run() -> None:
            network.run(feeds)

        compiling += _seconds(compile_for_inputs)
        first = _seconds(run)
        for _ in range(_WARM_UP_RUNS):
            run()
        steady = []
        for done in range(1, runs + 1):
            steady.append(_seconds(run))
            if progress:
                progress(done, runs)
        least, median, p90, p99, most = np.percentile(steady, [0, 50, 90, 99, 100]).tolist()
        shapes = {name: x.shape for name, x in feeds.items()}
        mean = sum(steady) / runs
        return Timing(
            network.backends,
            shapes,
            runs,
            loaded - start,
            compiling,
            first,
            least,
            median,
            mean,
            p90,
            p99,
            most,
        )


def _seconds(work: Callable[[], None]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start
