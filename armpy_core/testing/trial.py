"""Runs one node alone on a backend, and holds it to its values and to the memory contract."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from armpy_core.backend.contract import Handle, Workload, page_aligned
from armpy_core.backend.opened import Backend
from armpy_core.graph import Array, Node, Tensor
from armpy_core.testing.expected import expected
from armpy_core.testing.faults import Failure, Fault, difference, first_wrong_operands
from armpy_core.testing.guarded import Allocated, Guarded, Imported


class Memory(NamedTuple):
    inputs: dict[Tensor, Guarded]
    outputs: list[Guarded]


class Trial:
    """`values` has the node's inputs. `checked` counts which optional parts of the contract were met."""

    def __init__(
        self,
        backend: Backend,
        precision: str,
        node: Node,
        values: Mapping[Tensor, Array],
        checked: Counter[str],
    ) -> None:
        self._backend, self._node, self._values, self._checked = backend, node, values, checked
        self._allowed = expected([node], values, node.outputs, precision)
        self._wrong_values = Fault.WRONG_FUSION if node.subgraph else Fault.WRONG_VALUES
        self._cleanup = ExitStack()
        self._workloads: list[Workload] = []

    def run(self) -> list[Array]:
        """The node's outputs. Raises Failure at the first fault."""
        with self._cleanup:
            self._allocator = self._backend.allocator()
            self._cleanup.callback(self._allocator.close)
            own, callers = self._memory(self._allocated), self._memory(self._imported)
            self._cleanup.callback(self._release_workloads)
            workload = self._create(own)
            results = self._run(workload, own, self._wrong_values)
            # Whatever a first run leaves behind must not change the second.
            self._run(workload, own, self._wrong_values)
            if self._node.subgraph:
                self._checked["fused nodes"] += 1
            if self._backend.can_reconfigure:
                self._move(workload, own, callers)
            else:
                self._run(self._create(callers), callers, self._wrong_values)
            return results

    def _move(self, workload: Workload, old: Memory, new: Memory) -> None:
        """A replacement that is rolled back, and then one that is committed."""
        self._release(self._reconfigure(workload, new))
        try:
            self._run(workload, old, Fault.OLD_WORKLOAD_BROKEN, unused=new)
        except Exception as error:
            raise Failure(Fault.OLD_WORKLOAD_BROKEN, getattr(error, "detail", repr(error))) from error
        moved = self._reconfigure(workload, new)
        self._release(workload)
        try:
            self._run(moved, new, Fault.OLD_INPUT_KEPT, unused=old)
        except Failure as failure:
            if failure.fault is Fault.OLD_INPUT_KEPT:
                # If a new workload is wrong there too, the memory is at fault and not the reconfigure.
                self._run(self._create(new), new, self._wrong_values)
            raise
        self._checked["reconfigures"] += 1

    def _run(
        self, workload: Workload, memory: Memory, fault: Fault, unused: Memory | None = None
    ) -> list[Array]:
        for each in (*memory.outputs, *((*unused.inputs.values(), *unused.outputs) if unused else ())):
            each.erase()
        for x, each in memory.inputs.items():
            each.write(self._values[x])
        before = {x: each.snapshot() for x, each in memory.inputs.items()}
        workload.run()
        self._allocator.finish()
        if unused and not all(each.is_erased() for each in unused.outputs):
            raise Failure(Fault.OLD_OUTPUT_KEPT, "the workload wrote to the other workload's output")
        results = [each.read() for each in memory.outputs]
        for x, each in memory.inputs.items():
            if not np.array_equal(each.snapshot(), before[x]):
                raise Failure(Fault.INPUT_WRITTEN, f"input {self._node.inputs.index(x)} has changed")
        for i, (each, actual, allowed) in enumerate(zip(memory.outputs, results, self._allowed, strict=True)):
            if problem := each.stray_write():
                raise Failure(Fault.STRAY_WRITE, f"output {i}: {problem}")
            if problem := difference(actual, allowed):
                operands = first_wrong_operands(self._node, self._values, actual, allowed)
                raise Failure(fault, f"output {i}: {problem}{operands}")
        return results

    def _memory(self, make: Callable[[Tensor, bool], Guarded]) -> Memory:
        inputs = {x: make(x, False) for x in dict.fromkeys(self._node.inputs) if not x.is_constant}
        return Memory(inputs, [make(y, True) for y in self._node.outputs])

    def _allocated(self, x: Tensor, is_output: bool) -> Guarded:
        return Allocated(self._allocator, x.info, is_output, self._cleanup)

    def _imported(self, x: Tensor, is_output: bool) -> Guarded:
        """The least convenient memory that the backend agrees to import, or else more of its own."""
        for empty, offset in (
            (page_aligned, x.dtype.itemsize),
            (page_aligned, 0),
            (self._allocator.empty, 0),
        ):
            memory = Imported(self._allocator, x.info, is_output, empty, offset)
            if memory.offer(self._backend, self._cleanup):
                self._checked[f"{memory.imported.mode} imports"] += 1
                return memory
        return self._allocated(x, is_output)

    def _handles(self, memory: Memory) -> tuple[list[Handle], list[Handle]]:
        inputs = [None if x.is_constant else memory.inputs[x].handle for x in self._node.inputs]
        return inputs, [each.handle for each in memory.outputs]

    def _create(self, memory: Memory) -> Workload:
        self._workloads.append(
            self._backend.create_workload(self._allocator, self._node, *self._handles(memory))
        )
        return self._workloads[-1]

    def _reconfigure(self, workload: Workload, memory: Memory) -> Workload:
        self._workloads.append(self._backend.reconfigure(self._node, workload, *self._handles(memory)))
        return self._workloads[-1]

    def _release(self, workload: Workload) -> None:
        self._workloads = [each for each in self._workloads if each is not workload]
        workload.release()

    def _release_workloads(self) -> None:
        self._allocator.finish()
        while self._workloads:
            self._release(self._workloads[-1])
