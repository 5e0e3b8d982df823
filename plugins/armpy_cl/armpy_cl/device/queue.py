"""The allocator of one binding, around a queue that runs in order. A handle is a cl.Buffer."""

from __future__ import annotations

from contextlib import suppress
from ctypes import c_void_p
from functools import cached_property
from typing import TYPE_CHECKING, cast

import pyopencl as cl

from armpy_cl.device.launching import check
from armpy_cl.device.network import ClDevice
from armpy_core import BackendError, TensorInfo
from armpy_core.backend import Allocator, Array, Workload

if TYPE_CHECKING:
    from armpy_cl.device.workload import KernelWorkload


_ROOMY_BYTES = 1 << 20
_LAUNCHES_PER_FLUSH = 16


class Queue(Allocator):
    def __init__(self, device: ClDevice) -> None:
        self.hardware, self._cores = device.hardware, device.cores
        self.queue = cl.CommandQueue(self.hardware.context, device.cores)
        # Launches are aimed at this, so they follow when a failed queue is replaced.
        self.pointer = c_void_p(self.queue.int_ptr)
        self._transfers: list[cl.Event] = []
        self._launches = 0
        self._scratch: dict[int, cl.Buffer] = {}

    def allocate(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self.hardware.context, cl.mem_flags.READ_WRITE, nbytes)

    def view(self, memory: cl.Buffer, info: TensorInfo) -> cl.Buffer:
        return memory

    def write(self, handle: cl.Buffer, array: Array) -> None:
        # pyopencl waits for a transfer whose event is dropped.
        self._transfers.append(cl.enqueue_copy(self.queue, handle, array, is_blocking=False))

    def read(self, handle: cl.Buffer, array: Array) -> None:
        self._transfers.append(cl.enqueue_copy(self.queue, array, handle, is_blocking=False))

    def copy(self, handle: cl.Buffer, block: cl.Buffer, offset: int, nbytes: int) -> None:
        self._transfers.append(
            cl.enqueue_copy(self.queue, block, handle, byte_count=nbytes, dst_offset=offset)
        )

    def finish(self) -> None:
        """A driver may end commands with an error, and yet say that the queue has finished well.

        Kernels have no events, which would slow each launch. A marker has one, and fails with any of them.
        """
        events, self._transfers = self._transfers, []
        try:
            try:
                events.append(cl.enqueue_marker(self.queue))
            finally:
                self.queue.finish()
            for event in events:
                check(min(event.command_execution_status, 0))
        except (cl.Error, BackendError) as error:
            raise BackendError(f"the device did not finish its work: {error}. {self._recover()}") from error

    def release(self, block: cl.Buffer) -> None:
        block.release()

    def close(self) -> None:
        # No result depends on this, and a network must close though its device is lost.
        with suppress(cl.Error):
            self.queue.finish()
        self._transfers.clear()
        self._scratch.clear()

    def scratch(self, number: int, nbytes: int, roomy: bool = False) -> cl.Buffer:
        """A buffer for what a workload hands from launch to launch. All workloads of the queue share them."""
        if number not in self._scratch or self._scratch[number].size < nbytes:
            room = min(max(2 * nbytes, _ROOMY_BYTES), self.hardware.device.max_mem_alloc_size)
            size = room if roomy else nbytes
            self._scratch[number] = cl.Buffer(self.hardware.context, cl.mem_flags.READ_WRITE, size)
        return self._scratch[number]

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

    def _recover(self) -> str:
        """Some drivers now fail all later commands of the queue, and some those of the context."""
        if not self.hardware.still_works():
            return (
                "The device is lost, and this network cannot run again: load it anew, or restart the process"
            )
        fresh = cl.CommandQueue(self.hardware.context, self._cores)
        self.pointer.value, self.queue = fresh.int_ptr, fresh
        return "The device still answers, so the network can run again"

    @cached_property
    def _profiling(self) -> cl.CommandQueue:
        properties = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.hardware.context, self._cores, properties)
