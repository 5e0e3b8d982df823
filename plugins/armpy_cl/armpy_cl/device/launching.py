"""Kernel objects, straight from the OpenCL library that pyopencl has loaded.

pyopencl asks for an event with every launch, which is a fifth of its cost, and looks up each new kernel in a
database on disk, which is slow and may be damaged.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import partial

import pyopencl as cl

from armpy_core import BackendError

LIBRARY_PATH: str = "OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__
_library = ctypes.CDLL(LIBRARY_PATH)
_library.clCreateKernel.restype = c_void_p
_enqueue = _library.clEnqueueNDRangeKernel
_STATUS_NAMES = {code: name for name, code in vars(cl.status_code).items() if name.isupper()}
_POINTER_SIZE = c_size_t(ctypes.sizeof(c_void_p))


class Launcher:
    """One kernel with all that its launch needs. It keeps none of its buffers alive."""

    def __init__(self, program: cl.Program, name: str) -> None:
        status = c_int()
        self._release = _library.clReleaseKernel
        self._kernel = c_void_p(
            _library.clCreateKernel(c_void_p(program.int_ptr), name.encode(), byref(status))
        )
        check(status.value)
        self._launch: tuple[object, ...] = ()
        self._rounds, self._offset = 1, (c_size_t * 0)()

    def __del__(self) -> None:
        if self._kernel:
            self._release(self._kernel)

    def largest_group(self, device: cl.Device) -> int:
        size, what = c_size_t(), int(cl.kernel_work_group_info.WORK_GROUP_SIZE)
        where = self._kernel, c_void_p(device.int_ptr)
        check(_library.clGetKernelWorkGroupInfo(*where, what, _POINTER_SIZE, byref(size), None))
        return size.value

    def aim(
        self,
        buffers: Sequence[cl.Buffer],
        numbers: bytes,
        groups: Sequence[int],
        group_size: int,
        rounds: int = 1,
    ) -> Launcher:
        """`numbers`, if there are any, are the last argument."""
        for i, buffer in enumerate(buffers):
            check(_library.clSetKernelArg(self._kernel, i, _POINTER_SIZE, byref(c_void_p(buffer.int_ptr))))
        if numbers:
            check(_library.clSetKernelArg(self._kernel, len(buffers), c_size_t(len(numbers)), numbers))
        groups = groups if rounds == 1 else (*groups, 1)
        sizes, (first, *others) = c_size_t * len(groups), groups
        self._rounds, self._offset = rounds, sizes()
        ranges = sizes(first * group_size, *others), sizes(group_size, *[1] * len(others))
        self._launch = (self._kernel, len(groups), None if rounds == 1 else self._offset, *ranges, 0, None)
        return self

    def enqueuer(self, queue: c_void_p) -> Callable[[], int]:
        """It returns a status for `check`, and runs no Python code, which would slow each launch."""
        enqueue = partial(_enqueue, queue, *self._launch, None)
        return enqueue if self._rounds == 1 else lambda: max((enqueue() for _ in self._each_round()), key=abs)

    def enqueue_with_event(self, queue: cl.CommandQueue) -> cl.Event:
        event = c_void_p()
        check(_enqueue(c_void_p(queue.int_ptr), *self._launch, byref(event)))
        assert event.value
        return cl.Event.from_int_ptr(event.value, retain=False)

    def enqueue_with_events(self, queue: cl.CommandQueue) -> list[cl.Event]:
        """One for each round."""
        return [self.enqueue_with_event(queue) for _ in self._each_round()]

    def _each_round(self) -> Iterator[None]:
        for number in range(self._rounds):
            self._offset[-1] = number
            yield


def check(status: int) -> None:
    if status:
        raise BackendError(f"the driver answered {_STATUS_NAMES.get(status, status)}")
