"""Lowers a model's calls to a graph, as far as that goes without the results of a run."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from armpy_core.errors import ArmpyError, InputError, ModelError, UnsupportedError
from armpy_core.graph import Shape, Tensor, TensorInfo, is_symbolic, same_size
from armpy_core.graph.graph import needed_nodes
from armpy_core.graph.size import SizeSpace
from armpy_core.graph.tensor import constant
from armpy_core.ops import OPS
from armpy_core.planning.stage import Arrival, Cut, Point, Stage
from armpy_core.readers.model import Call, IndexCheck, Inline, Loop, Lowering, OnHost, ValueNeeded

_MOST_ATTEMPTS = 4


class DecidersNeeded(Exception):
    """The trace must start again, with the data of these arrivals."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)


def trace(
    point: Point, arrivals: Sequence[Arrival], varies: bool, points: MutableMapping[Any, Point]
) -> Stage:
    """Unless it `varies`, all sizes are ints. `points` has the following ones, by their places."""
    point.learn_labels(arrivals)
    space = SizeSpace() if varies else None
    for _ in range(_MOST_ATTEMPTS):
        stage = _attempt(point, arrivals, space, points)
        if not (space and space.solve()):
            break
    return stage


def _attempt(
    point: Point, arrivals: Sequence[Arrival], space: SizeSpace | None, points: MutableMapping[Any, Point]
) -> Stage:
    tracer = _Tracer(point, arrivals, space)
    b, cut = tracer.b, tracer.lower_until_cut()
    calls = [*tracer.inlined, *point.model.needed_calls[tracer.done :]]
    is_last = not (calls or cut)
    needs = dict.fromkeys([*point.model.outputs, *(name for call in calls for name in call.inputs)])

    arrived = {tensor: name for name, tensor in b._inputs.items()}
    outputs, constants, listed, passed = {}, {}, {}, {}
    for name in needs | dict.fromkeys(cut.call.inputs if cut else ()):
        tensor = tracer.find(name) if is_last else tracer.tensors.get(name)
        if tensor is None:
            continue
        if is_last and point.takes_callers_arrays:
            outputs[name] = tensor  # Even a constant, so that a workload writes it into a bound array.
        elif tensor.is_constant:
            constants[name] = tensor
        elif tensor in b.tables:
            listed[name] = b.tables[tensor]
        elif tensor in arrived:
            passed[name] = arrived[tensor]
        else:
            outputs[name] = tensor
    checks = tracer.index_checks(outputs)
    read = {*outputs.values(), *(x for node in needed_nodes(b._nodes, outputs.values()) for x in node.inputs)}
    tables = {f"\0table {i}": x for i, x in enumerate(b.tables) if x in read}
    b._inputs.update(tables)

    following = None
    if not is_last:
        fresh = tracer.point_at(needs, {name: x for name, x in constants.items() if name in needs}, cut)
        following = points.setdefault(fresh.place, fresh)
    return Stage(
        point,
        arrivals,
        space or SizeSpace(),
        b.build(outputs),
        constants,
        listed,
        passed,
        {name: b.tables[x] for name, x in tables.items()},
        checks,
        cut,
        following,
        tuple(tracer.pattern),
        tracer.problems,
    )


def blaming(call: Call, work: Callable[[], Any]) -> Any:
    """A lowering trusts the file's attributes, so any error of Python's in it means nonsense in them."""
    try:
        with np.errstate(all="ignore"):
            return work()
    except (UnsupportedError, ValueNeeded, InputError):
        raise
    except Exception as error:
        cause = error if isinstance(error, ArmpyError) else f"{type(error).__name__}: {error}"
        raise ModelError(f"node {call.name!r}: {cause}") from error


class _Tracer:
    def __init__(self, point: Point, arrivals: Sequence[Arrival], space: SizeSpace | None) -> None:
        self.b = Lowering(may_guess=bool(point.feedback))
        self.tensors = dict(point.constants)
        self.done, self.inlined = point.done, deque(point.inlined)
        self.pattern: list[int] = []
        self.problems: list[tuple[str, str]] = []
        self._point, self._space = point, space
        self._unknown: set[str] = set()
        for arrival in arrivals:
            self.tensors[arrival[0]] = self._arrived(*arrival)

    def find(self, name: str) -> Tensor | None:
        """None for an omitted input, and for the result of what cannot run."""
        if not name or name in self._unknown:
            return None
        model = self._point.model
        tensor = self.tensors.get(name) or model.constants.get(name) or model.defaults.get(name)
        if tensor is None and not model.unsupported:
            raise ModelError(f"nothing in the model defines {name!r}")
        return tensor

    def lower_until_cut(self) -> Cut | None:
        """It stops before a call that needs a computed value."""
        calls = self._point.model.needed_calls
        while self.inlined or self.done < len(calls):
            is_inlined = bool(self.inlined)
            call = self.inlined.popleft() if is_inlined else calls[self.done]
            self.done += not is_inlined
            inputs = [self.find(name) for name in call.inputs]
            if any(name and x is None for name, x in zip(call.inputs, inputs, strict=True)):
                self._unknown.update(call.outputs)
                continue
            checks_before = len(self.b.index_checks)
            try:
                result = self._lower(call, inputs)
            except ValueNeeded as needed:
                del self.b.index_checks[checks_before:]
                self._ask_for_deciders(needed.tensor, inputs)
                self.inlined.extendleft([call] * is_inlined)
                self.done -= not is_inlined
                return None
            except UnsupportedError as error:
                self.problems.append((call.name, str(error)))
                self._unknown.update(call.outputs)
                continue
            if isinstance(result, OnHost | Loop):
                varies = any(is_symbolic(x.shape) or self.b.follows_from_sizes(x) for x in inputs if x)
                return Cut(call, result, inputs, varies)
            if isinstance(result, Inline):
                self.inlined.extendleft(reversed(result.calls))
            else:
                self.tensors.update((n, x) for n, x in zip(call.outputs, result, strict=False) if n and x)
        return None

    def index_checks(self, outputs: dict[str, Tensor]) -> list[tuple[str, Shape, IndexCheck]]:
        """Indices that a run computes are added to `outputs`."""
        input_names = {tensor: name for name, tensor in self.b._inputs.items()}
        checks = []
        # The layers of a decoder all check the same positions.
        distinct = {
            (x, check.low, check.high, check.is_guess): (x, check)
            for x, check in reversed(self.b.index_checks)
        }
        for i, (indices, check) in enumerate(reversed(distinct.values())):
            source = indices
            while node := self.b.made_by(source, "reshape"):
                source = node.inputs[0]
            name = input_names.get(source, f"\0indices {i}")
            if source not in input_names:
                outputs[name] = indices
            checks.append((name, indices.shape, check))
        return checks

    def point_at(self, needs: Iterable[str], constants: Mapping[str, Tensor], cut: Cut | None) -> Point:
        live = {name: x for name in needs if (x := self.tensors.get(name)) and name not in constants}
        results = [name for name in cut.call.outputs if name in needs] if cut else []
        labels = {name: self._labels(*x.shape, *self.b.elements.get(x, ())) for name, x in live.items()}
        if cut and isinstance(cut.work, OnHost):
            # The host's results have sizes that data decides.
            labels |= dict.fromkeys(results, ())
            if (first := cut.call.outputs[0]) in results:
                sizes = enumerate(cut.work.shape)
                labels[first] = tuple(f"{first}_{i}" if n is None else self._labels(n)[0] for i, n in sizes)
        return Point(
            self._point.model,
            self.done,
            tuple(self.inlined),
            (*live, *results),
            constants,
            {name: x.info.quantization for name, x in live.items()},
            labels,
            frozenset(name for name, x in live.items() if x in self.b.elements),
        )

    def _labels(self, *sizes: int) -> tuple[int | str, ...]:
        return tuple(self._space.text(size) if self._space and is_symbolic(size) else size for size in sizes)

    def _arrived(self, name: str, dtype: np.dtype[Any], shape: Shape, data: Shape | bytes) -> Tensor:
        sizes = self._variables(name, shape, data if isinstance(data, tuple) else ())
        info = TensorInfo(sizes[: len(shape)], dtype, self._point.quantizations.get(name))
        if info.size and not data:
            return self.b._inputs.setdefault(name, Tensor(info))
        info = TensorInfo(map(int, info.shape), dtype, info.quantization)
        if isinstance(data, tuple) and data:
            return self.b.listing(sizes[len(shape) :], info)
        return constant(np.frombuffer(bytes(data), dtype).reshape(shape), info.quantization)

    def _variables(self, name: str, shape: Shape, data: Shape) -> list[int]:
        """A variable for each of the numbers that may vary."""
        numbers, labels = (*shape, *data), self._point.labels[name]
        if not (space := self._space):
            self.pattern += numbers
            return list(numbers)
        sizes = [
            space.variable(x, n) if isinstance(x, str) else n for x, n in zip(labels, numbers, strict=True)
        ]
        self.pattern += sizes
        return list(map(space.simplest, sizes))

    def _lower(
        self, call: Call, inputs: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None] | Inline | OnHost | Loop:
        self.b._node_name = call.name
        result = blaming(call, lambda: call.lower(self.b, *inputs))
        if isinstance(result, OnHost) and result.foldable and all(not x or x.is_constant for x in inputs):
            arrays = blaming(call, lambda: result.compute(*(x and x.value for x in inputs)))
            return [constant(np.array(array)) for array in arrays]
        return [result] if isinstance(result, Tensor) else result

    def _ask_for_deciders(self, needed: Tensor, call_inputs: Sequence[Tensor | None]) -> None:
        """If `needed` can be had from this stage's arrivals, a cut would not help."""
        names = {tensor: name for name, tensor in self.b._inputs.items()}
        nodes = self.b.ancestors(needed)
        arrivals = {x for node in nodes for x in node.inputs if x in names}
        # Whole numbers become variables. Were they to stay ints, each new value would need a new plan.
        are_counts = all(same_size(x.size, 1) and x.dtype.kind in "iub" for x in arrivals)
        if self._space and arrivals and are_counts and all(OPS[node.op].evaluate for node in nodes):
            raise DecidersNeeded(map(names.__getitem__, arrivals))

        sources, seen, stack = set(), {needed}, [needed]
        while stack:
            tensor = stack.pop()
            if tensor in call_inputs:
                sources.add(tensor)
            elif node := self.b._producers.get(tensor):
                operands = [x for x in node.inputs if not (x.is_constant or self.b.follows_from_sizes(x))]
                stack.extend(x for x in operands if x not in seen)
                seen.update(operands)
        if not sources:
            raise UnsupportedError(f"node {self.b._node_name!r}: a shape comes from a matmul or convolution")
        if sources <= names.keys():
            raise DecidersNeeded(map(names.__getitem__, sources))
