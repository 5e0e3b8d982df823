"""Serves a network's first runs on the host, while a faster backend compiles in another thread."""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from armpy_core import _progress
from armpy_core.backend.contract import WouldCompile, is_impatient
from armpy_core.backend.locking import holding
from armpy_core.errors import ArmpyError, InputError
from armpy_core.graph import Array
from armpy_core.runtime.execution import Action, Execution
from armpy_core.runtime.observer import Observer, current_observer
from armpy_core.runtime.opening import open_beside
from armpy_core.runtime.runner import Runner
from armpy_core.runtime.settings import Settings

_T = TypeVar("_T")
_log = logging.getLogger("armpy")


class _Overtaken(BaseException):
    """The backend is ready, and will be quicker than the rest of the stand-in's run."""


class StandIn(Observer):
    """Its time is over once `runner` has done a whole run, or anything has gone wrong.

    Of errors it raises only the caller's. The runner meets the others again, as it would have without it.
    """

    def __init__(self, runner: Runner, settings: Settings, name: str) -> None:
        self.is_over = self.is_interrupted = self.is_closing = False
        self._runner, self.name = runner, name
        self._settings = settings
        self._host: Runner | None = None
        self._compiler: threading.Thread | None = None
        self._starting = threading.RLock()

    @classmethod
    def of(cls, runner: Runner, settings: Settings) -> StandIn | None:
        """None unless the choice of backends is armpy's, and one of them works on the host node by node.

        State that a network keeps lies with one backend, and a caller's `progress` expects its own thread.
        """
        best, *others = runner.backends
        hosts = [backend for backend in others if backend.on_host and not backend.is_engine]
        are_named = settings.backends or os.environ.get("ARMPY_BACKENDS")
        has_progress = runner.planner.progress is not _progress.count
        if are_named or best.on_host or not hosts or runner.hidden_state or has_progress:
            return None
        return cls(runner, settings, hosts[0].name)

    @property
    def serving(self) -> str | None:
        """The name of its backend, if that would serve a run now."""
        return self.name if not self.is_over and self._compiler and self._compiler.is_alive() else None

    @property
    def is_gone(self) -> bool:
        return self.is_over and not self._host

    def prepare(self, owner: object) -> None:
        """As `Runner.prepare`. The compiling thread keeps `owner` alive, whose end would wait for it."""
        with suppress(WouldCompile):
            return _within(is_impatient, lambda: True, self._runner.prepare)
        if self._start(self._runner.prepare, owner) and self._host:
            self._runner.take_outputs_of(self._host)
        else:
            self.wait()
            self._runner.prepare()

    def run(self, inputs: Mapping[str, Any], owner: object) -> dict[str, Array]:
        runner = self._runner
        runner.require_open()
        # A tool that observes a run wants to see the backends that users get in the end.
        while not (self.is_over or current_observer.get()):
            if not self.serving:
                with suppress(WouldCompile):
                    outputs = _within(is_impatient, lambda: True, lambda: runner.run(inputs))
                    self.wait()
                    return outputs
                feeds = {name: x.copy() for name, x in runner.signature.feeds(inputs).items()}
                self._start(lambda: self._whole_run(feeds), owner)  # noqa: B023
            if (host := self._host) and self._compiler:
                try:
                    return _within(current_observer, self, lambda: host.run(inputs))
                except _Overtaken:
                    continue
                except InputError:
                    raise
                except ArmpyError:
                    pass
            break
        self.wait()
        return runner.run(inputs)

    def perform(self, execution: Execution, action: Action) -> None:
        """It observes its own runs, to break them off. A runner that is closing would not take them up."""
        if not (self.is_closing or (self._compiler and self._compiler.is_alive())):
            raise _Overtaken
        action.call()

    def wait(self) -> None:
        """End its time, and return when nothing compiles any more."""
        if self._runner.is_forked:
            return
        holding(self._starting, setattr, self, "is_over", True)
        compiler = self._compiler
        if compiler and compiler.is_alive() and compiler is not threading.current_thread():
            try:
                with _progress.watching(self._runner.model.label):
                    compiler.join()
            except KeyboardInterrupt:
                self.is_interrupted = True
                raise
        if host := self._host:
            host.close()
            self._host = None

    def _whole_run(self, feeds: Mapping[str, Array]) -> None:
        """Only a run finds the stages that depend on data."""
        self._runner.run(feeds)
        self.is_over = True

    def _start(self, work: Callable[[], object], owner: object) -> bool:
        return holding(self._starting, self._start_once, work, owner)

    def _start_once(self, work: Callable[[], object], owner: object) -> bool:
        if self.is_over or self.serving:
            return not self.is_over
        try:
            if not self._host:
                self._host = open_beside(self._runner, self._settings, self.name)
                self._host.prepare()
            # It is no daemon, so that a short program still leaves the kernels for the next one.
            compiler = threading.Thread(target=self._compile, args=(work, owner), name="armpy compiler")
            self._compiler = compiler
            compiler.start()
        except (ArmpyError, RuntimeError) as error:
            _log.info("%s cannot stand in, so runs wait for the compiler: %s", self.name, error)
            self.is_over = True
            return False
        _log.info("%s serves runs while %s compiles", self.name, self._runner.backends[0].name)
        return True

    def _compile(self, work: Callable[[], object], _owner: object) -> None:
        # The program goes on meanwhile, and may print.
        _progress.present.may_draw = False
        try:
            _within(is_impatient, self._is_given_up, work)
        except (Exception, WouldCompile) as error:
            _log.info("compiling has stopped, and the next run will try again: %r", error)
            self.is_over = True

    def _is_given_up(self) -> bool:
        """Ctrl-C reaches only the main thread, which may have ended with it far from armpy."""
        has_ended = not threading.main_thread().is_alive()
        return self.is_interrupted or (has_ended and getattr(sys, "last_type", None) is KeyboardInterrupt)


def _within(variable: ContextVar[Any], value: object, work: Callable[[], _T]) -> _T:
    context = copy_context()
    context.run(variable.set, value)
    return context.run(work)
