"""Ties an array to a backend: imported if it can be, and otherwise copied on every run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from armpy_core.backend.contract import Allocator, Handle, Import
from armpy_core.graph import Array


class Link(NamedTuple):
    """`transfer` is called before the backend reads the handle, or after it has queued the writing of it."""

    handle: Handle
    mode: str
    reason: str
    transfer: Callable[[], object] | None
    imported: Import | None = None


def import_obstacle(array: Array) -> str | None:
    """What would stop any backend from importing `array`."""
    if not array.flags.c_contiguous:
        return "the array is not C-contiguous"
    if not array.flags.aligned:
        return f"the array is not aligned to its {array.itemsize}-byte elements"
    if not array.dtype.isnative:
        return "the array has the other byte order"
    return None


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def imported_link(imported: Import, backend_name: str, is_output: bool) -> Link:
    how = (
        "works in the array's memory" if imported.mode == "shared" else "transfers from and to pinned memory"
    )
    transfer = imported.after_run if is_output else imported.before_run
    return Link(imported.handle, imported.mode, f"{backend_name} {how}", transfer, imported)


def copying_link(allocator: Allocator, handle: Handle, array: Array, is_output: bool, reason: str) -> Link:
    if not import_obstacle(array):
        return Link(
            handle, "copied", reason, partial(allocator.read if is_output else allocator.write, handle, array)
        )
    staging = np.empty(array.shape, array.dtype.newbyteorder("="))

    def push() -> None:
        staging[...] = array
        allocator.write(handle, staging)

    def pull() -> None:
        allocator.read(handle, staging)
        allocator.finish()
        array[...] = staging

    return Link(handle, "copied", reason, pull if is_output else push)
