"""A model runs as a chain of stages, from point to point. Most models are one stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from armpy_core.graph import Graph, Quantization, Shape, Size, Sizes, Tensor
from armpy_core.graph.formulas import compiled_formulas
from armpy_core.graph.size import SizeSpace
from armpy_core.planning.plan import Plan
from armpy_core.readers.model import Call, IndexCheck, Loop, Model, OnHost
from armpy_core.readers.symbolic import Table

# What a stage is planned for, of each value that arrives: its name, type and shape, and for a decider its
# data, as ints if it holds a few whole numbers.
Arrival: TypeAlias = tuple[str, np.dtype[Any], Shape, Shape | bytes]


@dataclass(eq=False)
class Point:
    """A place in a model where a stage starts.

    It is past `done` of the model's needed calls. `inlined` ones, which stand for the last, come first.
    `constants` are the earlier results that needed no run. The others that it `needs` arrive as values.
    `labels` has for each of those its sizes, and then its data: a name for one that varies, and an int for
    one that never has. `deciders` are the values whose data decides a shape or a branch.
    """

    model: Model
    done: int = 0
    inlined: tuple[Call, ...] = ()
    needs: Sequence[str] = ()
    constants: Mapping[str, Tensor] = field(default_factory=dict)
    quantizations: Mapping[str, Quantization | None] = field(default_factory=dict)
    labels: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    deciders: frozenset[str] = frozenset()
    takes_callers_arrays: bool = False
    feedback: Mapping[str, str] = field(default_factory=dict)  # Of a stream whose state may grow in place.
    concrete_because: str = ""

    @classmethod
    def start_of(cls, model: Model, takes_callers_arrays: bool = False) -> Point:
        return cls(
            model,
            quantizations={name: info.quantization for name, info in model.inputs.items()},
            labels={name: () if name in model.unranked else x.shape for name, x in model.inputs.items()},
            takes_callers_arrays=takes_callers_arrays,
        )

    @property
    def place(self) -> tuple[Any, ...]:
        """Stages that stop at the same one share their next point."""
        return self.model, self.done, *self.inlined, *self.constants.items()

    def learn_labels(self, arrivals: Sequence[Arrival]) -> None:
        """A number that is not as before gets a name."""
        for name, _, shape, data in arrivals:
            known = self.labels.get(name, shape)
            self.labels[name] = tuple(
                known[i] if i < len(known) and (isinstance(known[i], str) or known[i] == n) else f"{name}_{i}"
                for i, n in enumerate(shape + data if isinstance(data, tuple) else shape)
            )


class Cut(NamedTuple):
    """The call that ends a stage. `operands` are its inputs as it was lowered with them."""

    call: Call
    work: OnHost | Loop
    operands: Sequence[Tensor | None]
    is_symbolic: bool


@dataclass(eq=False)
class Stage:
    """What runs from one point on: the plan of its graph, then its `cut`. The model goes on at `next`.

    It serves all arrivals with the layout of those it was `made_for` that pass the guards of its `space`.

    A name that is still needed is an output of the graph, or among `constants`, or among `listed`, which
    the host makes from sizes, or `passed` on from the arrival named there. `tables` are further inputs.
    `checks` has the indices to verify, each under its name among the graph's inputs or outputs.
    `pattern` has the sizes and the data of all arrivals, as variables and ints.
    """

    point: Point
    made_for: Sequence[Arrival]
    space: SizeSpace
    graph: Graph
    constants: Mapping[str, Tensor]
    listed: Mapping[str, Table]
    passed: Mapping[str, str]
    tables: Mapping[str, Table]
    checks: Sequence[tuple[str, Shape, IndexCheck]]
    cut: Cut | None
    next: Point | None
    pattern: Shape
    problems: Sequence[tuple[str, str]]
    plan: Plan = field(init=False)  # The planner adds it, once it keeps a trace.
    concrete_because: str = ""
    in_detail: bool = False  # As the hook armpy_rewrite has it.
    _formulas: Callable[[Sizes], None] | None = field(default=None, init=False)

    def sizes_for(
        self, arrivals: Sequence[Arrival], last_run: Sizes | None = None, only_telling: bool = False
    ) -> Sizes | None:
        """None if the stage does not serve them. The sizes of a `last_run` show which ones a run needs."""
        sizes = (self._telling if only_telling else self._expected).sizes_of(arrivals)
        if sizes is None or not self.space.admits(sizes):
            return None
        if last_run and self._expected.variables and not self._formulas:
            self._formulas = compiled_formulas(last_run, sizes)
        if self._formulas:
            self._formulas(sizes)
        return sizes

    @cached_property
    def telling(self) -> Mapping[str, Shape]:
        """The arrivals to look at straight after a step of this stage, with their parts of the pattern.

        Caches that the step found alike and left alike are alike still, so one tells of all.
        """
        pattern, parts, seen = iter(self.pattern), {}, set()
        for arrival in self.made_for:
            name, part = arrival[0], tuple(islice(pattern, len(_numbers_of([arrival]))))
            cache = self.plan.caches.get(name)
            kind = (part, cache.shape) if cache else (part,) if name in self.plan.unchanged else name
            if kind not in seen:
                seen.add(kind)
                parts[name] = part
        return parts

    @cached_property
    def _expected(self) -> _Expected:
        return _Expected(self.made_for, self.pattern)

    @cached_property
    def _telling(self) -> _Expected:
        pattern = tuple(size for part in self.telling.values() for size in part)
        return _Expected([arrival for arrival in self.made_for if arrival[0] in self.telling], pattern)


class _Expected:
    """Arrivals with the layout of `like`, and numbers that fit the pattern."""

    def __init__(self, like: Sequence[Arrival], pattern: Shape) -> None:
        self._layout, self._pattern = layout_of(like), pattern
        self.variables = {size: place for place, size in enumerate(pattern) if isinstance(size, Size)}

    def sizes_of(self, arrivals: Sequence[Arrival]) -> Sizes | None:
        if layout_of(arrivals) != self._layout:
            return None
        numbers = _numbers_of(arrivals)
        sizes = Sizes([(size, numbers[place]) for size, place in self.variables.items()])
        return sizes if sizes[self._pattern] == numbers else None


def _numbers_of(arrivals: Sequence[Arrival]) -> Shape:
    return tuple(
        [n for _, _, shape, data in arrivals for n in (shape + data if type(data) is tuple else shape)]
    )


def layout_of(arrivals: Sequence[Arrival]) -> list[Any]:
    """All that is no number."""
    return [
        (name, dtype, len(shape), len(data) if type(data) is tuple else data)
        for name, dtype, shape, data in arrivals
    ]
