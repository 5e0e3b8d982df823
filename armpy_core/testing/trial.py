"""Runs one node alone on a backend, and holds it to its values and to the memory contract."""

from __future__ import annotations

from collections import Counter
from functools import partial

import numpy as np

from armpy_core.backend.contract import Workload, page_aligned
from armpy_core.graph import Array, TensorInfo
from armpy_core.testing.bench import Bench, Memory, Task
from armpy_core.testing.faults import Failure, Fault, blamed_on
from armpy_core.testing.foreign import try_foreign_arrays
from armpy_core.testing.guarded import Guarded, Imported


def try_node(bench: Bench, task: Task, checked: Counter[str]) -> list[Array]:
    """The node's outputs. Raises Failure at the first fault. `checked` counts the optional parts met."""
    own, callers = bench.memory(bench.allocated, task), bench.memory(partial(_imported, bench, checked), task)
    workload = bench.create(own)
    results = bench.run(workload, own, task, bench.wrong_values)
    # Whatever a first run leaves behind must not change the second.
    bench.run(workload, own, task, bench.wrong_values)
    if bench.node.subgraph:
        checked["fused nodes"] += 1
    if bench.backend.can_copy(bench.allocator):
        _try_copy(bench, own.outputs[0], results[0])
    if bench.backend.can_reconfigure:
        try_foreign_arrays(bench, _move(bench, task, workload, own, callers), task, checked)
        checked["reconfigures"] += 1
    else:
        bench.run(bench.create(callers), callers, task, bench.wrong_values)
        with blamed_on(Fault.SHARED_STATE):
            bench.run(workload, own, task, Fault.SHARED_STATE, unused=callers)
    return results


def _move(bench: Bench, task: Task, workload: Workload, old: Memory, new: Memory) -> Workload:
    """A replacement that is rolled back, and then one that is committed, whose workload is returned."""
    bench.release(bench.reconfigure(workload, new))
    with blamed_on(Fault.OLD_WORKLOAD_BROKEN):
        bench.run(workload, old, task, Fault.OLD_WORKLOAD_BROKEN, unused=new)
    moved = bench.reconfigure(workload, new)
    bench.release(workload)
    try:
        bench.run(moved, new, task, Fault.OLD_INPUT_KEPT, unused=old)
    except Failure as failure:
        if failure.fault is Fault.OLD_INPUT_KEPT:
            # If a new workload is wrong there too, the memory is at fault and not the reconfigure.
            bench.run(bench.create(new), new, task, bench.wrong_values)
        raise
    return moved


def _imported(bench: Bench, checked: Counter[str], info: TensorInfo, is_output: bool) -> Guarded:
    """The least convenient memory that the backend agrees to import, or else more of its own."""
    for empty, offset in ((page_aligned, info.dtype.itemsize), (page_aligned, 0), (bench.allocator.empty, 0)):
        memory = Imported(bench.allocator, info, is_output, empty, offset)
        if memory.offer(bench.backend, bench.cleanup):
            checked[f"{memory.imported.mode} imports"] += 1
            bench.lent.append(memory.owner)
            return memory
    return bench.allocated(info, is_output)


def _try_copy(bench: Bench, source: Guarded, value: Array) -> None:
    """As a loop stacks what its trips give: here into the middle one of three places."""
    target = bench.allocated(TensorInfo((3, value.nbytes), np.uint8), is_output=True)
    wanted = target.read()
    wanted[1] = np.frombuffer(value.tobytes(), np.uint8)
    bench.allocator.copy(source.handle, target.block, value.nbytes, value.nbytes)
    if target.stray_write() or not np.array_equal(target.read(), wanted):
        raise Failure(Fault.WRONG_COPY, f"`Allocator.copy` of {value.nbytes} bytes to that offset")
