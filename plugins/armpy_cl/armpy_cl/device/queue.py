"""The allocator of one binding, around a queue that runs in order. A handle is a cl.Buffer."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from ctypes import c_void_p
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast

import numpy as np
import pyopencl as cl

from armpy_cl.device import driver_memory
from armpy_cl.device.extensions import ARM_HOST
from armpy_cl.device.launching import Alike
from armpy_cl.device.library import check
from armpy_cl.device.loans import Loan
from armpy_cl.device.network import ClDevice
from armpy_core import BackendError, TensorInfo
from armpy_core.backend import Allocator, Array, Import, Workload

if TYPE_CHECKING:
    from armpy_cl.device.workload import KernelWorkload


_ROOMY_BYTES = 1 << 20
_LAUNCHES_PER_FLUSH = 16
_STAGING = -1  # The number of the scratch buffer for transfers.
_COPYING_GROUP = 32


class Queue(Allocator):
    def __init__(self, device: ClDevice) -> None:
        self.hardware, self._cores = device.hardware, device.cores
        self.queue = cl.CommandQueue(self.hardware.context, device.cores)
        # Launches are aimed at this, so they follow when a failed queue is replaced.
        self.pointer = c_void_p(self.queue.int_ptr)
        self._transfers: list[cl.Event] = []
        self.has_kernels = False  # Since the last `finish`. Workloads set it.
        self.alike = Alike()
        self._launches = 0
        self._in_host_memory: dict[cl.Buffer, Array] = {}
        # By the id of a handle: one buffer may be borrowed for reading and for writing.
        self._loans: dict[int, tuple[object, Loan]] = {}
        self._taken: dict[int, tuple[object, Loan]] = {}
        self._scratch: dict[int, cl.Buffer] = {}
        self._counters: list[cl.Buffer] = []

    def allocate(self, nbytes: int) -> cl.Buffer:
        context, flags = self.hardware.context, cl.mem_flags
        if not self.hardware.never_copies:
            return cl.Buffer(context, flags.READ_WRITE, nbytes)
        # The host then copies by itself, which takes less than a command does to reach the driver's threads.
        memory = super().empty(TensorInfo((nbytes,), np.uint8))
        block = cl.Buffer(context, flags.READ_WRITE | flags.USE_HOST_PTR, hostbuf=memory)
        self._in_host_memory[block] = memory
        return block

    def view(self, memory: cl.Buffer, info: TensorInfo) -> cl.Buffer:
        return memory

    def empty(self, info: TensorInfo) -> Array:
        hardware, memory = self.hardware, None
        may_need_it = hardware.device.host_unified_memory and not hardware.never_copies
        if may_need_it and 0 < info.nbytes <= hardware.largest_buffer and ARM_HOST not in hardware.extensions:
            sharing = hardware.sharing
            if not sharing or info.nbytes % sharing.size_multiple:
                memory = driver_memory.allocate(hardware, info.nbytes)
        return super().empty(info) if memory is None else memory.view(info.dtype).reshape(info.shape)

    def borrowed(self, buffer: cl.Buffer, loan: Loan) -> Import:
        """An import whose every use keeps to the loan."""
        handle = cl.Buffer.from_int_ptr(buffer.int_ptr)
        self._loans[id(handle)] = handle, loan
        return Import(handle, release=partial(self._loans.pop, id(handle), None))

    def takers(self, handles: Iterable[cl.Buffer]) -> list[Callable[[], int]]:
        """What a workload must call before its launches."""
        return [partial(self._take, id(handle)) for handle in handles if id(handle) in self._loans]

    def write(self, handle: cl.Buffer, array: Array) -> None:
        if self._loans and self._needs_kernel(handle):
            self.write(staging := self.scratch(_STAGING, array.nbytes), array)
            return self._copy_by_kernel(staging, handle, 0, array.nbytes)
        if not (self.has_kernels or self._transfers) and handle in self._in_host_memory:
            self._as(array, handle)[...] = array
        else:
            # pyopencl waits for a transfer whose event is dropped.
            self._transfers.append(cl.enqueue_copy(self.queue, handle, array, is_blocking=False))

    def read(self, handle: cl.Buffer, array: Array) -> None:
        if handle in self._in_host_memory:
            self.finish()
            array[...] = self._as(array, handle)
            return
        if self._loans and self._needs_kernel(handle):
            source, handle = handle, self.scratch(_STAGING, array.nbytes)
            self._copy_by_kernel(source, handle, 0, array.nbytes)
        self._transfers.append(cl.enqueue_copy(self.queue, array, handle, is_blocking=False))

    def copy(self, handle: cl.Buffer, block: cl.Buffer, offset: int, nbytes: int) -> None:
        if self._loans and self._needs_kernel(handle):
            return self._copy_by_kernel(handle, block, offset, nbytes)
        self._transfers.append(
            cl.enqueue_copy(self.queue, block, handle, byte_count=nbytes, dst_offset=offset)
        )

    def finish(self) -> None:
        """A driver may end commands with an error, and yet say that the queue has finished well.

        Kernels have no events, which would slow each launch. A marker has one, and fails with any of them.
        """
        if not (self.has_kernels or self._transfers or self._taken):
            return
        events, self._transfers = self._transfers, []
        try:
            try:
                events.append(cl.enqueue_marker(self.queue))
            finally:
                self._wait()
            self.has_kernels = False
            for event in events:
                check(min(event.command_execution_status, 0))
        except (cl.Error, BackendError) as error:
            raise BackendError(f"the device did not finish its work: {error}. {self._recover()}") from error

    def release(self, block: cl.Buffer) -> None:
        self._in_host_memory.pop(block, None)
        block.release()

    def close(self) -> None:
        # No result depends on this, and a network must close though its device is lost.
        with suppress(cl.Error, BackendError):
            self._wait()
        self._transfers.clear()
        self._scratch.clear()
        self._counters.clear()

    def scratch(self, number: int, nbytes: int, roomy: bool = False) -> cl.Buffer:
        """A buffer for what a workload hands from launch to launch. All workloads of the queue share them."""
        if number not in self._scratch or self._scratch[number].size < nbytes:
            room = min(max(2 * nbytes, _ROOMY_BYTES), self.hardware.device.max_mem_alloc_size)
            size = room if roomy else nbytes
            self._scratch[number] = cl.Buffer(self.hardware.context, cl.mem_flags.READ_WRITE, size)
        return self._scratch[number]

    def counters(self, nbytes: int) -> cl.Buffer:
        if not self._counters or self._counters[-1].size < nbytes:
            flags, zeros = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, bytes(2 * nbytes)
            self._counters.append(cl.Buffer(self.hardware.context, flags, hostbuf=zeros))
        return self._counters[-1]

    def is_due_for_flush(self, launches: int) -> bool:
        """Asked once for each new workload. They run in the order in which they are made."""
        before, self._launches = self._launches, self._launches + launches
        is_due = self._launches // _LAUNCHES_PER_FLUSH > before // _LAUNCHES_PER_FLUSH
        return is_due and self.hardware.waits_for_flush

    def measure(self, workload: Workload) -> float:
        self.finish()
        events = cast("KernelWorkload", workload).enqueue_with_events(self._profiling)
        self._profiling.finish()
        return float(sum(event.profile.end - event.profile.start for event in events)) * 1e-9

    def _as(self, array: Array, block: cl.Buffer) -> Array:
        return np.ndarray(array.shape, array.dtype, self._in_host_memory[block])

    def _wait(self) -> None:
        try:
            self.queue.finish()
        finally:
            # Each is given back though another fails.
            if self._taken:
                with ExitStack() as stack:
                    while self._taken:
                        stack.callback(self._taken.popitem()[1][1].give_back, self.queue)

    def _take(self, key: int) -> int:
        if key not in self._taken:
            _, loan = self._taken[key] = self._loans[key]
            loan.take(self.queue)
        return 0

    def _needs_kernel(self, handle: cl.Buffer) -> bool:
        """Also takes the handle, if it is borrowed."""
        if id(handle) not in self._loans:
            return False
        self._take(id(handle))
        return self._loans[id(handle)][1].kernels_only

    def _copy_by_kernel(self, source: cl.Buffer, target: cl.Buffer, offset: int, nbytes: int) -> None:
        launcher = self.hardware.launcher("copy", "copy_bytes", _COPYING_GROUP)
        groups = (-(-nbytes // _COPYING_GROUP),)
        launcher.aim([source, target], struct.pack("=2Q", offset, nbytes), groups, _COPYING_GROUP)
        self._transfers.append(launcher.enqueue_with_event(self.queue))

    def _recover(self) -> str:
        """Some drivers now fail all later commands of the queue, and some those of the context."""
        if not self.hardware.still_works():
            return (
                "The device is lost, and this network cannot run again: load it anew, or restart the process"
            )
        fresh = cl.CommandQueue(self.hardware.context, self._cores)
        self.pointer.value, self.queue = fresh.int_ptr, fresh
        for counters in self._counters:  # A kernel that was ended has not cleared them.
            cl.enqueue_copy(fresh, counters, bytes(counters.size))
        return "The device still answers, so the network can run again"

    @cached_property
    def _profiling(self) -> cl.CommandQueue:
        properties = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.hardware.context, self._cores, properties)
