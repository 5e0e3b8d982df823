"""Launches with their arguments set, so that a run only enqueues."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyopencl as cl

from armpy_cl.codegen.kernel import Launch, Memory, Zeros
from armpy_cl.device.hardware import Program
from armpy_cl.device.network import ClDevice
from armpy_cl.device.queue import Queue
from armpy_cl.kernels import launches_of
from armpy_cl.target import Target
from armpy_core import BackendError
from armpy_core.backend import Node, Tensor, Workload

# pyopencl asks for an event with every launch, which costs a fifth of the launch. This is the same library.
_library = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__)
_enqueue = _library.clEnqueueNDRangeKernel


class Compiled(NamedTuple):
    """An int among the `buffers` is the place of a handle among the inputs and outputs."""

    program: Program
    buffers: list[int | cl.Buffer]
    numbers: bytes
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


class KernelWorkload(Workload):
    def __init__(self, queue: Queue, compiled: Sequence[Compiled], handles: Sequence[cl.Buffer]) -> None:
        self.compiled = compiled
        self._queue = queue
        self._handles = handles  # A kernel does not keep its buffers alive.
        self._kernels, self._calls = [], []
        for program, buffers, numbers, global_size, local_size in compiled:
            kernel = cl.Kernel(program.program, program.kernel_name)
            for i, buffer in enumerate(buffers):
                kernel.set_arg(i, handles[buffer] if isinstance(buffer, int) else buffer)
            kernel.set_arg(len(buffers), numbers)
            self._kernels.append(kernel)
            sizes = ctypes.c_size_t * len(global_size)
            where = ctypes.c_void_p(queue.queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
            self._calls.append(
                (*where, len(global_size), None, sizes(*global_size), sizes(*local_size), 0, None, None)
            )

    def reconfigured(self, handles: Sequence[cl.Buffer]) -> KernelWorkload:
        """Kernel objects of its own leave this workload's arguments as they are."""
        return KernelWorkload(self._queue, self.compiled, handles)

    def run(self) -> None:
        for arguments in self._calls:
            if status := _enqueue(*arguments):
                raise BackendError(f"a launch failed with {cl.status_code.to_string(status, 'error %d')}")

    def enqueue_with_events(self, queue: cl.CommandQueue) -> list[cl.Event]:
        return [
            cl.enqueue_nd_range_kernel(queue, kernel, each.global_size, each.local_size)
            for kernel, each in zip(self._kernels, self.compiled, strict=True)
        ]


def compile_node(device: ClDevice, queue: Queue, node: Node, target: Target) -> list[Compiled]:
    launches = launches_of(node, target)
    programs = [device.hardware.program(launch.source) for launch in launches]
    for launch, program in zip(launches, programs, strict=True):
        # A kernel that needs many registers may allow smaller groups than the device does.
        if program.largest_group < launch.group_size:
            return compile_node(device, queue, node, replace(target, largest_group=launch.group_size // 2))

    places = {tensor: i for i, tensor in enumerate((*node.inputs, *node.outputs)) if not tensor.is_constant}
    tensors = dict.fromkeys(x for launch in launches for x in launch.buffers if isinstance(x, Tensor))
    between = [x for x in tensors if not x.is_constant and x not in places]
    scratch = dict(zip(between, queue.scratch([x.info.nbytes for x in between]), strict=True))

    def resolved(memory: Memory) -> int | cl.Buffer:
        if isinstance(memory, Zeros):
            return device.zeros(memory.nbytes)
        if isinstance(memory, Tensor) and not memory.is_constant:
            return places[memory] if memory in places else scratch[memory]
        return device.constant(memory)

    return [
        Compiled(program, list(map(resolved, launch.buffers)), launch.numbers, *_ranges(launch))
        for launch, program in zip(launches, programs, strict=True)
    ]


def _ranges(launch: Launch) -> tuple[tuple[int, ...], tuple[int, ...]]:
    first, *others = launch.groups
    return (first * launch.group_size, *others), (launch.group_size, *[1] * len(others))
