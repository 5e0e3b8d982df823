"""What a network, its bindings and its streams share: the backends, the planner and the workspaces."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from armpy_core import _progress
from armpy_core._progress import Progress
from armpy_core.backend.locking import holding
from armpy_core.backend.opened import Backend
from armpy_core.backend.releasing import release_all, release_each
from armpy_core.errors import ArmpyError, BackendError, InputError, ModelError, cannot_run
from armpy_core.graph import Array, TensorInfo, is_symbolic
from armpy_core.graph.tensor import constant
from armpy_core.planning.planner import Planner
from armpy_core.readers.model import Model
from armpy_core.readers.storage import FileChanged
from armpy_core.runtime.arrays import Signature
from armpy_core.runtime.execution_cache import Ready
from armpy_core.runtime.memory import Bound
from armpy_core.runtime.submissions import Submissions
from armpy_core.runtime.workspace import Workspace

_T = TypeVar("_T")

_runners: weakref.WeakSet[Runner] = weakref.WeakSet()


class Runner:
    """All use of its devices is inside some workspace, so closing those waits for all work."""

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
        keep_state = keep_state and bool(model.state)
        self.hidden_state = model.state if keep_state else {}
        self.planner = Planner(_with_state(model, keep_state), backends, progress, warn_of_fallback)
        self.is_static = not model.unranked.intersection(model.inputs) and all(
            isinstance(size, int) for info in model.inputs.values() for size in info.shape
        )
        self.is_closed = self.is_forked = self._has_run = False
        self.submissions: set[Submissions] = set()
        # Each workspace, and whether any run may use it. The others belong to a binding or a stream.
        self._workspaces: dict[Workspace, bool] = {}
        self._closing = threading.RLock()
        self._to_close: list[Callable[[], object]] = [model.close, *(each.close for each in backends[::-1])]
        # All runs and bindings of a network that keeps state take turns in one workspace.
        self._stateful: Workspace | None = None
        if keep_state:
            self._stateful = self.take_workspace()
            self._stateful.feedback = {name: later for name, (later, _) in model.state.items()}
            self.reset_state()
        _runners.add(self)

    def prepare(self) -> None:
        """With fixed shapes all can be planned and compiled now, and the outputs' types become certain."""
        if self.is_static and (ready := self.compile(self.model.inputs)):
            stage = ready[0]
            results = stage.plan.graph.outputs
            if not (stage.next or is_symbolic([y.shape for y in results.values()])):
                outputs = {
                    name: TensorInfo(y.shape, y.dtype, info.quantization or y.info.quantization)
                    for name, info in self.model.outputs.items()
                    for y in [results[name]]
                }
                self.model = replace(self.model, outputs=outputs, unranked=frozenset())
        if self.model.unsupported:
            raise cannot_run(self.model.unsupported)

    def take_outputs_of(self, prepared: Runner) -> None:
        """The types of the outputs, where another runner of the model has made them certain."""
        self.model = replace(self.model, outputs=prepared.model.outputs, unranked=prepared.model.unranked)

    def compile(self, inputs: Mapping[str, Any]) -> Ready | None:
        """Have the first stage ready for inputs of these types. None if it depends on their data."""
        workspace = self._idle()
        prepare = partial(self.prepare_in, workspace, inputs, {})
        return self.use(workspace, lambda: workspace.change(prepare))

    def prepare_in(
        self, workspace: Workspace, inputs: Mapping[str, Any], targets: Mapping[str, Bound]
    ) -> Ready | None:
        try:
            return workspace.prepare(inputs, targets)
        except ModelError as error:
            raise self._blame_inputs(error, inputs) from error.__cause__
        finally:
            _progress.end()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        self.require_open()
        feeds, workspace = self.signature.feeds(inputs), self._idle()
        while (outputs := workspace.exclusively(self._run_unless_taken, workspace, feeds)) is None:
            workspace = self._idle()
        return outputs

    def run_in(
        self, workspace: Workspace, feeds: Mapping[str, Any], targets: Mapping[str, Bound], wanted: Any
    ) -> dict[str, Any]:
        try:
            if not self._has_run:
                # A driver may finish compiling at the first launch.
                self._has_run = True
                self.planner.watch()
            return workspace.run(feeds, targets, wanted)
        except ModelError as error:
            raise self._blame_inputs(error, {**feeds, **workspace.state}) from error.__cause__
        finally:
            _progress.end()

    def use(self, workspace: Workspace | None, work: Callable[..., _T], *arguments: Any) -> _T:
        """Do work while the network stays open: in a workspace, or with None in any."""
        # Before any lock is taken: after a fork, a thread that stayed in the parent may hold it.
        self.require_open()
        result: _T = (workspace or self._idle()).exclusively(self._if_open, work, arguments)
        return result

    def take_workspace(self, shares_state: bool = True) -> Workspace:
        """One for a binding or a stream, which gives it back. It may have compiled already."""
        self.require_open()
        if self._stateful and shares_state:
            return self._stateful
        while not self.use(workspace := self._common(), self._take, workspace):
            pass
        return workspace

    def give_back(self, workspace: Workspace, owner: object) -> None:
        if self.is_forked:
            return
        if workspace is self._stateful:
            workspace.unbind(owner)
        elif workspace.close():
            self._workspaces.pop(workspace, None)

    def reset_state(self) -> None:
        self.require_open()
        if workspace := self._stateful:
            first = {name: np.asarray(value, order="C") for name, (_, value) in self.model.state.items()}
            self.use(workspace, setattr, workspace, "state", first)

    def require_open(self) -> None:
        if self.is_forked:
            raise BackendError(
                "a network cannot be used after fork, because drivers do not survive it: "
                "start workers with multiprocessing.get_context('spawn'), and load the model there"
            )
        if self.is_closed:
            raise ArmpyError("the network is closed")

    def close(self) -> None:
        if self.is_forked:
            return
        for submissions in self.submissions.copy():
            submissions.catch_up()
        self.is_closed = True
        release_all(submissions.close for submissions in self.submissions.copy())
        # From within one of its own runs it can only refuse further ones. Dropping the network does the rest.
        if not [workspace for workspace in list(self._workspaces) if not workspace.close()]:
            holding(self._closing, self._close_devices)

    def _run_unless_taken(self, workspace: Workspace, feeds: Mapping[str, Array]) -> dict[str, Array] | None:
        self.require_open()
        is_ours = workspace is self._stateful or self._workspaces.get(workspace)
        return self.run_in(workspace, feeds, {}, self.model.outputs) if is_ours else None

    def _close_devices(self) -> None:
        self.planner.close()
        self.backends = ()
        release_each([(self._to_close, lambda close: close)])

    def _if_open(self, work: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
        self.require_open()
        return work(*arguments)

    def _idle(self) -> Workspace:
        return self._stateful or self._common()

    def _common(self) -> Workspace:
        for workspace, is_common in list(self._workspaces.items()):
            if is_common and not workspace.is_busy:
                return workspace
        workspace = Workspace(self.planner)
        self._workspaces[workspace] = True
        return workspace

    def _take(self, workspace: Workspace) -> bool:
        """False if another thread was quicker."""
        if is_common := self._workspaces.get(workspace, False):
            self._workspaces[workspace] = False
        return is_common

    def _blame_inputs(self, error: ModelError, given: Mapping[str, Any]) -> ModelError | InputError:
        """Where the caller chooses sizes, shapes that do not fit together are likelier theirs.

        An error of Python's own was raised by no check of shapes: the model is malformed, or armpy at fault.
        """
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if self.is_static or isinstance(cause, FileChanged) or not isinstance(cause, ArmpyError):
            return error
        shapes = ", ".join(f"{name!r} {list(value.shape)}" for name, value in given.items())
        return InputError(f"the model cannot take inputs of these shapes: {shapes}. {error}")


def _with_state(model: Model, keep: bool) -> Model:
    """The model with its state as further inputs and outputs, or else as constants."""
    if not keep:
        fresh = {name: constant(first) for name, (_, first) in model.state.items()}
        return replace(model, constants={**model.constants, **fresh}, archive=None) if fresh else model
    later = {name: TensorInfo(first.shape, first.dtype) for name, first in model.state.values()}
    return replace(model, outputs={**later, **model.outputs})


def _after_fork() -> None:
    for runner in _runners:
        runner.is_forked = True
        # Freeing a driver's object in the child can wait for ever on a thread that stayed in the parent.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(runner))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
