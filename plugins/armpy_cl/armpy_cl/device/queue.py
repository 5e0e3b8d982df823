"""The allocator of one binding, around a queue that runs in order. A handle is a cl.Buffer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, cast

import pyopencl as cl

from armpy_cl.device.network import ClDevice
from armpy_core import TensorInfo
from armpy_core.backend import Allocator, Array, Workload

if TYPE_CHECKING:
    from armpy_cl.device.workload import KernelWorkload


class Queue(Allocator):
    def __init__(self, device: ClDevice) -> None:
        self.hardware, self._cores = device.hardware, device.cores
        self.queue = cl.CommandQueue(self.hardware.context, device.cores)
        self._transfers: list[cl.Event] = []
        self._scratch: list[cl.Buffer] = []

    def allocate(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self.hardware.context, cl.mem_flags.READ_WRITE, nbytes)

    def view(self, memory: cl.Buffer, info: TensorInfo) -> cl.Buffer:
        return memory

    def write(self, handle: cl.Buffer, array: Array) -> None:
        # pyopencl waits for a transfer whose event is dropped.
        self._transfers.append(cl.enqueue_copy(self.queue, handle, array, is_blocking=False))

    def read(self, handle: cl.Buffer, array: Array) -> None:
        self._transfers.append(cl.enqueue_copy(self.queue, array, handle, is_blocking=False))

    def finish(self) -> None:
        self.queue.finish()
        self._transfers.clear()

    def release(self, block: cl.Buffer) -> None:
        block.release()

    def close(self) -> None:
        self.finish()
        self._scratch.clear()

    def scratch(self, sizes: Sequence[int]) -> list[cl.Buffer]:
        """Buffers for what a workload hands from launch to launch. All workloads of the queue share them."""
        for i, nbytes in enumerate(sizes):
            if i == len(self._scratch) or self._scratch[i].size < nbytes:
                self._scratch[i : i + 1] = [self.allocate(nbytes)]
        return self._scratch[: len(sizes)]

    def measure(self, workload: Workload) -> float:
        self.finish()
        events = cast("KernelWorkload", workload).enqueue_with_events(self._profiling)
        self._profiling.finish()
        return float(sum(event.profile.end - event.profile.start for event in events)) * 1e-9

    @cached_property
    def _profiling(self) -> cl.CommandQueue:
        properties = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.hardware.context, self._cores, properties)
