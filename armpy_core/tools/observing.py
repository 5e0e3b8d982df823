"""Lets a tool take part in an ordinary run, so that it sees the fusions and branches that users get."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from armpy_core.errors import InputError
from armpy_core.graph import Array, Node, Tensor
from armpy_core.readers.graphs import unfused
from armpy_core.readers.model import Call
from armpy_core.runtime.execution import Action, Execution
from armpy_core.runtime.network import Network
from armpy_core.runtime.plan import Plan
from armpy_core.runtime.stages import Stage, observer

# Stands in for a backend's name where the core does the work: loops, sorting and the like.
HOST = "host"


class Watcher:
    """An observer that changes nothing. A tool overrides what it wants to see."""

    def watch(self, network: Network, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Run once beforehand: planning may run loops on constants, which later runs do not."""
        token = observer.set(self)
        try:
            return network.run(inputs)
        finally:
            observer.reset(token)

    def run_stage(self, stage: Stage, execution: Execution, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return stage.run(execution, feeds)

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        return run()


def run_through(
    perform: Callable[[Action], object], stage: Stage, execution: Execution, feeds: Mapping[str, Array]
) -> dict[str, Array]:
    """Run a stage, with `perform` in charge of each of its actions."""
    actions = execution.actions
    execution.actions = [action._replace(call=partial(perform, action)) for action in actions]
    try:
        return stage.run(execution, feeds)
    finally:
        execution.actions = actions


def model_names(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The names of the model's nodes that `nodes` stand for."""
    return tuple(dict.fromkeys(node.name for node in unfused(nodes)))


def makers(plan: Plan) -> dict[Tensor, str]:
    """For each result of a workload, the name of the last of the model's nodes to work on it."""
    return {y: model_names([node])[-1] for _, node in plan.steps for y in node.outputs}


def require_runs(runs: int) -> None:
    if runs < 1:
        raise InputError(f"runs must be at least 1, not {runs}")
