"""Shares work among the host's cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

_T = TypeVar("_T")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def try_each(work: Callable[[_T], object], items: Iterable[_T], threads: int) -> None:
    """In order, on this thread and on others. The first error ends it all, and is not raised."""
    waiting = deque(items)

    def take_turns() -> None:
        try:
            with suppress(Exception):
                while True:
                    work(waiting.popleft())
        finally:
            waiting.clear()

    others = [threading.Thread(target=take_turns, name="armpy-cl packer") for _ in range(threads - 1)]
    try:
        with suppress(RuntimeError):  # No thread starts while Python shuts down.
            for thread in others:
                thread.start()
        take_turns()
    finally:
        waiting.clear()
        for thread in filter(threading.Thread.is_alive, others):
            thread.join()
