"""Lets backends search for the quickest way to run a network's workloads on this machine."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from armpy_core._progress import Progress
from armpy_core.backend.opened import Backend, open_plugin
from armpy_core.errors import InputError
from armpy_core.graph import Graph, Node, Sizes, Tensor, is_symbolic
from armpy_core.planning.stage import Stage
from armpy_core.runtime.execution import Execution
from armpy_core.runtime.network import Network
from armpy_core.runtime.observer import Observer
from armpy_core.runtime.opening import usable_backends
from armpy_core.runtime.settings import Settings
from armpy_core.tools.observing import info_at, watched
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
    _require_positive(seconds)
    collector = _Collector()
    watched(collector, network, random_inputs(network) if inputs is None else inputs)
    reports = {}
    for backend, nodes in collector.nodes.items():
        share = seconds * len(nodes) / sum(map(len, collector.nodes.values()))
        if report := backend.tune(list(nodes.values()), share, progress or (lambda *_: None)):
            reports[backend.name] = report
    return reports


def tune_devices(settings: Settings, seconds: float, progress: Progress) -> dict[str, dict[str, Any]]:
    """As `tune`, for no model in particular. Each backend may take all of `seconds`."""
    _require_positive(seconds)
    reports = {}
    for name in usable_backends(settings):
        with closing(open_plugin(name, settings.options.get(name), settings.precision)) as backend:
            if report := backend.tune([], seconds, progress):
                reports[name] = report
    return reports


def _require_positive(seconds: float) -> None:
    if not 0 < seconds < float("inf"):
        raise InputError(f"seconds must be a positive number, not {seconds}")


class _Collector(Observer):
    wants_detail = True

    def __init__(self) -> None:
        self.nodes: dict[Backend, dict[Node, Node]] = {}

    def after_stage(self, stage: Stage, execution: Execution) -> None:
        for backend, node in stage.plan.steps:
            nodes = self.nodes.setdefault(backend, {})
            nodes[node] = _at_sizes(node, execution.sizes, {}) if node.is_symbolic else node


def _at_sizes(node: Node, sizes: Sizes, tensors: dict[Tensor, Tensor]) -> Node:
    """The node with ints for all symbolic sizes, also in the nodes that it holds."""

    def at(x: Tensor) -> Tensor:
        return tensors.setdefault(x, Tensor(info_at(sizes, x))) if is_symbolic(x.shape) else x

    def attribute(value: Any) -> Any:
        if isinstance(value, Node):
            return _at_sizes(value, sizes, tensors)
        if type(value) is tuple:
            return tuple(map(attribute, value))
        return sizes[value] if is_symbolic(value) else value

    body = node.subgraph and Graph(
        {name: at(x) for name, x in node.subgraph.inputs.items()},
        {name: at(y) for name, y in node.subgraph.outputs.items()},
        attribute(node.subgraph.nodes),
    )
    attrs = {key: attribute(value) for key, value in node.attrs.items()}
    return Node(node.op, (*map(at, node.inputs),), (*map(at, node.outputs),), attrs, node.name, body)
