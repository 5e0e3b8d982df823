"""The executions of one workspace: finding one for the values at hand, and keeping them within bounds."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

from armpy_core.backend.locking import holding
from armpy_core.graph import Sizes
from armpy_core.planning.planner import Planner
from armpy_core.planning.stage import Arrival, Point, Stage
from armpy_core.runtime.execution import Ends, Execution
from armpy_core.runtime.memory import Memory

_MOST_EXECUTIONS = 128
_MOST_BYTES = 256 << 20
_MOST_STEPS = 4096
_ROOM_BYTES = 16 << 20  # To grow into, for the first stages. Each further one gets less.
_MOST_REMEMBERED_SIZES = 256

Ready: TypeAlias = tuple[Stage, Execution, Sizes]


class ExecutionCache:
    """Those least recently used make room for new ones. `has_litter` says that `keep_only` has work."""

    def __init__(self, planner: Planner, memory: Memory) -> None:
        self.has_litter = self._in_detail = False
        self._planner, self._memory = planner, memory
        self._by_stage: dict[Stage, Execution] = {}
        self._made: list[Execution] = []  # Also those that are unfinished, outgrown or evicted.
        self._seen: dict[tuple[Point, tuple[Arrival, ...]], Ready] = {}
        self._clock = 0

    def __iter__(self) -> Iterator[Execution]:
        return iter(self._by_stage.values())

    @property
    def is_crowded(self) -> bool:
        return len(self._made) > 2 * _MOST_EXECUTIONS

    def begin_run(self, in_detail: bool = False) -> None:
        self._clock += 1
        if in_detail or self._in_detail:
            self._in_detail = in_detail and any(backend.has_detail for backend in self._planner.backends)
            self._seen.clear()

    def find(
        self, point: Point, arrivals: tuple[Arrival, ...], ends: Callable[[Execution, Sizes], Ends]
    ) -> Ready:
        """A new execution gets its workloads for `ends`. Raises DecidersNeeded as the planner does."""
        if not (ready := self._seen.get((point, arrivals))):
            ready = self._fitting(point, arrivals)
            while not ready:
                self.has_litter = True
                self._planner.watch()
                holding(self._planner.lock, self._add, point, arrivals, ends)
                ready = self._fitting(point, arrivals)
            if len(self._seen) >= _MOST_REMEMBERED_SIZES:
                self._seen.clear()
            # A growing cache's sizes never recur, and piling them up would set off Python's collector.
            if not ready[0].plan.caches:
                self._seen[point, arrivals] = ready
        ready[1].last_used = self._clock
        return ready

    def renew(self, stage: Stage, execution: Execution) -> bool:
        """Mark it as used, if it is still the stage's."""
        execution.last_used = self._clock
        return self._by_stage.get(stage) is execution

    def evict(self) -> None:
        by_age = sorted(self._by_stage.items(), key=lambda item: item[1].last_used)
        nbytes = {
            execution: sum({b: b.nbytes for b in execution.buffers}.values()) for _, execution in by_age
        }
        for stage, execution in by_age:
            too_large = sum(map(nbytes.__getitem__, self)) > _MOST_BYTES or (
                sum(len(each.plan.steps) for each in self) > _MOST_STEPS
            )
            # One run of a large model may need more than the budget, and must not evict its own stages.
            if len(self._by_stage) <= _MOST_EXECUTIONS and not (
                too_large and execution.last_used < self._clock
            ):
                return
            self._seen.clear()
            del self._by_stage[stage]

    def keep_only(self, values: Collection[object]) -> None:
        """Release all that serves neither a present execution nor these buffers and bound arrays."""
        present = set(self)
        live = {*values, *(buffer for execution in present for buffer in execution.buffers)}
        for execution in self._made:
            execution.keep_only(live) if execution in present else execution.close()
        self._made = [execution for execution in self._made if execution in present]
        self._memory.keep_only(live)
        self.has_litter = False

    def close(self) -> None:
        self._seen.clear()
        self._by_stage.clear()
        self.keep_only(())

    def _fitting(self, point: Point, arrivals: Sequence[Arrival]) -> Ready | None:
        """The latest first: a decoder's steps all have the same."""
        for stage, execution in sorted(self._by_stage.items(), key=lambda item: -item[1].last_used):
            is_wanted = stage.point is point and stage.in_detail == self._in_detail
            sizes = stage.sizes_for(arrivals, execution.sizes) if is_wanted else None
            if sizes is not None and execution.holds(sizes):
                return stage, execution, sizes
        return None

    def _add(
        self, point: Point, arrivals: Sequence[Arrival], ends: Callable[[Execution, Sizes], Ends]
    ) -> None:
        """An execution that was too small stays until its successor is whole."""
        stage, sizes = self._planner.stage(point, arrivals, self._in_detail)
        smaller, execution = (
            self._by_stage.get(stage),
            Execution(stage.plan, stage.tables, self._memory),
        )
        self._made.append(execution)
        execution.build(sizes, smaller, _ROOM_BYTES // (len(self._by_stage) // 2 + 1))
        execution.connect(ends(execution, sizes), self._planner.progress, smaller)
        self._seen.clear()
        self._by_stage[stage] = execution
