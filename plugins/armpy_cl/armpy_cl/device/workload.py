"""Launches with their arguments set, so that a run only enqueues."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from armpy_cl.codegen.kernel import Counters, Launch, Memory, Zeros
from armpy_cl.device.launching import Launcher, flusher
from armpy_cl.device.library import check
from armpy_cl.device.network import ClDevice, Program
from armpy_cl.device.queue import Queue
from armpy_cl.sizes import is_fixed
from armpy_cl.target import Target
from armpy_core import UnsupportedError
from armpy_core.backend import Node, Sizes, Tensor, Workload


class Growing(NamedTuple):
    """Memory whose size is symbolic: `buffer(n)` gives at least n bytes, anew only when it must."""

    buffer: Callable[[int], cl.Buffer]
    nbytes: int


class Compiled(NamedTuple):
    """An int among the `buffers` is the place of a handle among the inputs and outputs."""

    program: Program
    buffers: list[int | cl.Buffer | Growing]
    launch: Launch


class KernelWorkload(Workload):
    def __init__(
        self,
        queue: Queue,
        compiled: Sequence[Compiled],
        handles: Sequence[cl.Buffer],
        flushes: bool | None = None,
    ) -> None:
        self.compiled = compiled
        self._queue = queue
        self._handles = handles  # A kernel does not keep its buffers alive.
        self._numbers: dict[Launcher, cl.Buffer] = {}
        self._launchers = list(map(self._aimed, compiled))
        self._sizes, self._is_stale = Sizes(), False
        self._resizers: list[Callable[[Sizes], None]] = []
        self._enqueuers = [
            each.enqueuer(queue.pointer, queue.hardware.has_watchdog) for each in self._launchers
        ]
        self._enqueuers[:0] = queue.takers(handles)
        self._flushes = queue.is_due_for_flush(len(compiled)) if flushes is None else flushes
        if self._flushes:
            self._enqueuers.append(flusher(queue.pointer))

    def reconfigured(self, handles: Sequence[cl.Buffer]) -> KernelWorkload:
        """Kernel objects of its own leave this workload's arguments as they are."""
        return KernelWorkload(self._queue, self.compiled, handles, self._flushes)

    def resize(self, sizes: Sizes) -> None:
        """The arguments are set just before the launch, while the device works on the launches before."""
        self._sizes, self._is_stale = sizes, True

    def run(self) -> None:
        if self._is_stale:
            self._set_sizes()
        self._queue.has_kernels = True
        for enqueue in self._enqueuers:
            if status := enqueue():
                return self._refused(status)

    def enqueue_with_events(self, queue: cl.CommandQueue) -> list[cl.Event]:
        if self._is_stale:
            self._set_sizes()
        return [event for launcher in self._launchers for event in launcher.enqueue_with_events(queue)]

    def _set_sizes(self) -> None:
        if not self._resizers:
            resizers: list[Callable[[Sizes], None]] = []
            alike = self._queue.alike
            for launcher, (_, buffers, launch) in zip(self._launchers, self.compiled, strict=True):
                if numbers := self._numbers.get(launcher):
                    resizers += [launcher.resizer((), 0, alike), partial(self._write_ints, numbers, launch)]
                else:
                    resizers.append(launcher.resizer(launch.ints, launch.ints_at, alike))
                resizers += [
                    partial(_grow, launcher, i, x) for i, x in enumerate(buffers) if isinstance(x, Growing)
                ]
            self._resizers = resizers
        for resizer in self._resizers:
            resizer(self._sizes)
        self._is_stale = False

    def _refused(self, status: int) -> None:
        check(status)

    def _aimed(self, compiled: Compiled) -> Launcher:
        program, memories, launch = compiled
        launcher, numbers = Launcher(program.program, program.kernel_name), launch.numbers
        buffers = [
            self._handles[x] if isinstance(x, int) else None if isinstance(x, Growing) else x
            for x in memories
        ]
        if launch.source.numbers_in_memory:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            self._numbers[launcher] = cl.Buffer(self._queue.hardware.context, flags, hostbuf=numbers)
            buffers, numbers = [*buffers, self._numbers[launcher]], b""
        return launcher.aim(buffers, numbers, launch.groups, launch.group_size, launch.rounds, launch.slices)

    def _write_ints(self, numbers: cl.Buffer, launch: Launch, sizes: Sizes) -> None:
        ints = np.array(sizes[launch.ints], np.int32)
        cl.enqueue_copy(self._queue.queue, numbers, ints, dst_offset=launch.ints_at)


def _grow(launcher: Launcher, place: int, memory: Growing, sizes: Sizes) -> None:
    launcher.hold(place, memory.buffer(sizes[memory.nbytes]))


def compile_node(device: ClDevice, queue: Queue, node: Node, target: Target) -> list[Compiled]:
    launches = device.launches(node, target)
    programs = [device.program(launch) for launch in launches]
    for launch, program in zip(launches, programs, strict=True):
        # A kernel that needs many registers may allow smaller groups than the device does.
        if program.largest_group < launch.group_size:
            smaller = replace(target, largest_group=launch.group_size // 2)
            is_relay = launch.source.template == "relay"
            return compile_node(device, queue, node, replace(target, chains=False) if is_relay else smaller)

    places = {tensor: i for i, tensor in enumerate((*node.inputs, *node.outputs)) if not tensor.is_constant}
    tensors = dict.fromkeys(x for launch in launches for x in launch.buffers if isinstance(x, Tensor))
    between = [x for x in tensors if not x.is_constant and x not in places]
    if not all(map(device.hardware.holds, between)):
        raise UnsupportedError("it needs more scratch memory than one buffer of the device holds")

    def resolved(memory: Memory) -> int | cl.Buffer | Growing:
        if isinstance(memory, Counters):
            return queue.counters(memory.nbytes)
        if isinstance(memory, Zeros):
            return (
                device.zeros(memory.nbytes)
                if is_fixed(memory.nbytes)
                else Growing(device.zeros, memory.nbytes)
            )
        if isinstance(memory, Tensor) and memory in places:
            return places[memory]
        if isinstance(memory, Tensor) and not memory.is_constant:
            nbytes, number = memory.info.nbytes, between.index(memory)
            return (
                queue.scratch(number, nbytes)
                if is_fixed(nbytes)
                else Growing(partial(queue.scratch, number, roomy=True), nbytes)
            )
        return device.constant(memory)

    return [
        Compiled(program, list(map(resolved, launch.buffers)), launch)
        for launch, program in zip(launches, programs, strict=True)
    ]
