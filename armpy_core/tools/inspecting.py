"""Finds out where each node of a model runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from armpy_core.backend.opened import Backend
from armpy_core.graph import Array, Graph, Node, Shape, Sizes, Tensor, TensorInfo
from armpy_core.planning.host_backend import HOST
from armpy_core.planning.stage import Stage
from armpy_core.planning.tracing import trace
from armpy_core.readers.graphs import unfused
from armpy_core.readers.model import Call, Model
from armpy_core.runtime.execution import Execution
from armpy_core.runtime.memory import Value, worst_of
from armpy_core.runtime.network import Network
from armpy_core.runtime.observer import Observer
from armpy_core.tools.inspection import CopyReport, Inspection, NodeReport, WorkloadReport
from armpy_core.tools.observing import info_at, makers, model_names, watched
from armpy_core.tools.samples import random_inputs

_MOVES_NO_DATA = ("reshape", "transpose")  # Once a transpose has been cancelled.


def inspect(network: Network, inputs: Mapping[str, Any] | None = None) -> Inspection:
    """Where each node runs for these inputs, by default random ones, and what is copied between backends."""
    inputs = random_inputs(network) if inputs is None else inputs
    network.run(inputs)
    survey = _Survey()
    results = watched(survey, network, inputs)
    steps = list(unfused(node for stage in survey.stages for _, node in stage.plan.steps))
    return Inspection(
        inputs={
            name: TensorInfo(survey.shapes[name], x.dtype, x.quantization)
            for name, x in network.inputs.items()
        },
        outputs={
            name: TensorInfo(y.shape, y.dtype, network.outputs[name].quantization)
            for name, y in results.items()
        },
        backends=network.backends,
        nodes=survey.nodes(),
        workloads=tuple(survey.workloads),
        copies=tuple(survey.copies),
        weight_bytes=sum(x.info.nbytes for x in {x for node in steps for x in node.inputs if x.is_constant}),
        working_bytes=sum(survey.stages.values()),
        ranges=tuple(map(_range_of, survey.stages)),
    )


def _range_of(stage: Stage) -> tuple[str, ...]:
    reason = stage.concrete_because
    return (f"these sizes alone, because {reason}",) if reason else tuple(stage.space.describe())


class _Survey(Observer):
    """Notes each stage, copy and call on the host, once however often a loop repeats it."""

    def __init__(self) -> None:
        self.stages: dict[Stage, int] = {}  # With the bytes of each.
        self.workloads: list[WorkloadReport] = []
        self.copies: dict[CopyReport, None] = {}
        self._host_calls: set[Call] = set()

    def before_run(self, model: Model, shapes: Mapping[str, Shape]) -> None:
        self._model, self.shapes = model, shapes
        self._origins: dict[str, int | str] = {name: name for name in model.inputs}

    def after_stage(self, stage: Stage, execution: Execution) -> None:
        if stage not in self.stages:
            self._add_workloads(stage, execution.sizes)
            self._add_crossings(execution)
            self.stages[stage] = execution.sizes[stage.plan.nbytes]

    def transfer(
        self, name: str, backend: Backend, to_host: bool, nbytes: int, reason: str, do: Callable[[], object]
    ) -> None:
        do()
        origin = self._origins.get(name)
        if isinstance(origin, int) and not (reason or to_host):
            reason = "the host computes it"
        if reason:
            node = self.workloads[origin].nodes[-1] if isinstance(origin, int) else name
            source, target = (backend.name, HOST) if to_host else (HOST, backend.name)
            self.copies[CopyReport(node, source, target, nbytes, "copied", reason)] = None

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        results = run()
        self._add_call(call, results)
        return results

    def run_loop(self, call: Call, run: Callable[[], list[Value]]) -> list[Value]:
        results = run()
        self._add_call(call, {name: y for name, y in zip(call.outputs, results, strict=False) if name})
        return results

    def _add_call(self, call: Call, results: Mapping[str, Value]) -> None:
        if call not in self._host_calls:
            self._host_calls.add(call)
            reads = _distinct(map(self._origins.get, call.inputs))
            types = tuple(str(TensorInfo(y.shape, y.dtype)) for y in results.values())
            writes = tuple(name for name in results if name in self._model.outputs)
            self._origins.update(dict.fromkeys(results, len(self.workloads)))
            stage = len(self.stages) - 1
            self.workloads.append(WorkloadReport(stage, HOST, "python", (call.name,), types, reads, writes))

    def nodes(self) -> tuple[NodeReport, ...]:
        """The model's nodes in its order, and then those of the branches and loops that ran."""
        places: dict[str, list[int]] = defaultdict(list)
        for i, workload in enumerate(self.workloads):
            for name in workload.nodes:
                places[name].append(i)
        fates = {
            name: "fused" if any(len(self.workloads[i].nodes) > 1 for i in own) else "runs"
            for name, own in places.items()
        }
        declined: dict[str, dict[str, str]] = defaultdict(dict)
        for stage in self.stages:
            lowered = trace(stage.point, stage.made_for, bool(stage.space.unknowns), {}).graph
            for name, heir in _heirs(lowered, set(model_names(n for _, n in stage.plan.steps))).items():
                if name not in fates:
                    fates[name] = "merged" if heir else "view"
                    places[name] = places[heir] if heir else []
            for node, refusals in stage.plan.placement.refusals.items():
                declined[node.name] = refusals | declined[node.name]
        reports = []
        for name in _distinct([*(call.name for call in self._model.calls), *fates]):
            backends = _distinct(self.workloads[i].backend for i in places[name])
            reasons = {key: reason for key, reason in declined[name].items() if (key,) != backends}
            reports.append(NodeReport(name, fates.get(name, "folded"), backends, (*places[name],), reasons))
        return tuple(reports)

    def _add_workloads(self, stage: Stage, sizes: Sizes) -> None:
        plan = stage.plan
        origins: dict[Tensor, int | str | None] = {
            x: self._origins.get(name) for name, x in plan.graph.inputs.items()
        }
        ports = {port.name: port.root for port in plan.ports if port.is_output}
        for backend, node in plan.steps:
            reads = _distinct(origins.get(plan.root(x)) for x in node.inputs)
            made = [name for name, root in ports.items() if root in node.outputs]
            origins.update(dict.fromkeys(node.outputs, len(self.workloads)))
            self._origins.update(dict.fromkeys(made, len(self.workloads)))
            types = tuple(str(info_at(sizes, y)) for y in node.outputs)
            writes = tuple(name for name in made if name in self._model.outputs)
            names, program = model_names([node]), node.attrs.get("program", "") if backend.is_engine else ""
            self.workloads.append(
                WorkloadReport(
                    len(self.stages), backend.name, node.op, names, types, reads, writes, str(program)
                )
            )

    def _add_crossings(self, execution: Execution) -> None:
        names = makers(execution.plan)
        for y, (source, *readers) in execution.plan.crossings.items():
            for reader in readers:
                modes = [execution.crossing_modes[backend, y] for backend in (source, reader)]
                mode, reason = worst_of([each for each in modes if each[0] == worst_of(modes)[0]])
                nbytes = execution.sizes[y.info.nbytes]
                self.copies[CopyReport(names[y], source.name, reader.name, nbytes, mode, reason)] = None


def _heirs(original: Graph, running: set[str]) -> dict[str, str | None]:
    """For each name that the shared rewrites removed, the name that does its work; None if there is none."""
    heirs: dict[Node, str | None] = {}
    for node in reversed(original.nodes):
        later = (heirs[consumer] for consumer in original.consumers(node.output))
        heirs[node] = node.name if node.name in running else next(filter(None, later), None)
    result: dict[str, str | None] = {}
    for node in original.nodes:
        # A batch norm folds into the weights before it. Every other rule keeps the name of its last node.
        if node.op == "batch_norm" and (producer := original.producer(node.inputs[0])):
            heirs[node] = heirs[producer] if node.name not in running else node.name
        if node.name not in running:
            result[node.name] = result.get(node.name) or (None if node.op in _MOVES_NO_DATA else heirs[node])
    return result


def _distinct(items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(item for item in dict.fromkeys(items) if item is not None)
