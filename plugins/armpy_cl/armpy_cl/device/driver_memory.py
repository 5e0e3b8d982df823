"""Host memory from the driver, for devices that share that but not the process's own."""

from __future__ import annotations

import threading
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
import pyopencl as cl

from armpy_cl.device.hardware import Hardware
from armpy_cl.device.loans import Loan
from armpy_core import BackendError
from armpy_core.backend import Array

_BYTE = np.dtype(np.uint8)
_READ = cl.map_flags.READ
_READ_WRITE = cl.map_flags.READ | cl.map_flags.WRITE

_by_address: weakref.WeakValueDictionary[int, DriverMemory] = weakref.WeakValueDictionary()
_kinds: weakref.WeakKeyDictionary[Hardware, type[DriverMemory] | None] = weakref.WeakKeyDictionary()


class DriverMemory:
    """The base of an array, which keeps it alive."""

    buffer: cl.Buffer
    address: int

    def __init__(self, hardware: Hardware, nbytes: int) -> None:
        self.context, self.nbytes = hardware.context, nbytes

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": (self.address, False)}

    def loan(self, writable: bool) -> Loan:
        return Loan()


class _FineGrained(DriverMemory):
    """Shared virtual memory that needs no mapping. A buffer made over it has it as its storage."""

    def __init__(self, hardware: Hardware, nbytes: int) -> None:
        super().__init__(hardware, nbytes)
        memory = cl.fsvm_empty(hardware.context, nbytes, _BYTE)
        self.buffer, self.address = hardware.wrap(memory), memory.ctypes.data
        weakref.finalize(self, _release_before_freeing, self.buffer, memory).atexit = False


class _Mapped(DriverMemory):
    """An ALLOC_HOST_PTR buffer, which is mapped for writing whenever no queue has it.

    While kernels only read it, it is mapped for reading: another backend may read the same input.
    """

    def __init__(self, hardware: Hardware, nbytes: int) -> None:
        super().__init__(hardware, nbytes)
        self.buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        self._queue, self._lock = cl.CommandQueue(self.context, hardware.device), threading.Lock()
        self._mapping: Any = None
        self._borrowers = self.address = 0
        self._remap(_READ_WRITE)

    def loan(self, writable: bool) -> Loan:
        return Loan(lambda _: self._take(writable), lambda _: self._give_back())

    def _take(self, writable: bool) -> None:
        with self._lock:
            self._borrowers += 1
            if writable or self._borrowers == 1:
                self._remap(None if writable else _READ)

    def _give_back(self) -> None:
        with self._lock:
            self._borrowers -= 1
            if not self._borrowers:
                self._remap(_READ_WRITE)

    def _remap(self, flags: Any) -> None:
        old, self._mapping = self._mapping, None
        if old is not None:
            old.base.release(self._queue).wait()
        if flags:
            self._mapping = cl.enqueue_map_buffer(self._queue, self.buffer, flags, 0, (self.nbytes,), _BYTE)[
                0
            ]
            self.address = self.address or self._mapping.ctypes.data
            if self.address != self._mapping.ctypes.data:
                raise BackendError(
                    "the driver has moved the memory of an array from net.empty(): do not use it"
                )


def allocate(hardware: Hardware, nbytes: int) -> Array | None:
    """Bytes that `owner_of` will know, or None if the driver has none that work."""
    if hardware not in _kinds:
        _kinds[hardware] = next((kind for kind in (_FineGrained, _Mapped) if _works(kind, hardware)), None)
    if not (kind := _kinds[hardware]):
        return None
    memory = kind(hardware, nbytes)
    _by_address[memory.address] = memory
    return np.asarray(memory)


def owner_of(hardware: Hardware, array: Array) -> DriverMemory | None:
    """Only of the whole: the host could not use the rest while a part is unmapped."""
    memory = _by_address.get(array.ctypes.data)
    return memory if memory and (memory.context, memory.nbytes) == (hardware.context, array.nbytes) else None


def _works(kind: type[DriverMemory], hardware: Hardware) -> bool:
    """OpenCL does not promise that a buffer is mapped at the same address each time."""
    with suppress(cl.Error, BackendError):
        fine = cl.device_svm_capabilities.FINE_GRAIN_BUFFER
        if kind is _FineGrained and not hardware.device.svm_capabilities & fine:
            return False
        memory, queue = kind(hardware, 1024), cl.CommandQueue(hardware.context, hardware.device)
        values, loan = np.asarray(memory).view(np.int32), memory.loan(writable=True)
        launcher = hardware.launcher("probe", "increment", 1).aim([memory.buffer], b"", values.shape, 1)
        for start in (10, 20):
            values[:] = start
            loan.take(queue)
            launcher.enqueue_with_event(queue).wait()
            loan.give_back(queue)
            if (values != start + 1).any():
                return False
        return True
    return False


def _release_before_freeing(buffer: cl.Buffer, memory: Array) -> None:
    buffer.release()
