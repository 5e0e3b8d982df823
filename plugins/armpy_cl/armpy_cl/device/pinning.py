"""Gives each of PoCL's threads a processor of its own, on Linux.

They wake while the caller still runs, so two of them land on one processor, and a short run ends before the
scheduler parts them. PoCL's own POCL_AFFINITY ignores the process's affinity, and cannot be undone.
"""

import os
import sys
import threading
from contextlib import suppress
from itertools import cycle

_pinned: dict[int, set[int]] = {}  # For each thread, the processors that it had.
_is_allowed = sys.platform == "linux" and "POCL_AFFINITY" not in os.environ


def pin(threads: set[int], pools: int) -> None:
    """`threads` began with the drivers. They are PoCL's if its `pools` have just one for each processor."""
    if threads and len(threads) == pools * len(processors := os.sched_getaffinity(0)):
        for thread, processor in zip(sorted(threads), cycle(sorted(processors))):
            _pinned[thread] = processors
            with suppress(OSError):
                os.sched_setaffinity(thread, {processor})


def unpin() -> None:
    """For a process that uses only some threads. Several such would all crowd the first processors."""
    for thread, processors in _pinned.copy().items():
        with suppress(OSError):
            os.sched_setaffinity(thread, processors)
    _pinned.clear()


def native_threads() -> set[int]:
    if _is_allowed:
        with suppress(OSError):
            return set(map(int, os.listdir("/proc/self/task"))) - {t.native_id for t in threading.enumerate()}
    return set()


if _is_allowed:
    # A child's numbers would name its parent's threads.
    os.register_at_fork(after_in_child=_pinned.clear)
