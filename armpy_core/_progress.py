"""Shows that a load or a run is still at work: as a line that a terminal redraws, or else once in the log."""

from __future__ import annotations

import logging
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import TypeAlias

from armpy_core._text import printable

Progress: TypeAlias = Callable[[int, int], object]

PATIENCE_SECONDS = 2.0
_REDRAW_SECONDS = 0.25

_log = logging.getLogger("armpy.progress")
# The latest spells that have shown themselves.
_shown: list[Watch] = []


class Watch:
    """Times one spell of work from a thread of its own, since the work may sit in a driver for seconds."""

    def __init__(self, label: str) -> None:
        self.counts, self._may_draw = "", present.may_draw
        self._label, self._started, self._finished = printable(label), monotonic(), math.inf
        self._is_told = os.environ.get("ARMPY_PROGRESS") == "0" or not _log.isEnabledFor(logging.WARNING)
        # Held until the work is finished. Unlike an Event, it has no state that Ctrl-C could leave half-set.
        self._at_work = threading.Lock()
        self._at_work.acquire()
        self._thread = threading.Thread(target=self._show, name="armpy progress", daemon=True)

    def start(self) -> None:
        if not self._is_told:
            # No thread starts while Python shuts down.
            with suppress(RuntimeError):
                self._thread.start()

    def finish(self) -> None:
        """The terminal's line is clear when this returns."""
        with suppress(RuntimeError):
            self._at_work.release()
        if self._thread.is_alive():
            self._thread.join()
        # Native code that holds Python's lock may have kept the thread from its turn.
        if not self._is_told and monotonic() - self._started > PATIENCE_SECONDS:
            self._log_once()
        self._finished = monotonic()

    def _show(self) -> None:
        if self._at_work.acquire(timeout=PATIENCE_SECONDS):
            return
        # A program without a console has no stream, and any program may have closed it.
        with suppress(AttributeError, OSError, ValueError):
            if self._may_draw and sys.stderr.isatty():
                self._tell()
                self._draw_until_finished()
        if not self._is_told:
            self._log_once()

    def _draw_until_finished(self) -> None:
        from shutil import get_terminal_size

        stream, width, drawn = sys.stderr, get_terminal_size().columns - 1, 0
        while not (drawn and self._at_work.acquire(timeout=_REDRAW_SECONDS)):
            # A line that wraps cannot be drawn over.
            line = f"armpy: {monotonic() - self._started:.0f} s{self.counts}, preparing {self._label}"[:width]
            drawn = max(drawn, len(line))
            stream.write(f"\r{line.ljust(drawn)}")
            stream.flush()
        stream.write(f"\r{' ' * drawn}\r")
        stream.flush()

    def _log_once(self) -> None:
        if self._tell():
            _log.warning("armpy is preparing %s, which takes more than %g s", self._label, PATIENCE_SECONDS)

    def _tell(self) -> bool:
        """False if it is no news: a load, its compiler and a thread that waits for that share one spell."""
        overlapping = [watch for watch in _shown if watch._finished > self._started]
        self._is_told, _shown[:] = True, [*overlapping, self]
        return all(watch._label != self._label for watch in overlapping)


class _Present(threading.local):
    watch: Watch | None = None
    holders = 0
    may_draw = True


present = _Present()


def begin(label: str) -> None:
    """Watch this thread's work until `end`, unless it is watched already."""
    if present.watch is None:
        present.watch = Watch(label)
        present.watch.start()


def end() -> None:
    if (watch := present.watch) and not present.holders:
        watch.finish()
        present.watch = None


@contextmanager
def watching(label: str) -> Iterator[None]:
    """All the work inside is one spell."""
    holders = present.holders
    try:
        present.holders = holders + 1
        begin(label)
        yield
    finally:
        present.holders = holders
        end()


def count(done: int, total: int) -> None:
    if watch := present.watch:
        watch.counts = f", workload {done} of {total}"
