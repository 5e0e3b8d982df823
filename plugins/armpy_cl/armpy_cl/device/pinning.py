"""Gives each of PoCL's threads a processor of its own, on Linux.

They wake while the caller still runs, so two of them land on one processor, and a short run ends before the
scheduler parts them. PoCL's own POCL_AFFINITY ignores the process's affinity, and cannot be undone.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path

_MARK = b"armpy-opencl"

_pinned: dict[int, set[int]] = {}  # For each thread, the processors that it had.
_is_due = sys.platform == "linux" and "POCL_AFFINITY" not in os.environ


@contextmanager
def marking_new_threads() -> Iterator[None]:
    """A thread gets the name of the one that starts it, which tells the drivers' from the program's own."""
    own = Path("/proc/thread-self/comm")
    with ExitStack() as undo:
        if _is_due:
            with suppress(OSError):
                name = own.read_bytes().removesuffix(b"\n")
                undo.callback(_rename, own, name)
                _rename(own, _MARK)
        yield


def pin(pools: int) -> None:
    """The marked threads are PoCL's if its `pools` have just one for each processor. Only once."""
    global _is_due
    if not _is_due:
        return
    _is_due, threads, processors = False, _marked_threads(), os.sched_getaffinity(0)
    if len(threads) == pools * len(processors):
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


def _rename(thread: Path, name: bytes) -> None:
    with suppress(OSError):
        thread.write_bytes(name)


def _marked_threads() -> list[int]:
    found = []
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # It may have ended.
            if name.read_bytes().strip() == _MARK:
                found.append(int(name.parent.name))
    return found


if _is_due:
    # A child's numbers would name its parent's threads.
    os.register_at_fork(after_in_child=_pinned.clear)
