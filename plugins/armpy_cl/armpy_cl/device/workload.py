"""Launches with their arguments set, so that a run only enqueues."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from armpy_cl.codegen.kernel import Argument, Launch, Zeros
from armpy_cl.device.hardware import Program
from armpy_cl.device.network import ClDevice
from armpy_cl.device.queue import Queue
from armpy_cl.kernels import launches_of
from armpy_cl.target import Target
from armpy_core.backend import Node, Tensor, Workload


class Compiled(NamedTuple):
    """An int among the `arguments` is the place of a handle among the inputs and outputs."""

    program: Program
    arguments: list[int | cl.Buffer | np.generic]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    idle: list[cl.Kernel]  # Those of released workloads: pyopencl takes half a millisecond to make one.

    def kernel(self, handles: Sequence[cl.Buffer]) -> cl.Kernel:
        """A kernel object that nothing else uses, with all its arguments set."""
        is_new = not self.idle
        kernel = cl.Kernel(self.program.program, self.program.kernel_name) if is_new else self.idle.pop()
        for i, argument in enumerate(self.arguments):
            if isinstance(argument, int):
                kernel.set_arg(i, handles[argument])
            elif is_new:
                kernel.set_arg(i, argument)
        return kernel


class KernelWorkload(Workload):
    def __init__(self, queue: Queue, compiled: Sequence[Compiled], handles: Sequence[cl.Buffer]) -> None:
        self._queue, self._compiled = queue, compiled
        self._handles = handles  # A kernel does not keep its buffers alive.
        self._launches = [(each.kernel(handles), each.global_size, each.local_size) for each in compiled]

    def reconfigured(self, handles: Sequence[cl.Buffer]) -> KernelWorkload:
        """Kernel objects of its own leave this workload's arguments as they are."""
        return KernelWorkload(self._queue, self._compiled, handles)

    @property
    def launch_count(self) -> int:
        return len(self._launches)

    def run(self) -> None:
        queue = self._queue
        for kernel, global_size, local_size in self._launches:
            event = cl.enqueue_nd_range_kernel(queue.queue, kernel, global_size, local_size)
            if queue.events is not None:
                queue.events.append(event)

    def release(self) -> None:
        launches, self._launches = self._launches, []
        for compiled, (kernel, _, _) in zip(self._compiled, launches, strict=True):
            compiled.idle.append(kernel)


def compile_node(device: ClDevice, queue: Queue, node: Node, target: Target) -> list[Compiled]:
    launches = launches_of(node, target)
    programs = [device.hardware.program(launch.source) for launch in launches]
    for launch, program in zip(launches, programs, strict=True):
        # A kernel that needs many registers may allow smaller groups than the device does.
        if program.largest_group < launch.group_size:
            return compile_node(device, queue, node, replace(target, largest_group=launch.group_size // 2))

    places = {tensor: i for i, tensor in enumerate((*node.inputs, *node.outputs)) if not tensor.is_constant}
    tensors = dict.fromkeys(x for launch in launches for x in launch.arguments if isinstance(x, Tensor))
    between = [x for x in tensors if not x.is_constant and x not in places]
    scratch = dict(zip(between, queue.scratch([x.info.nbytes for x in between]), strict=True))

    def resolved(argument: Argument) -> int | cl.Buffer | np.generic:
        if isinstance(argument, np.generic):
            return argument
        if isinstance(argument, Zeros):
            return device.zeros(argument.nbytes)
        if isinstance(argument, Tensor) and not argument.is_constant:
            return places[argument] if argument in places else scratch[argument]
        return device.constant(argument)

    return [
        Compiled(program, list(map(resolved, launch.arguments)), *_ranges(launch), [])
        for launch, program in zip(launches, programs, strict=True)
    ]


def _ranges(launch: Launch) -> tuple[tuple[int, ...], tuple[int, ...]]:
    first, *others = launch.groups
    return (first * launch.group_size, *others), (launch.group_size, *[1] * len(others))
