"""Finds what piles up when workloads, imports and allocators come and go, as for each frame or binding.

A pool or a cache holds things too, but stops growing.
"""

from __future__ import annotations

import gc
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from armpy_core.backend.contract import Allocator
from armpy_core.backend.opened import Backend
from armpy_core.graph import Node
from armpy_core.testing.bench import Bench, Memory, Task
from armpy_core.testing.faults import Failure, Fault
from armpy_core.testing.trial import try_node

_ROUNDS = 32


class _Survivors:
    """Counts the objects that are still alive, of those that Python lets us watch."""

    def __init__(self) -> None:
        self._watched: list[weakref.ref[Any]] = []

    def watch(self, thing: object) -> None:
        with suppress(TypeError):
            self._watched.append(weakref.ref(thing))

    def count(self) -> int:
        return len({id(thing) for ref in self._watched if (thing := ref()) is not None})


def find_leaks(backend: Backend, node: Node, task: Task) -> None:
    workloads, blocks, arrays = _Survivors(), _Survivors(), _Survivors()

    def come_and_go(bench: Bench, memory: Memory) -> None:
        made = [bench.create(memory)]
        made += [bench.reconfigure(made[0], memory)] if backend.can_reconfigure else []
        for workload in made:
            bench.run(workload, memory, task, bench.wrong_values)
            workloads.watch(workload)
            bench.release(workload)

    def replace_arrays(allocator: Allocator) -> None:
        with Bench(backend, node, allocator) as frame:
            try_node(frame, task, Counter())
        for array in frame.lent:
            arrays.watch(array)

    def bind_and_close() -> None:
        with Bench(backend, node) as bench, _counting(bench.allocator, blocks):
            come_and_go(bench, bench.memory(bench.allocated, task))

    with Bench(backend, node) as bench:
        memory = bench.memory(bench.allocated, task)
        with _counting(bench.allocator, _Survivors()) as unreleased:
            # Without a `release` of its own, an allocator leaves its blocks to the garbage collector.
            frees = type(bench.allocator).release is not Allocator.release
            if frees and _grows(lambda: come_and_go(bench, memory), unreleased):
                raise Failure(Fault.LEAKED_BLOCKS, "each workload allocates blocks, and releases fewer")
            if frees and _grows(lambda: replace_arrays(bench.allocator), unreleased):
                raise Failure(Fault.LEAKED_BLOCKS, "each import allocates blocks, and releases fewer")
        if _grows(lambda: come_and_go(bench, memory), workloads.count):
            raise Failure(Fault.LEAKED_WORKLOADS, "something still refers to each workload after its release")
    if _grows(bind_and_close, blocks.count):
        raise Failure(Fault.LEAKED_BLOCKS, "something still refers to blocks after their allocator is closed")
    with Bench(backend, node) as bench:
        if _grows(lambda: replace_arrays(bench.allocator), arrays.count):
            raise Failure(Fault.LEAKED_ARRAYS, "something still refers to each array after its release")


def _grows(repeat: Callable[[], None], count: Callable[[], int]) -> bool:
    """Whether the count rises by at least one for each of many rounds."""
    start = count()
    for done in range(1, _ROUNDS + 1):
        repeat()
        # Collecting is slow, so it only confirms a rise, at the first round and the last.
        if done in (1, _ROUNDS) and count() >= start + done:
            gc.collect()
        if count() < start + done:
            return False
    return True


@contextmanager
def _counting(allocator: Allocator, blocks: _Survivors) -> Iterator[Callable[[], int]]:
    """Gives the number of blocks allocated and not released since, by anyone."""
    allocate, release, balance = allocator.allocate, allocator.release, [0]

    def counted_allocate(nbytes: int) -> Any:
        blocks.watch(block := allocate(nbytes))
        balance[0] += 1
        return block

    def counted_release(block: Any) -> None:
        balance[0] -= 1
        release(block)

    vars(allocator).update(allocate=counted_allocate, release=counted_release)
    try:
        yield lambda: balance[0]
    finally:
        del vars(allocator)["allocate"], vars(allocator)["release"]
