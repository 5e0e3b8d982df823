"""How a tool takes part in an ordinary run, so that it sees the fusions and branches that users get."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar

from armpy_core.backend.opened import Backend
from armpy_core.graph import Array, Shape
from armpy_core.planning.stage import Stage
from armpy_core.readers.model import Call, Model
from armpy_core.runtime.execution import Action, Execution
from armpy_core.runtime.memory import Value


class Observer:
    """Does each part of a run in the runtime's place. A tool overrides what it wants to record or time."""

    wants_detail = False  # Whether to run a plan in which no workload hides whole layers.

    def before_run(self, model: Model, shapes: Mapping[str, Shape]) -> None:
        """`shapes` are those of the inputs."""

    def perform(self, execution: Execution, action: Action) -> None:
        action.call()

    def after_stage(self, stage: Stage, execution: Execution) -> None:
        """All its actions have been performed."""

    def transfer(
        self, name: str, backend: Backend, to_host: bool, nbytes: int, reason: str, do: Callable[[], object]
    ) -> None:
        """`do` also waits. There is a `reason` unless the value is an input or an output."""
        do()

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        return run()

    def run_loop(self, call: Call, run: Callable[[], list[Value]]) -> list[Value]:
        return run()


current_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
