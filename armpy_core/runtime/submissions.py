"""The runs that a binding was asked to do in the background."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any


class Submissions:
    """Runs jobs in order, each under `lock`.

    A future's callback may use any binding or close the network without a deadlock: it is called outside
    the lock, and whoever has to wait for jobs does them, rather than wait for the worker to be free.
    """

    def __init__(self, lock: threading.Lock) -> None:
        self._lock = lock
        self._waiting: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._unfinished: set[Future[Any]] = set()
        self._worker = ThreadPoolExecutor(1, "armpy")

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._waiting.append((job, future))
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        try:
            self._worker.submit(self._do_next)
        except RuntimeError:  # The worker was stopped a moment ago, or Python is exiting.
            self.catch_up()
        return future

    def catch_up(self) -> None:
        """Return when every job that was submitted before is done. The caller must not hold the lock."""
        for future in self._unfinished.copy():
            while not (future.running() or future.done()):
                self._do_next()
            if not future.cancelled():
                wait([future])

    def close(self) -> None:
        self._worker.shutdown(wait=False)

    def _do_next(self) -> None:
        finish = None
        try:
            with self._lock:
                while self._waiting and not finish:
                    job, future = self._waiting.popleft()
                    if future.set_running_or_notify_cancel():
                        try:
                            finish = partial(future.set_result, job())
                        except BaseException as error:
                            finish = partial(future.set_exception, error)
                            if not isinstance(error, Exception):
                                raise
        finally:
            if finish:
                finish()
