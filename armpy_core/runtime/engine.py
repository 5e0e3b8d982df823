"""What a network and its bindings share: the backends, the stages, and the state kept between runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armpy_core.backend.opened import Backend
from armpy_core.backend.replacement import release_all
from armpy_core.errors import ArmpyError, InputError, ModelError, cannot_run
from armpy_core.graph import Array, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.readers.model import Model
from armpy_core.runtime.arrays import Signature
from armpy_core.runtime.execution import Progress
from armpy_core.runtime.gate import Gate
from armpy_core.runtime.stages import Stage, Stages
from armpy_core.runtime.submissions import Submissions


class Engine:
    def __init__(
        self,
        model: Model,
        backends: Sequence[Backend],
        keep_state: bool,
        progress: Progress | None,
        warn_of_fallback: bool,
    ) -> None:
        self.model, self.backends = model, backends
        self.signature = Signature(model)
        self.keeps_state = keep_state and bool(model.state)
        self.stages = Stages(_with_state(model, self.keeps_state), backends, progress, warn_of_fallback)
        self.gate = Gate(self)
        self.is_static = not model.unranked.intersection(model.inputs) and all(
            isinstance(size, int) for info in model.inputs.values() for size in info.shape
        )
        # For each binding, how to close it, and the runs that it has yet to do.
        self.open_bindings: dict[Callable[[], None], Submissions] = {}
        self._state: dict[str, Array] = {}
        self._stateful_run = threading.Lock()
        self._closing = threading.Lock()
        self.reset_state()

    def prepare(self) -> None:
        """With fixed shapes all can be planned and compiled now, and the outputs' types become certain."""
        if self.is_static and (stage := self.first_stage(self.model.inputs)):
            stage.compile()
            if not stage.trace.next:
                results = stage.plan.graph.outputs
                outputs = {
                    name: TensorInfo(y.shape, y.dtype, info.quantization or y.info.quantization)
                    for name, info in self.model.outputs.items()
                    for y in [results[name]]
                }
                self.model = replace(self.model, outputs=outputs, unranked=frozenset())
        if self.model.unsupported:
            raise cannot_run(self.model.unsupported)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The caller is inside the gate."""
        feeds = self.signature.feeds(inputs)
        try:
            if not self.keeps_state:
                return self.stages.run(self.stages.start, feeds)
            with self._stateful_run:
                results = self.stages.run(self.stages.start, feeds | self._state)
                self._state = {name: results[later].copy() for name, (later, _) in self.model.state.items()}
            return {name: results[name] for name in self.model.outputs}
        except ModelError as error:
            raise self._blame_inputs(error, feeds) from error.__cause__

    def first_stage(self, infos: Mapping[str, TensorInfo]) -> Stage | None:
        """None if it depends on the values of the inputs."""
        state = {name: TensorInfo(x.shape, x.dtype) for name, x in self._state.items()}
        try:
            return self.stages.first_stage({**infos, **state})
        except ModelError as error:
            raise self._blame_inputs(error, infos) from error.__cause__

    def reset_state(self) -> None:
        with self._stateful_run:
            state = self.model.state if self.keeps_state else {}
            self._state = {name: np.array(first, order="C") for name, (_, first) in state.items()}

    def close(self) -> None:
        if self.gate.forked:
            return
        for submissions in self.open_bindings.copy().values():
            submissions.catch_up()
        self.gate.close()
        with self._closing:
            bindings, self.open_bindings = self.open_bindings, {}
            backends, self.backends = self.backends, ()
            workers = [submissions.close for submissions in bindings.values()]
            devices = [backend.close for backend in backends]
            release_all([*workers, *bindings, self.stages.close, *devices, self.model.close])

    def _blame_inputs(
        self, error: ModelError, given: Mapping[str, Array] | Mapping[str, TensorInfo]
    ) -> ModelError | InputError:
        """Where the caller chooses sizes, shapes that do not fit together are likelier theirs.

        An error of Python's own was raised by no check of shapes: the model is malformed, or armpy at fault.
        """
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if self.is_static or not isinstance(cause, ArmpyError):
            return error
        shapes = ", ".join(f"{name!r} {list(value.shape)}" for name, value in given.items())
        return InputError(f"the model cannot take inputs of these shapes: {shapes}. {error}")


def _with_state(model: Model, keep: bool) -> Model:
    """The model with its state as further inputs and outputs, or else as constants."""
    if not keep:
        fresh = {name: constant(first) for name, (_, first) in model.state.items()}
        return replace(model, constants={**model.constants, **fresh}) if fresh else model
    later = {name: TensorInfo(first.shape, first.dtype) for name, first in model.state.values()}
    return replace(model, outputs={**later, **model.outputs})
