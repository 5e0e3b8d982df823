"""Kernel objects, straight from the OpenCL library that pyopencl has loaded.

pyopencl asks for an event with every launch, which is a fifth of its cost, and looks up each new kernel in a
database on disk, which is slow and may be damaged.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import partial
from typing import TypeAlias
from weakref import WeakValueDictionary

import pyopencl as cl

from armpy_cl.device.library import LIBRARY_PATH, check, library
from armpy_cl.sizes import is_fixed
from armpy_core.backend import Sizes, same_size, typical_size

_enqueue = library.clEnqueueNDRangeKernel
# It never waits, so it keeps Python's lock, which would cost a third of the call to give up.
_set_argument = ctypes.PyDLL(LIBRARY_PATH).clSetKernelArg
_POINTER_SIZE = c_size_t(ctypes.sizeof(c_void_p))


class _Values:
    """The numbers and the range of a launch at the latest sizes. A model's layers repeat, and share them."""

    def __init__(self, numbers: bytes, ints: tuple[int, ...], offset: int, extents: tuple[int, ...]) -> None:
        self.sizes: Sizes | None = None
        self.numbers, self.range = ctypes.create_string_buffer(numbers, len(numbers)), b""
        self._ints, self._extents = ints, extents
        self._pack_ints = partial(struct.Struct(f"={len(ints)}i").pack_into, self.numbers, offset)
        self._pack_range = struct.Struct(f"{len(extents)}N").pack

    def work_out(self, sizes: Sizes) -> None:
        self.sizes = None
        self._pack_ints(*sizes[self._ints])
        self.range, self.sizes = self._pack_range(*sizes[self._extents]), sizes


# Those of one queue, which one thread uses at a time.
Alike: TypeAlias = WeakValueDictionary[Hashable, _Values]


class Launcher:
    """One kernel with all that its launch needs. It keeps only the buffers that it `hold`s alive."""

    def __init__(self, program: cl.Program, name: str) -> None:
        status = c_int()
        self._release = library.clReleaseKernel
        self._kernel = c_void_p(
            library.clCreateKernel(c_void_p(program.int_ptr), name.encode(), byref(status))
        )
        check(status.value)
        self._launch: tuple[object, ...] = ()
        self._held: dict[int, cl.Buffer] = {}

    def __del__(self) -> None:
        if self._kernel:
            self._release(self._kernel)

    def largest_group(self, device: cl.Device) -> int:
        size, what = c_size_t(), int(cl.kernel_work_group_info.WORK_GROUP_SIZE)
        where = self._kernel, c_void_p(device.int_ptr)
        check(library.clGetKernelWorkGroupInfo(*where, what, _POINTER_SIZE, byref(size), None))
        return size.value

    def aim(
        self,
        buffers: Sequence[cl.Buffer | None],
        numbers: bytes,
        groups: Sequence[int],
        group_size: int,
        rounds: int = 1,
        slices: int = 1,
    ) -> Launcher:
        """`numbers`, if there are any, are the last argument. A buffer that is None comes through `hold`."""
        for i, buffer in enumerate(buffers):
            if buffer is not None:
                self._set_buffer(i, buffer)
        self._numbers = ctypes.create_string_buffer(numbers, len(numbers))
        self._numbers_place = len(buffers)
        if numbers:
            check(self._setter_of(self._numbers)())
        self._is_repeated = not same_size(rounds, 1)
        first, *others = (*groups, 1) if self._is_repeated else groups
        sizes = c_size_t * (1 + len(others))
        self._extents, self._rounds_wanted = (first * group_size, *others), rounds
        self._rounds, self._offset = typical_size(rounds), sizes()
        self._range = sizes(*map(typical_size, self._extents))
        self._slices_wanted, self._slices = slices, typical_size(slices)
        self._group = sizes(group_size, *[1] * len(others))
        ranges = self._range, self._group
        self._launch = (
            self._kernel,
            1 + len(others),
            self._offset if self._is_repeated else None,
            *ranges,
            0,
            None,
        )
        return self

    def resizer(self, ints: tuple[int, ...], offset: int, alike: Alike) -> Callable[[Sizes], None]:
        """A function that puts a run's values in place of symbolic sizes: in the range, and in the `ints`
        that the numbers have from a byte `offset` on.
        """
        key = (self._numbers.raw, ints, offset, self._extents)
        values = alike.get(key) or alike.setdefault(key, _Values(*key))
        set_numbers = self._setter_of(values.numbers)
        into = memoryview(self._range).cast("B")

        def resize(sizes: Sizes) -> None:
            if values.sizes is not sizes:
                values.work_out(sizes)
            into[:] = values.range
            if ints and (status := set_numbers()):
                check(status)

        def count_and_resize(sizes: Sizes) -> None:
            self._rounds = sizes[self._rounds_wanted]
            if self._rounds:
                self._slices = sizes[self._slices_wanted]
                resize(sizes)

        return resize if is_fixed(self._rounds_wanted) and is_fixed(self._slices_wanted) else count_and_resize

    def hold(self, place: int, buffer: cl.Buffer) -> None:
        """Make it an argument, and keep it alive for as long as it is."""
        if self._held.get(place) is not buffer:
            self._set_buffer(place, buffer)
            self._held[place] = buffer

    def enqueuer(self, queue: c_void_p, flushes: bool = False) -> Callable[[], int]:
        """It returns a status for `check`. For one launch it runs no Python code, which would slow it.

        It `flushes` after each round.
        """
        enqueue = partial(_enqueue, queue, *self._launch, None)
        if self._is_repeated:
            flush = flusher(queue) if flushes else int
            return lambda: self._rounds and max((enqueue() or flush() for _ in self._each_round()), key=abs)
        if not same_size(self._slices_wanted, 1):
            return lambda: enqueue() if self._slices <= 1 else self._enqueue_slices(queue)
        return enqueue

    def enqueue_with_event(self, queue: cl.CommandQueue) -> cl.Event:
        return _enqueue_with_event(queue, self._launch)

    def enqueue_with_events(self, queue: cl.CommandQueue) -> list[cl.Event]:
        """One for each round or slice. Several are flushed one by one, as a watchdog needs."""
        launches = self._each_slice() if self._slices > 1 else (self._launch for _ in self._each_round())
        events: list[cl.Event] = []
        for launch in launches:
            if events:
                queue.flush()
            events.append(_enqueue_with_event(queue, launch))
        return events

    def _set_buffer(self, place: int, buffer: cl.Buffer) -> None:
        check(_set_argument(self._kernel, place, _POINTER_SIZE, byref(c_void_p(buffer.int_ptr))))

    def _setter_of(self, numbers: ctypes.Array[ctypes.c_char]) -> Callable[[], int]:
        """Its arguments are converted once, and not at each new size."""
        assert self._kernel.value
        where = c_void_p.from_param(self._kernel.value), c_int.from_param(self._numbers_place)
        return partial(_set_argument, *where, c_size_t.from_param(len(numbers)), byref(numbers))

    def _enqueue_slices(self, queue: c_void_p) -> int:
        """A watchdog times all that one flush sends."""
        for launch in self._each_slice():
            if status := _enqueue(queue, *launch, None) or library.clFlush(queue):
                return int(status)
        return 0

    def _each_slice(self) -> Iterator[tuple[object, ...]]:
        """Cut the axis with the most groups. Each launch holds until the next is asked for."""
        whole, sizes = list(self._range), type(self._range)
        axis = max(range(len(whole)), key=lambda axis: whole[axis] // self._group[axis])
        step = -(-whole[axis] // (self._group[axis] * self._slices)) * self._group[axis]
        offset, part = sizes(), sizes(*whole)
        for start in range(0, whole[axis], step):
            offset[axis], part[axis] = start, min(step, whole[axis] - start)
            yield self._kernel, len(whole), offset, part, self._group, 0, None

    def _each_round(self) -> Iterator[None]:
        for number in range(self._rounds):
            self._offset[-1] = number
            yield


def _enqueue_with_event(queue: cl.CommandQueue, launch: tuple[object, ...]) -> cl.Event:
    event = c_void_p()
    check(_enqueue(c_void_p(queue.int_ptr), *launch, byref(event)))
    assert event.value
    return cl.Event.from_int_ptr(event.value, retain=False)


def flusher(queue: c_void_p) -> Callable[[], int]:
    """As `Launcher.enqueuer`, for sending what is queued to the device."""
    return partial(library.clFlush, queue)
