"""A network tied to the caller's arrays."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from armpy_core.errors import ArmpyError, BindError, InputError
from armpy_core.graph import TensorInfo
from armpy_core.runtime.attachments import Direct, Staged
from armpy_core.runtime.engine import Engine
from armpy_core.runtime.submissions import Submissions
from armpy_core.runtime.wiring import Key

if TYPE_CHECKING:
    from armpy_core.runtime.network import Network


class Binding:
    """Made by `Network.bind`. It shares weights with the network, and has scratch memory of its own.

    Its methods may be called from any thread. Each takes effect after the runs that were submitted before it.
    """

    def __init__(
        self, network: Network, inputs: Mapping[str, Any], outputs: Mapping[str, Any], copy: str
    ) -> None:
        if copy not in ("auto", "never"):
            raise InputError(f"copy must be 'auto' or 'never', not {copy!r}")
        self._network = network  # Dropping a network closes it.
        self._engine = engine = network._engine
        self._lock = threading.Lock()
        self._submissions = Submissions(self._lock)
        self._attachment = _attach(engine, inputs, may_copy=copy == "auto")
        self._release = weakref.finalize(self, _release, engine, self._attachment)
        self._release.atexit = False
        engine.open_bindings[self._attachment.close] = self._submissions
        try:
            self.replace(inputs, outputs)
        except BaseException:
            self._release()
            raise

    def run(self) -> dict[str, Any]:
        """Read the inputs as they are now and fill the outputs. Outputs that are not bound are new arrays."""
        self._catch_up()
        with self._lock:
            return self._run()

    def submit(self) -> Future[dict[str, Any]]:
        """Start a run in the background. Leave the bound arrays alone until its future is done."""
        self._require_open()
        return self._submissions.submit(self._run)

    def replace(
        self, inputs: Mapping[str, Any] | None = None, outputs: Mapping[str, Any] | None = None
    ) -> None:
        """Bind other arrays of the same shapes under any names. If this raises, nothing has changed."""
        self._catch_up()
        with self._lock, self._engine.gate:
            self._require_open()
            signature, infos = self._engine.signature, self._attachment.infos
            arrays: dict[Key, Any] = {}
            if inputs is not None:
                for name in signature.input_names(inputs, complete=False):
                    if (name, False) not in infos:
                        raise BindError(f"input {name!r} was left at its default when this binding was made")
                    arrays[name, False] = signature.bindable(name, inputs[name], False, infos[name, False])
            if outputs is not None:
                for name in signature.output_names(outputs):
                    known = infos.get((name, True))
                    arrays[name, True] = signature.bindable(name, outputs[name], True, known)
            self._attachment.replace(arrays)

    @property
    def modes(self) -> dict[str, str]:
        """For each bound name, "shared", "pinned" or "copied": the worst, if several backends use it."""
        return self._explained(0)

    @property
    def reasons(self) -> dict[str, str]:
        """For each bound name, why it has its mode."""
        return self._explained(1)

    def close(self) -> None:
        """Wait for submitted runs, and let go of the arrays and the scratch memory."""
        if not self._engine.gate.forked:
            self._submissions.catch_up()
            with self._lock:
                self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _explained(self, part: int) -> dict[str, str]:
        self._require_open()
        with self._lock, self._engine.gate:
            self._require_open()
            return {name: self._attachment.explain(name)[part] for name, _ in self._attachment.arrays}

    def _require_open(self) -> None:
        if self._engine.gate.closed:
            raise self._engine.gate.refusal()
        if not self._release.alive:
            raise BindError("the binding is closed")

    def _catch_up(self) -> None:
        # Before any lock is taken: after a fork, a thread that stayed in the parent may hold it.
        self._require_open()
        self._submissions.catch_up()

    def _run(self) -> dict[str, Any]:
        """The caller holds the lock."""
        with self._engine.gate:
            self._require_open()
            results, bound = self._attachment.run(), self._attachment.arrays
        return {
            name: bound[name, True] if (name, True) in bound else results[name]
            for name in self._engine.model.outputs
        }


def _attach(engine: Engine, inputs: Mapping[str, Any], may_copy: bool) -> Direct | Staged:
    signature, infos = engine.signature, {}
    for name in signature.input_names(inputs, complete=True):
        shape = tuple(signature.bindable(name, inputs[name], False, None).shape)
        infos[name] = TensorInfo(shape, (signature.inputs.get(name) or engine.model.defaults[name]).dtype)
    stage = engine.first_stage(infos)
    if engine.keeps_state:
        return Staged(engine, infos, may_copy, "the network keeps state between runs")
    if stage is None or stage.trace.next:
        return Staged(engine, infos, may_copy, "shapes, branches or sorting in the model depend on its data")
    return Direct(stage, infos, may_copy)


def _release(engine: Engine, attachment: Direct | Staged) -> None:
    # If the gate refuses, closing the network has done all this, or is about to.
    with suppress(ArmpyError), engine.gate:
        engine.open_bindings.pop(attachment.close).close()
        attachment.close()
