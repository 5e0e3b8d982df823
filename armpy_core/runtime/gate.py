"""Keeps a network from being used after close or after fork, and from being closed while in use."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref

from armpy_core.errors import ArmpyError, BackendError

_open_gates: weakref.WeakSet[Gate] = weakref.WeakSet()


class Gate:
    """Any number of threads may be inside, as in `with gate:`."""

    def __init__(self, guarded: object) -> None:
        self.closed = False
        self.forked = False
        self._guarded = weakref.ref(guarded)
        self._inside: list[int] = []
        self._left = threading.Event()
        _open_gates.add(self)

    def __enter__(self) -> None:
        self._inside.append(threading.get_ident())
        if self.closed:
            self.__exit__()
            raise self.refusal()

    def __exit__(self, *_: object) -> None:
        self._inside.remove(threading.get_ident())
        if self.closed and not self.forked:
            self._left.set()

    def refusal(self) -> ArmpyError:
        if self.forked:
            return BackendError(
                "a network cannot be used after fork, because drivers do not survive it: "
                "start workers with multiprocessing.get_context('spawn'), and load the model there"
            )
        return ArmpyError("the network is closed")

    def close(self) -> None:
        """Let no one in, and wait until all others have left."""
        self.closed = True
        me = threading.get_ident()
        while any(thread != me for thread in self._inside.copy()):
            self._left.wait(0.01)
            self._left.clear()


def _after_fork() -> None:
    for gate in _open_gates:
        gate.closed = gate.forked = True
        # Freeing a driver's object in the child can wait for ever on a thread that stayed in the parent.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(gate._guarded()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
