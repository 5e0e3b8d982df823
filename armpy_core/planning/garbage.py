"""Keeps Python's cycle collector out of the way while a graph is built."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """Planning makes many lasting objects and no cycles. Scanning them took half of a large model's load."""
    # Only the thread that switched it off switches it on, so it ends as the user had it.
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.clear()


if hasattr(os, "register_at_fork"):
    # The thread that would switch it on again may have stayed in the parent.
    os.register_at_fork(after_in_child=lambda: gc.enable() if _pauses else None)
