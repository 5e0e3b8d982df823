"""Ties an array to a backend: imported if it can be, and otherwise copied on every run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from armpy_core.backend.contract import Allocator, Handle, Import
from armpy_core.graph import Array

_MEANINGS = {"shared": "works in the array's memory", "pinned": "transfers from and to pinned memory"}


class Link(NamedTuple):
    """`transfer` is called before the backend reads the handle, or after it has queued the writing of it.

    `claim` is called before the backend writes the handle.
    """

    handle: Handle
    mode: str
    reason: str
    transfer: Callable[[], object] | None
    imported: Import | None = None
    array: object = None  # Held, so that imported memory outlives the import.
    claim: Callable[[], object] | None = None

    def release(self) -> None:
        if self.imported and self.imported.release:
            self.imported.release()


def import_obstacle(array: Array) -> str | None:
    """What would stop any backend from importing `array`."""
    if not array.flags.c_contiguous:
        return "the array is not C-contiguous"
    if not array.flags.aligned:
        return f"the array is not aligned to its {array.itemsize}-byte elements"
    if not array.dtype.isnative:
        return "the array has the other byte order"
    return None


def worst_mode(links: Iterable[Link]) -> str:
    return min((link.mode for link in links), key=("copied", "pinned", "shared").index)


def imported_link(imported: Import, backend_name: str, array: object, is_output: bool) -> Link:
    reason = f"{backend_name} {_MEANINGS[imported.mode]}"
    transfer = imported.after_run if is_output else imported.before_run
    # The library that owns a foreign array may still have work queued on it, even if we only write it.
    claim = imported.before_run if is_output and not isinstance(array, np.ndarray) else None
    return Link(imported.handle, imported.mode, reason, transfer, imported, array, claim)


def copying_link(allocator: Allocator, handle: Handle, array: Array, is_output: bool, reason: str) -> Link:
    if not import_obstacle(array):
        transfer = allocator.read if is_output else allocator.write
        return Link(handle, "copied", reason, partial(transfer, handle, array))
    staging = np.empty(array.shape, array.dtype.newbyteorder("="))

    def push() -> None:
        staging[...] = array
        allocator.write(handle, staging)

    def pull() -> None:
        allocator.read(handle, staging)
        allocator.finish()
        array[...] = staging

    return Link(handle, "copied", reason, pull if is_output else push)
