"""Gives a stage without its plan: from the model's archive if one there fits, and else by tracing."""

from __future__ import annotations

import math
from collections.abc import MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from armpy_core.graph import is_symbolic
from armpy_core.graph.size import SizeSpace
from armpy_core.passes import simplify
from armpy_core.planning.stage import Arrival, Cut, Point, Stage, layout_of
from armpy_core.planning.tracing import DecidersNeeded, trace
from armpy_core.readers.model import Call, OnHost
from armpy_core.traces.archive import Archive

_MOST_DATA_BYTES = 64
_MOST_ALIKE = 4  # Traces that differ only in the sizes that they serve. Each is unpacked to be tried.


def simplified_stage(
    point: Point, arrivals: Sequence[Arrival], varies: bool, points: MutableMapping[Any, Point]
) -> Stage:
    """As `trace`."""
    archive = point.model.archive
    point.learn_labels(arrivals)
    if not (archive and (key := _key(archive, point, arrivals, varies))):
        return _traced(point, arrivals, varies, points)
    # A value of one element may decide as a number, where a longer one is left to a further stage.
    of_deciders = f"{key} deciders {archive.key([min(math.prod(shape), 2) for _, _, shape, _ in arrivals])}"
    if deciders := archive.get(of_deciders):
        raise DecidersNeeded(deciders)
    free = None
    for place in (f"{key} {number}" for number in range(_MOST_ALIKE)):
        if not (parts := archive.get(place, space=(space := SizeSpace()))):
            free = place
            break
        if stage := _recalled(point, arrivals, space, points, *parts):
            return stage
    try:
        stage = _traced(point, arrivals, varies, points)
    except DecidersNeeded as needed:
        archive.put(of_deciders, needed.names)
        raise
    if free and _is_storable(stage):
        archive.put(free, _parts(stage), space=stage.space)
    return stage


def _traced(
    point: Point, arrivals: Sequence[Arrival], varies: bool, points: MutableMapping[Any, Point]
) -> Stage:
    stage = trace(point, arrivals, varies, points)
    stage.graph = simplify(stage.graph)
    return stage


def _key(archive: Archive, point: Point, arrivals: Sequence[Arrival], varies: bool) -> str | None:
    """Of all that a trace depends on, but for the model and the arrivals' numbers."""
    # Longer data is the caller's own, and seldom comes again.
    has_data = any(type(data) is bytes and len(data) > _MOST_DATA_BYTES for *_, data in arrivals)
    if point.inlined or point.model.unsupported or has_data:
        return None
    layout = [
        (name, dtype, rank, repr(data), point.labels[name], point.quantizations.get(name))
        for name, dtype, rank, data in layout_of(arrivals)
    ]
    setting = point.takes_callers_arrays, bool(point.feedback), varies
    return archive.key(point.done, point.constants, list(point.model.outputs), layout, setting)


def _is_storable(stage: Stage) -> bool:
    """A loop's body and inlined calls are the reader's objects. So is what lowers a cut for new sizes."""
    if stage.problems or (stage.next and stage.next.inlined):
        return False
    work = stage.cut and stage.cut.work
    return not work or (isinstance(work, OnHost) and not _holds_sizes(work.compute))


def _holds_sizes(value: object) -> bool:
    return any(map(_holds_sizes, value.args)) if isinstance(value, partial) else is_symbolic(value)


def _parts(stage: Stage) -> tuple[Any, ...]:
    cut, point = stage.cut, stage.next
    names = ("graph", "constants", "listed", "passed", "tables", "checks", "pattern")
    fields = ("done", "needs", "constants", "quantizations", "labels", "deciders")
    return (
        stage.space.contents(),
        {name: getattr(stage, name) for name in names},
        cut and (cut.call.name, cut.call.inputs, cut.call.outputs, cut.work, cut.operands),
        point and {name: getattr(point, name) for name in fields},
    )


def _recalled(
    point: Point,
    arrivals: Sequence[Arrival],
    space: SizeSpace,
    points: MutableMapping[Any, Point],
    contents: Any,
    fields: dict[str, Any],
    cut: Any,
    following: dict[str, Any] | None,
) -> Stage | None:
    """None if its guards turn the arrivals away. Otherwise it is as if it had been traced at their sizes."""
    space.restore(*contents)
    stage = Stage(point, arrivals, space, **fields, cut=cut and _cut(*cut), next=None, problems=())
    sizes = stage.sizes_for(arrivals)
    if sizes is None or not space.plan_for(sizes):
        return None
    if following:
        fresh = Point(point.model, **following)
        stage = replace(stage, next=points.setdefault(fresh.place, fresh))
    return stage


def _cut(name: str, inputs: tuple[str, ...], outputs: tuple[str, ...], work: OnHost, operands: Any) -> Cut:
    return Cut(Call(name, inputs, outputs, lambda *_: work), work, operands, is_symbolic=False)
