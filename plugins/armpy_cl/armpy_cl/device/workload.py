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


class KernelWorkload(Workload):
    def __init__(self, queue: Queue, compiled: Sequence[Compiled], handles: Sequence[cl.Buffer]) -> None:
        self._queue, self._compiled = queue, compiled
        self._handles = handles  # A kernel does not keep its buffers alive.
        self._launches = []
        for program, arguments, global_size, local_size in compiled:
            kernel = cl.Kernel(program.program, program.kernel_name)
            for i, argument in enumerate(arguments):
                kernel.set_arg(i, handles[argument] if type(argument) is int else argument)
            self._launches.append((kernel, global_size, local_size))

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
        Compiled(program, list(map(resolved, launch.arguments)), *_ranges(launch))
        for launch, program in zip(launches, programs, strict=True)
    ]


def _ranges(launch: Launch) -> tuple[tuple[int, ...], tuple[int, ...]]:
    first, *others = launch.groups
    return (first * launch.group_size, *others), (launch.group_size, *[1] * len(others))
