"""Lets backends search for the quickest way to run a network's workloads on this machine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from armpy_core.backend.opened import Backend
from armpy_core.errors import InputError
from armpy_core.graph import Array, Node
from armpy_core.runtime.execution import Execution, Progress
from armpy_core.runtime.network import Network
from armpy_core.runtime.stages import Stage
from armpy_core.tools.observing import Watcher
from armpy_core.tools.samples import random_inputs


def tune(
    network: Network,
    inputs: Mapping[str, Any] | None = None,
    *,
    seconds: float = 60,
    progress: Progress | None = None,
) -> dict[str, dict[str, Any]]:
    """Tune for the shapes of `inputs`, and return the report of each backend that can.

    Networks that are loaded afterwards use the results; this one does not.
    """
    if not 0 < seconds < float("inf"):
        raise InputError(f"seconds must be a positive number, not {seconds}")
    collector = _Collector()
    collector.watch(network, random_inputs(network) if inputs is None else inputs)
    reports = {}
    for backend, nodes in collector.nodes.items():
        share = seconds * len(nodes) / sum(map(len, collector.nodes.values()))
        if report := backend.tune(list(nodes), share, progress or (lambda *_: None)):
            reports[backend.name] = report
    return reports


class _Collector(Watcher):
    def __init__(self) -> None:
        self.nodes: dict[Backend, dict[Node, None]] = {}

    def run_stage(self, stage: Stage, execution: Execution, feeds: Mapping[str, Array]) -> dict[str, Array]:
        for backend, node in stage.plan.steps:
            self.nodes.setdefault(backend, {})[node] = None
        return stage.run(execution, feeds)
