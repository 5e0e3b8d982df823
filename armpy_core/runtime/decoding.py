"""The steps of a stream whose state only grows in place, at a cost that does not grow with its caches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from operator import le
from typing import Any, NamedTuple

from armpy_core.graph import Shape, Sizes
from armpy_core.planning.stage import Point, Stage
from armpy_core.runtime.caches import Rows
from armpy_core.runtime.execution import Ends, Execution
from armpy_core.runtime.memory import Buffer


class Step(NamedTuple):
    """All that stays the same from one step to the next. `room` has the bytes that each of `needs` may be."""

    stage: Stage
    execution: Execution
    ends: Ends
    fed: frozenset[str]
    caches: Mapping[str, Buffer]
    unchanged: Mapping[str, Buffer]
    needs: Shape
    room: Shape

    @staticmethod
    def of(stage: Stage, execution: Execution, ends: Ends, values: Mapping[str, Any]) -> Step:
        """`values` are those that the stage ran on."""
        plan, room = stage.plan, dict[int, int]()
        caches = {name: values[name].buffer for name in plan.caches}
        for name, buffer in caches.items():
            need = plan.caches[name].nbytes
            room[need] = min(buffer.nbytes, room.get(need, buffer.nbytes))
        unchanged = {name: values[name] for name in plan.unchanged}
        fed = frozenset(values.keys() - caches.keys() - unchanged.keys())
        return Step(stage, execution, ends, fed, caches, unchanged, tuple(room), tuple(room.values()))


class InPlace(Mapping[str, Rows | Buffer]):
    """The state that lies in place after a step of these `sizes`."""

    def __init__(self, step: Step, sizes: Sizes) -> None:
        self.step, self.sizes = step, sizes

    def after(self, start: Point, feeds: Mapping[str, Any]) -> InPlace | None:
        """What the same step would leave for `feeds`. None if it does not serve them, or lacks the room."""
        step = self.step
        if start is not step.stage.point or start.deciders or feeds.keys() != step.fed:
            return None
        values = ((name, feeds[name] if name in feeds else self[name]) for name in step.stage.telling)
        arrivals = [(name, x.dtype, x.shape, ()) for name, x in values]
        sizes = step.stage.sizes_for(arrivals, self.sizes, only_telling=True)
        if sizes is None or not (step.execution.holds(sizes) and all(map(le, sizes[step.needs], step.room))):
            return None
        return InPlace(step, sizes)

    def __getitem__(self, name: str) -> Rows | Buffer:
        if name in self.step.unchanged:
            return self.step.unchanged[name]
        buffer, cache = self.step.caches[name], self.step.stage.plan.caches[name]
        return Rows(buffer, cache.axis, self.sizes[cache.shape], cache.dtype)

    def __iter__(self) -> Iterator[str]:
        return iter((*self.step.caches, *self.step.unchanged))

    def __len__(self) -> int:
        return len(self.step.caches) + len(self.step.unchanged)
