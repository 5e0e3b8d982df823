"""Keeps Python's cycle collector out of the way while a graph is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Planning makes many lasting objects and no cycles. Scanning them took half of a large model's load."""
    # Only the thread that switched it off switches it on, so it ends as the user had it.
    if not gc.isenabled():
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
