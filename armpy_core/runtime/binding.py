"""A network tied to the caller's arrays."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

import numpy as np

from armpy_core.errors import BindError, InputError
from armpy_core.graph import TensorInfo
from armpy_core.planning.host_backend import HOST
from armpy_core.runtime.memory import Bound, Buffer, mode_of, worst_of
from armpy_core.runtime.runner import Runner
from armpy_core.runtime.submissions import Submissions
from armpy_core.runtime.workspace import Key, Workspace


class Binding:
    """Made by `Network.bind`. It shares weights with the network, and has scratch memory of its own.

    Its methods may be called from any thread. Each takes effect after the runs that were submitted before it.
    """

    def __init__(
        self,
        network: object,
        runner: Runner,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        copy: str,
    ) -> None:
        if copy not in ("auto", "never"):
            raise InputError(f"copy must be 'auto' or 'never', not {copy!r}")
        self._network = network  # Dropping a network closes it.
        self._runner, self._may_copy = runner, copy == "auto"
        self._infos: dict[Key, TensorInfo] = {}
        signature = runner.signature
        for name in signature.input_names(inputs, complete=True):
            shape = tuple(signature.bindable(name, inputs[name], False, None).shape)
            self._infos[name, False] = TensorInfo(shape, signature.accepted[name].dtype)
        # The workspace files this binding's arrays under `_submissions`, which does not keep it alive.
        self._submissions = Submissions()
        self._is_one_stage = False
        self._uncomputed: set[str] = (
            set()
        )  # Outputs that no workload writes, as far as is known before a run.
        self._workspace = runner.take_workspace()
        self._release = partial(_release, runner, self._workspace, self._submissions)
        try:
            weakref.finalize(self, self._release).atexit = False
            runner.submissions.add(self._submissions)
            runner.use(self._workspace, self._workspace.change, partial(self._bind, inputs, outputs))
        except BaseException:
            self._release()
            raise

    def run(self) -> dict[str, Any]:
        """Read the inputs as they are now and fill the outputs. Outputs that are not bound are new arrays."""
        self._catch_up()
        return self._runner.use(self._workspace, self._run)

    def submit(self) -> Future[dict[str, Any]]:
        """Start a run in the background. Leave the bound arrays alone until its future is done."""
        self._runner.require_open()
        self._bound()
        return self._submissions.submit(partial(self._runner.use, self._workspace, self._run))

    def replace(
        self, inputs: Mapping[str, Any] | None = None, outputs: Mapping[str, Any] | None = None
    ) -> None:
        """Bind other arrays of the same shapes under any names. If this raises, nothing has changed."""
        self._catch_up()
        self._runner.use(self._workspace, self._workspace.change, partial(self._replace, inputs, outputs))

    @property
    def modes(self) -> dict[str, str]:
        """For each bound name, "shared", "pinned" or "copied": the worst, if several backends use it."""
        return {name: mode for name, (mode, _) in self._runner.use(self._workspace, self._explained).items()}

    @property
    def reasons(self) -> dict[str, str]:
        """For each bound name, why it has its mode."""
        return {name: why for name, (_, why) in self._runner.use(self._workspace, self._explained).items()}

    def close(self) -> None:
        """Wait for submitted runs, and let go of the arrays and the scratch memory."""
        if not self._runner.is_forked:
            self._submissions.catch_up()
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _catch_up(self) -> None:
        self._runner.require_open()
        self._submissions.catch_up()

    def _bound(self) -> Mapping[Key, Bound]:
        if (bound := self._workspace.bound.get(self._submissions)) is None:
            self._runner.require_open()
            raise BindError("the binding is closed")
        return bound

    def _run(self) -> dict[str, Any]:
        return self._runner.run_in(self._workspace, *_sides(self._bound()), self._runner.model.outputs)

    def _bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """Workloads are first made for memory of its own, which stays ready for arrays that are copied."""
        types = {name: info for (name, _), info in self._infos.items()}
        if ready := self._runner.prepare_in(self._workspace, types, {}):
            stage, _, sizes = ready
            self._is_one_stage = not stage.next
            self._uncomputed = {*stage.constants, *stage.listed, *stage.passed}
            self._uncomputed.update(stage.cut.call.outputs if stage.cut else ())
            for name, y in stage.plan.graph.outputs.items():
                self._infos[name, True] = TensorInfo(sizes[y.shape], y.dtype)
        self._workspace.bound[self._submissions] = {}
        self._replace(inputs, outputs)

    def _replace(self, inputs: Mapping[str, Any] | None, outputs: Mapping[str, Any] | None) -> None:
        runner, workspace, old = self._runner, self._workspace, self._bound()
        given = (
            {(name, False): inputs[name] for name in runner.signature.input_names(inputs, complete=False)}
            if inputs is not None
            else {}
        )
        given |= (
            {(name, True): outputs[name] for name in runner.signature.output_names(outputs)}
            if outputs is not None
            else {}
        )
        new = {key: self._checked(*key, array) for key, array in given.items()}
        bound = {**old, **new}
        for each in new.values():
            _require_own_memory(each, bound)
        # In the order of a run's inputs, which is the model's.
        bound = {key: bound[key] for key in (*self._infos, *bound) if key in bound}
        runner.prepare_in(workspace, *_sides(bound))
        if not self._is_one_stage or workspace.feedback:
            for key, each in new.items():
                self._anticipate(each, old.get(key))
            for execution in workspace.executions:
                execution.reconnect({old[key]: each for key, each in new.items() if key in old})
        for each in new.values():
            _require_own_regions(each, bound)
        workspace.bound[self._submissions] = bound

    def _checked(self, name: str, is_output: bool, value: Any) -> Bound:
        known, signature = self._infos.get((name, is_output)), self._runner.signature
        if not (known or is_output):
            raise BindError(f"input {name!r} was left at its default when this binding was made")
        array = signature.bindable(name, value, is_output, known)
        info = known or TensorInfo(array.shape, signature.outputs[name].dtype)
        return Bound(name, array, info, is_output, self._may_copy)

    def _anticipate(self, new: Bound, old: Bound | None) -> None:
        """Only a run shows who uses an array in a later stage. Until then, expect the same as before."""
        workspace = self._workspace
        if new.is_output and new.name in workspace.feedback.values():
            new.note(HOST, "copied", "it is also state, which must stay in the network's own memory")
        elif (
            new.is_output and (new.name in self._uncomputed or (old and HOST in old.uses)) and all(new.shape)
        ):
            new.note(HOST, "copied", "no workload computes it")
        elif old and HOST in old.uses and new.on_host:
            new.note_host_reads()
        if (new.uses and new.on_host) or new.imports or self._is_one_stage or not all(new.shape):
            return
        if new.on_host and not new.is_output and new.name in self._runner.planner.start.deciders:
            new.note_host_reads()
            return
        refusals = []
        for backend in (old and old.imports) or self._runner.backends:
            mode, reason = mode_of(backend, workspace.memory.import_of(new, backend))
            if new.on_host or mode != "copied":
                new.note(backend.name, mode, f"{reason}, unless a run of its stage shows otherwise")
                new.expected = new.uses.pop(backend.name)
                return
            refusals.append(reason)
        raise BindError(f"{new.name!r} is not in host memory, and cannot be imported ({'; '.join(refusals)})")

    def _explained(self) -> dict[str, tuple[str, str]]:
        uses: dict[str, list[tuple[str, str]]] = {}
        for (name, _), each in self._bound().items():
            uses.setdefault(name, []).extend(each.uses.values() or filter(None, [each.expected]))
        return {
            name: worst_of(each or [("shared", "no workload reads or writes it")])
            for name, each in uses.items()
        }


def _sides(bound: Mapping[Key, Bound]) -> tuple[dict[str, Bound], dict[str, Bound]]:
    """The inputs and the outputs."""
    sides: tuple[dict[str, Bound], dict[str, Bound]] = {}, {}
    for (name, is_output), each in bound.items():
        sides[is_output][name] = each
    return sides


def _release(runner: Runner, workspace: Workspace, submissions: Submissions) -> None:
    runner.give_back(workspace, submissions)
    submissions.close()
    runner.submissions.discard(submissions)


def _require_own_memory(new: Bound, bound: Mapping[Key, Bound]) -> None:
    """An output may overlap nothing. An input that overlaps another is told so."""
    for other in bound.values():
        if other is new or not (new.on_host and other.on_host):
            continue
        if np.may_share_memory(new.array, other.array) and np.shares_memory(new.array, other.array):
            if new.is_output or other.is_output:
                raise _overlap(new, other)
            new.overlapped = other.name


def _require_own_regions(new: Bound, bound: Mapping[Key, Bound]) -> None:
    """The same for arrays in device memory, whose place only their backend knows."""
    rivals = [other for other in bound.values() if other is not new and (new.is_output or other.is_output)]
    for owner, start, end in _regions(new):
        for other in rivals:
            if any(
                owner == its and max(start, first) < min(end, last) for its, first, last in _regions(other)
            ):
                raise _overlap(new, other)


def _regions(bound: Bound) -> list[tuple[Any, int, int]]:
    imports = (each.imported for each in bound.imports.values() if isinstance(each, Buffer))
    return [each.region for each in imports if each and each.region]


def _overlap(one: Bound, other: Bound) -> BindError:
    return BindError(f"{one.name!r} and {other.name!r} overlap, and an output needs its own memory")
