"""A loaded model."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from operator import index
from pathlib import Path
from typing import Any, Self, TypeAlias

from armpy_core._files import replacing
from armpy_core._limits import limits
from armpy_core.backend.locking import holding
from armpy_core.backend.opened import Backend
from armpy_core.errors import ArmpyError, InputError
from armpy_core.graph import Array, Graph, TensorInfo
from armpy_core.readers.model import Compiled, Files, Saved
from armpy_core.readers.saved import write_saved
from armpy_core.runtime.arrays import fits
from armpy_core.runtime.binding import Binding
from armpy_core.runtime.opening import open_runner
from armpy_core.runtime.pickling import pack, unpack
from armpy_core.runtime.runner import Runner
from armpy_core.runtime.saving import compiled_by
from armpy_core.runtime.settings import Settings
from armpy_core.runtime.small_runs import SmallRuns
from armpy_core.runtime.stand_in import StandIn
from armpy_core.runtime.stream import Stream
from armpy_core.runtime.waking import wake_and_read

# The model's content, and what its backends have compiled.
_Parts: TypeAlias = tuple[Files | Graph, list[Compiled]]


class Network:
    """Made by `load`. Safe to use from many threads.

    It pickles as its model, what its backends have compiled, and the arguments of `load`. The copy opens its
    devices on first use.
    """

    _stand_in: StandIn | None
    _small_runs: SmallRuns | None

    def __init__(self, runner: Runner, settings: Settings, may_stand_in: bool = True) -> None:
        self._start(settings, None)
        self._adopt(runner, may_stand_in)

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """In the model's order. A symbolic size is a str."""
        return dict(self._runner.model.inputs)

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """In the model's order. A symbolic size is a str."""
        return dict(self._runner.model.outputs)

    @property
    def backends(self) -> dict[str, str]:
        """The name of each backend's device, in order of preference."""
        return {backend.name: backend.device.name for backend in self._runner.backends}

    @property
    def metadata(self) -> dict[str, str]:
        """An ONNX file's `metadata_props`, or a TFLite file's description and signatures."""
        return dict(self._runner.model.metadata)

    @property
    def stand_in(self) -> str | None:
        """The backend that serves `run` just now because the first is still compiling, or None."""
        return stand_in.serving if (stand_in := self._stand_in) else None

    @property
    def on_host_because(self) -> str | None:
        """Why `run` last left out the first backend, for a model that is too small for it. Otherwise None."""
        return self._small_runs.reason if self._small_runs else None

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order, as new arrays."""
        runner = self._runner
        if (small_runs := self._small_runs) and (outputs := small_runs.run(inputs)) is not None:
            return outputs
        if stand_in := self._stand_in:
            outputs = stand_in.run(inputs, self)
            self._stand_in = None if stand_in.is_gone else stand_in
            return outputs
        return runner.run(inputs)

    def empty(self, name: str, shape: Sequence[int] | None = None) -> Array:
        """An array for an input or output, in memory that imports best. `shape` fixes symbolic sizes."""
        self._runner.require_open()
        declared = self.inputs.get(name) or self.outputs.get(name)
        if declared is None:
            names = ", ".join(map(repr, [*self.inputs, *self.outputs]))
            raise InputError(f"the model has no input or output {name!r}, only {names}")
        try:
            sizes = tuple(map(index, declared.shape if shape is None else shape))
        except TypeError:
            raise InputError(f"{name!r} is {declared}: give all its sizes as ints in shape=") from None
        unranked = name in self._runner.model.unranked
        if shape is None and unranked:
            raise InputError(f"the model does not give the shape of {name!r}: give it in shape=")
        if min(sizes, default=0) < 0 or not (unranked or fits(sizes, declared.shape)):
            raise InputError(f"{name!r} is {declared}, which the shape {sizes} does not fit")
        info = TensorInfo(sizes, declared.dtype)
        if info.nbytes > limits.tensor_bytes:
            raise InputError(f"a tensor {info} is larger than armpy.limits.tensor_bytes")
        return self._runner.use(None, lambda: _empty(self._runner.backends[0], info))

    def bind(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None = None, *, copy: str = "auto"
    ) -> Binding:
        """Tie all inputs, and any outputs, to the caller's arrays.

        Arrays are imported where they can be and otherwise copied, which `copy="never"` refuses.
        """
        wait_for_compiler(self)
        self._runner.require_open()
        return Binding(self, self._runner, inputs, {} if outputs is None else outputs, copy)

    def stream(self, state: Mapping[str, str]) -> Stream:
        """Run again and again, with `state` naming for each state input the output that feeds it next time.

        State stays on the device, and starts as zeros. A symbolic size in it is that of the same name in the
        other inputs, or else 0.
        """
        wait_for_compiler(self)
        self._runner.require_open()
        return Stream(self, self._runner, state)

    def reset_state(self) -> None:
        """Start the next run from fresh state. It matters only with `keep_state=True`."""
        self._runner.reset_state()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, its settings and all that was compiled so far as one file, which `load` takes."""
        settings = self._settings
        content, compiled = self._parts()
        saved = Saved(compiled, settings.precision, settings.signature, settings.keep_state, settings.outputs)
        if self._opened and (archive := self._opened.model.archive):
            saved = saved._replace(traces=archive.entries())
        with replacing(Path(path)) as file:
            write_saved(file, content, saved)

    def close(self) -> None:
        """Wait for runs in progress, close all bindings, and free the devices and the model's files."""
        holding(self._opening, setattr, self, "_closed", True)
        if self._opened:
            _close(self._opened, self._stand_in, self._small_runs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        if KeyboardInterrupt in raised and (stand_in := self._stand_in):
            stand_in.is_interrupted = True
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return pack(*self._parts(), self._settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A scheduler unpickles tasks that it never runs, and a pool hangs if its worker fails to unpickle.
        content, compiled, settings = unpack(state)
        self._start(settings, (content, compiled))

    @property
    def _runner(self) -> Runner:
        return self._opened or holding(self._opening, self._open)

    def _parts(self) -> _Parts:
        if unopened := self._unopened:
            return unopened
        wait_for_compiler(self)
        runner = self._runner
        model = runner.model

        def collect() -> _Parts:
            assert model.content
            return model.content(), compiled_by(runner.backends, model.saved.compiled if model.saved else ())

        # This also stops a forked child, which shares the position in the model's file with its parent.
        return runner.use(None, collect)

    def _start(self, settings: Settings, unopened: _Parts | None) -> None:
        self._settings, self._unopened = settings, unopened
        self._opened: Runner | None = None
        self._stand_in = self._small_runs = None
        self._closed = False
        self._opening: threading.Lock = threading.Lock()

    def _open(self) -> Runner:
        if self._closed and not self._opened:
            raise ArmpyError("the network is closed")
        if not self._unopened:
            assert self._opened
            return self._opened
        content, compiled = self._unopened
        model = replace(wake_and_read(content, self._settings), saved=Saved(compiled))
        return self._adopt(open_runner(model, self._settings))

    def _adopt(self, runner: Runner, may_stand_in: bool = True) -> Runner:
        settings = self._settings.completed_by(runner.model.saved)
        self._stand_in = stand_in = StandIn.of(runner, settings) if may_stand_in else None
        try:
            self._small_runs = small_runs = (
                SmallRuns.of(runner, settings, stand_in.name) if stand_in else None
            )
            if small_runs and runner.is_static:
                runner.take_outputs_of(small_runs.host)
            else:
                stand_in.prepare(self) if stand_in else runner.prepare()
        except BaseException:
            _close(runner, stand_in, self._small_runs)
            raise
        weakref.finalize(self, _close, runner, stand_in, small_runs).atexit = False
        # The caller may go on to change the lists and dicts that it gave to `load`.
        self._settings = replace(
            settings,
            backends=settings.backends and [backend.name for backend in runner.backends],
            options={
                name: {key: copy(x) if isinstance(x, list | set | dict) else x for key, x in options.items()}
                for name, options in settings.options.items()
            },
            outputs=settings.outputs and list(runner.model.outputs),
        )
        self._opened, self._unopened = runner, None
        return runner


def unranked_names(network: Network) -> frozenset[str]:
    """The inputs and outputs whose rank the file does not give."""
    return network._runner.model.unranked


def label_of_network(network: Network) -> str:
    return network._runner.model.label


def compile_for(network: Network, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """Do ahead all that a run can do without the inputs' data. The result is the inputs as arrays."""
    wait_for_compiler(network)
    feeds = network._runner.signature.feeds(inputs)
    network._runner.compile(feeds)
    return feeds


def wait_for_compiler(network: Network) -> None:
    """From now on no stand-in serves its runs."""
    if network._runner and (stand_in := network._stand_in):
        stand_in.wait()


def _close(runner: Runner, stand_in: StandIn | None, small_runs: SmallRuns | None) -> None:
    if small_runs:
        small_runs.host.close()
    if stand_in:
        stand_in.is_closing = True
        stand_in.wait()
    runner.close()


def _empty(backend: Backend, info: TensorInfo) -> Array:
    allocator = backend.allocator()
    with backend.blame(f"to allocate {info}"):
        try:
            return allocator.empty(info)
        finally:
            allocator.close()
