"""Starts the drivers and makes contexts, which can take longer than all the rest of a load.

So a thread does it ahead. This file imports little, so that the thread starts soon.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_void_p

import pyopencl as cl

from armpy_cl.device import drivers, pocl
from armpy_cl.device.library import check, library
from armpy_core import BackendError, InputError

_SPARE_VARIABLE = "ARMPY_CL_SPARE"

_made_ahead: dict[cl.Device, cl.Context] = {}
lock = threading.RLock()  # Held while a device is opened.
_started = _forked = False


def start_ahead(wanted: object) -> None:
    """Make a context for the first device that `wanted` matches, unless this process has opened any."""
    if _started:
        return
    # Adding a variable may move the environment from under another thread. So ours is set now, and room is
    # left for the one that PoCL adds as it starts.
    pocl.cache_folder()
    os.putenv(_SPARE_VARIABLE, "1")
    os.unsetenv(_SPARE_VARIABLE)
    # It is no daemon, since a process that ends within a driver may crash.
    thread = threading.Thread(target=_make_ahead, args=[wanted], name="armpy-cl opener")
    with suppress(RuntimeError):  # No thread starts while Python shuts down.
        thread.start()


@contextmanager
def opening(wanted: object, context: cl.Context | None) -> Iterator[list[cl.Device]]:
    """The devices to try in turn. One thread at a time opens any."""
    global _started
    if _forked:
        raise BackendError(
            "OpenCL does not survive fork, and this process's parent has used it: "
            "start workers with multiprocessing.get_context('spawn')"
        )
    with lock:
        had_started, _started = _started, True
        try:
            candidates = [context.devices[0]] if context else drivers.matching(wanted)
        except (drivers.NoDriver, InputError):
            _started = had_started
            raise
        yield candidates
        _made_ahead.clear()  # It was for another device, and holds memory there.


def new_context(device: cl.Device) -> cl.Context:
    """Call within `opening`."""
    if device in _made_ahead:
        return _made_ahead.pop(device)
    status = c_int()
    address = library.clCreateContext(None, 1, byref(c_void_p(device.int_ptr)), None, None, byref(status))
    check(status.value)
    context: cl.Context = cl.Context.from_int_ptr(address, retain=False)
    return context


def keep_in_forks(contexts: object) -> None:
    """Releasing one in a child would wait for driver threads that stayed in the parent."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(contexts)))


def _make_ahead(wanted: object) -> None:
    # Whoever opens the device meets the same error, and reports it.
    with lock, suppress(Exception):
        if not _started:
            with opening(wanted, None) as (device, *_):
                context = new_context(device)
            _made_ahead[device] = context


def _after_fork() -> None:
    global _forked, lock
    _forked, lock = _started, threading.RLock()


keep_in_forks(_made_ahead)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
