"""The runs that a binding was asked to do in the background."""

from __future__ import annotations

import _thread
import atexit
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any

_all: weakref.WeakSet[Submissions] = weakref.WeakSet()


class Submissions:
    """Runs jobs in order. Ctrl-C reaches only the main thread, so that takes no lock here and does no job.

    A future's callback may use any binding or close the network without a deadlock: whoever has to wait for
    jobs has them done, rather than wait for the worker to be free.
    """

    def __init__(self) -> None:
        self._unfinished: dict[Future[Any], Callable[[], Any]] = {}
        self._turn = threading.Lock()
        self._bell: SimpleQueue[bool] = SimpleQueue()
        self._is_closed = False
        self._worker: threading.Thread | None = None

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        if not (self._worker and self._worker.is_alive()):
            _all.add(self)
            self._worker = threading.Thread(target=self._work, name="armpy", daemon=True)
            self._worker.start()
        self._unfinished[future] = job
        self._bell.put(True)
        if self._is_closed:  # Since a moment ago, and the worker may have left.
            self.catch_up()
        return future

    def catch_up(self) -> None:
        """Return when every job that was submitted before is done."""
        if not (futures := list(self._unfinished)):
            return
        if threading.current_thread() is not threading.main_thread():
            self._finish(futures)
            return
        done: SimpleQueue[None] = SimpleQueue()
        _thread.start_new_thread(self._finish, (futures, partial(done.put, None)))
        done.get()

    def close(self) -> None:
        self._is_closed = True
        self._bell.put(False)

    def _work(self) -> None:
        while self._bell.get():
            while self._do_next():
                pass
        self._finish(list(self._unfinished), self.close)

    def _finish(self, futures: list[Future[Any]], then: Callable[[], object] = lambda: None) -> None:
        try:
            for future in futures:
                while not (future.running() or future.done()):
                    self._do_next()
                if not future.cancelled():
                    wait([future])
        finally:
            then()

    def _do_next(self) -> bool:
        """False if no job is waiting."""
        with self._turn:
            waiting = (each for each in self._unfinished.copy().items() if not each[0].running())
            future, job = next(
                (each for each in waiting if each[0].cancelled() or not each[0].done()), (None, None)
            )
            if future is None or job is None:
                return False
            if not future.set_running_or_notify_cancel():
                del self._unfinished[future]
                return True
            try:
                finish = partial(future.set_result, job())
            except BaseException as error:
                finish = partial(future.set_exception, error)
        try:
            finish()
        finally:
            del self._unfinished[future]
        return True


@atexit.register
def _finish_all() -> None:
    """Python would stop a worker in the middle of a run."""
    for submissions in list(_all):
        submissions._finish(list(submissions._unfinished))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_all.clear)
