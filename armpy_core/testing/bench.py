"""One node on an allocator of its own: its memory, its workloads, and a run that is judged."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Self

import numpy as np

from armpy_core.backend.contract import Allocator, Handle, Workload
from armpy_core.backend.opened import Backend
from armpy_core.graph import Array, Node, Sizes, Tensor, TensorInfo, is_symbolic
from armpy_core.testing.expected import Range
from armpy_core.testing.faults import Failure, Fault, difference, first_wrong_operands
from armpy_core.testing.guarded import Allocated, Guarded
from armpy_core.tools.observing import info_at


class Task(NamedTuple):
    """One run of a node: its sizes, the values of its inputs, and what each output may be."""

    sizes: Sizes
    values: Mapping[Tensor, Array]
    allowed: Sequence[Range]


class Memory(NamedTuple):
    inputs: dict[Tensor, Guarded]
    outputs: list[Guarded]


class Bench:
    """A context manager. `cleanup` releases memory, after the workloads and before the allocator.

    A `borrowed` allocator stays open. `lent` lists the caller's arrays that the backend has imported.
    """

    def __init__(self, backend: Backend, node: Node, borrowed: Allocator | None = None) -> None:
        self.backend, self.node, self.cleanup, self._borrowed = backend, node, ExitStack(), borrowed
        self.lent: list[object] = []
        self.wrong_values = Fault.WRONG_FUSION if node.subgraph else Fault.WRONG_VALUES
        # Each with the sizes that it was last given.
        self._workloads: dict[int, tuple[Workload, Sizes | None]] = {}

    def __enter__(self) -> Self:
        self.allocator = self.backend.allocator() if self._borrowed is None else self._borrowed
        if self._borrowed is None:
            self.cleanup.callback(self.allocator.close)
        return self

    def __exit__(self, *_: object) -> None:
        with self.cleanup:
            self.allocator.finish()
            while self._workloads:
                self._workloads.popitem()[1][0].release()

    def memory(self, make: Callable[[TensorInfo, bool], Guarded], *tasks: Task) -> Memory:
        """`make(info, is_output)` for each tensor, as large as any of the tasks needs it."""

        def largest(x: Tensor) -> TensorInfo:
            return max((info_at(task.sizes, x) for task in tasks), key=lambda info: info.size)

        inputs = {x: make(largest(x), False) for x in dict.fromkeys(self.node.inputs) if not x.is_constant}
        return Memory(inputs, [make(largest(y), True) for y in self.node.outputs])

    def allocated(self, info: TensorInfo, is_output: bool) -> Allocated:
        return Allocated(self.allocator, info, is_output, self.cleanup)

    def create(self, memory: Memory) -> Workload:
        return self._kept(self.backend.create_workload(self.allocator, self.node, *self._handles(memory)))

    def reconfigure(self, workload: Workload, memory: Memory) -> Workload:
        return self._kept(self.backend.reconfigure(self.node, workload, *self._handles(memory)))

    def release(self, workload: Workload) -> None:
        del self._workloads[id(workload)]
        workload.release()

    def run(
        self, workload: Workload, memory: Memory, task: Task, fault: Fault, unused: Memory | None = None
    ) -> list[Array]:
        """The outputs. Wrong values raise `fault`. The workload must leave `unused` alone."""
        for x, each in (*memory.inputs.items(), *zip(self.node.outputs, memory.outputs, strict=True)):
            each.hold(info_at(task.sizes, x))
        for each in (*memory.outputs, *((*unused.inputs.values(), *unused.outputs) if unused else ())):
            each.erase()
        for x, each in memory.inputs.items():
            each.write(task.values[x])
        before = {x: each.snapshot() for x, each in memory.inputs.items()}
        if self.node.is_symbolic and self._workloads[id(workload)][1] is not task.sizes:
            workload.resize(task.sizes)
            self._workloads[id(workload)] = workload, task.sizes
        workload.run()
        self.allocator.finish()
        if unused and not all(each.is_erased() for each in unused.outputs):
            raise Failure(Fault.OLD_OUTPUT_KEPT, "the workload wrote to the other workload's output")
        results = [each.read() for each in memory.outputs]
        for x, each in memory.inputs.items():
            if not np.array_equal(each.snapshot(), before[x]):
                raise Failure(Fault.INPUT_WRITTEN, f"input {self.node.inputs.index(x)} has changed")
        for i, (each, actual, allowed) in enumerate(zip(memory.outputs, results, task.allowed, strict=True)):
            if problem := each.stray_write():
                raise Failure(Fault.STRAY_WRITE, f"output {i}: {problem}")
            if problem := difference(actual, allowed):
                operands = first_wrong_operands(self.node, task.values, actual, allowed)
                raise Failure(fault, f"output {i}: {problem}{operands}")
        return results

    def _kept(self, workload: Workload) -> Workload:
        self._workloads[id(workload)] = workload, None
        return workload

    def _handles(self, memory: Memory) -> tuple[list[Handle], list[Handle]]:
        def handle(x: Tensor, each: Guarded) -> Handle:
            return each.flat() if is_symbolic(x.shape) else each.handle

        inputs = [None if x.is_constant else handle(x, memory.inputs[x]) for x in self.node.inputs]
        return inputs, list(map(handle, self.node.outputs, memory.outputs))
