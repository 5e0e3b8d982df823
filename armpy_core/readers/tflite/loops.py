"""WHILE. A short loop whose counters alone decide its length is unrolled into one plan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Call, Inline, Lowering
from armpy_core.readers.shared.loops import looping
from armpy_core.readers.tflite.file import FileOperator
from armpy_core.readers.tflite.folding import folded
from armpy_core.readers.tflite.scope import Scope, renaming, structural

# An unrolled trip runs far faster than a repeated one, but the time to make a plan grows with its calls.
_MOST_UNROLLED_CALLS = 16384


@dataclass(frozen=True)
class _While:
    """The loop's values go by the names that they have at the start of the body.

    `first` has each one's name before the loop, and `later` that at the end of the body, if it changes.
    `tested` has the value for each name that the `test` starts from, and that ends in `condition`.
    """

    name: str
    first: Mapping[str, str]
    later: Mapping[str, str]
    body: Sequence[Call]
    tested: Mapping[str, str]
    test: Sequence[Call]
    condition: str

    def testing(self, names: Mapping[str, str]) -> list[Call]:
        """The test, of the values that `names` has, and of the others as they are."""
        sources = [names.get(value, value) for value in self.tested.values()]
        return [renaming(self.name, sources, [*self.tested]), *self.test]


@structural("WHILE")
def _while(scope: Scope, operator: FileOperator, name: str) -> None:
    arguments, reader = operator.inputs, f"operator {name!r}"
    test, body = (
        scope.called(operator.options[f"{part}SubgraphIndex"], arguments) for part in ("Cond", "Body")
    )
    fits = len(test.graph.outputs) == 1 and len(body.graph.outputs) == len(operator.outputs) == len(arguments)
    require(fits, f"{reader} has the wrong number of outputs")
    if test.assigned:
        raise UnsupportedError("a loop whose condition assigns a variable")
    condition = test.read(test.graph.outputs[0], reader)
    for variable, (_, info) in test.entering.items():
        body.value_of(variable, info)

    later: dict[str, str] = {}
    results = {}
    for start, end, result in zip(body.graph.inputs, body.graph.outputs, operator.outputs, strict=True):
        if not body.tensors[start].is_resource:
            results[scope.write(result)] = body.present[start]
            later |= {} if start == end else {body.present[start]: body.read(end, reader)}
        elif start in body.handles and body.handles.get(end) == body.handles[start]:
            scope.handles[result] = body.handles[start]
        else:
            raise UnsupportedError("a loop that gives the handle of another variable than it took")
    first = scope.passed_to(body, arguments, name)
    for variable, end_name in body.assigned.items():
        start_name, info = body.entering[variable]
        later[start_name], results[scope.assign(variable, info)] = end_name, start_name

    inputs = zip(test.graph.inputs, body.graph.inputs, strict=True)
    tested = {test.present[own]: body.present[start] for own, start in inputs if own not in test.handles}
    tested |= {start: body.entering[variable][0] for variable, (start, _) in test.entering.items()}
    loop = _While(name, first, later, body.calls, tested, test.calls, condition)
    scope.calls.append(_call(loop, results, scope.translation.constants, not body.has_control_flow))
    scope.has_control_flow = True


def _call(loop: _While, results: Mapping[str, str], constants: dict[str, Tensor], may_unroll: bool) -> Call:
    """`results` has the value that each output is the last of."""
    most = _MOST_UNROLLED_CALLS // max(len(loop.body), 1) if may_unroll else 0
    counting, counters = _counting(loop)

    @cache
    def inlined(trips: int | None) -> Inline:
        calls, lasts = _repeated(loop, constants) if trips is None else _unrolled(loop, trips)
        return Inline([*calls, renaming(loop.name, [lasts[x] for x in results.values()], [*results])])

    def lower(b: Lowering, *tensors: Tensor) -> Inline:
        values = {name: x for name, x in zip(loop.first, tensors, strict=True) if name in counters}
        return inlined(_trips(counting, values, constants, most))

    return Call(loop.name, (*loop.first.values(),), (*results,), lower)


def _counting(loop: _While) -> tuple[_While, set[str]]:
    """The part of the loop that its condition depends on, and the values in that part."""
    test, read = _leading_to(loop.test, [loop.condition])
    tested = {own: value for own, value in loop.tested.items() if own in read}
    counters = set(tested.values())
    while True:
        later = {value: end for value, end in loop.later.items() if value in counters}
        body, read = _leading_to(loop.body, later.values())
        if read & loop.first.keys() <= counters:
            return replace(loop, later=later, body=body, tested=tested, test=test), counters
        counters |= read & loop.first.keys()


def _leading_to(calls: Sequence[Call], names: Iterable[str]) -> tuple[list[Call], set[str]]:
    needed, leading = set(names), []
    for call in reversed(calls):
        if not needed.isdisjoint(filter(None, call.outputs)):
            needed.update(call.inputs)
            leading.append(call)
    return leading[::-1], needed


def _trips(loop: _While, values: dict[str, Tensor], constants: dict[str, Tensor], most: int) -> int | None:
    """None if only a run can tell, or if there are more than `most`."""
    if not all(x.is_constant for x in values.values()):
        return None
    for trips in range(most + 1):
        if not (tested := folded(loop.testing({}), values, constants)):
            break
        if not _truth(tested[loop.condition]).value.item():
            return trips
        if not (ended := folded(loop.body, values, constants)):
            break
        values = values | {value: ended[end] for value, end in loop.later.items()}
    return None


def _truth(condition: Tensor) -> Tensor:
    require(condition.size == 1 and condition.dtype == bool, f"a loop's condition cannot be {condition.info}")
    return condition


def _unrolled(loop: _While, trips: int) -> tuple[list[Call], Mapping[str, str]]:
    """The calls, and the name of each value after them."""
    calls, names = [], dict(loop.first)
    for trip in range(trips):
        for call in loop.body:
            inputs = tuple(names.get(x, x) for x in call.inputs)
            names |= {y: f"{y}\0{trip}" for y in call.outputs if y}
            calls.append(replace(call, inputs=inputs, outputs=tuple(names.get(y, y) for y in call.outputs)))
        names |= {value: names.get(end, end) for value, end in loop.later.items()}
    return calls, names


def _repeated(loop: _While, constants: Mapping[str, Tensor]) -> tuple[list[Call], Mapping[str, str]]:
    """As `_unrolled`, for a loop that the runtime repeats."""
    enters, repeats = f"{loop.condition}\0enters", f"{loop.condition}\0repeats"
    lasts = {value: f"{value}\0last" for value in loop.later}
    unchanged = {value: outer for value, outer in loop.first.items() if value not in loop.later}

    def decide(target: str) -> Call:
        return Call(loop.name, (loop.condition,), (target,), lambda b, condition: _truth(condition))

    first = {value: loop.first[value] for value in loop.later}
    captured = renaming(loop.name, [*unchanged.values()], [*unchanged])
    repeat = looping(
        loop.name,
        [*first.values(), enters],
        [*lasts.values()],
        [captured, *loop.body, *loop.testing(loop.later), decide(repeats)],
        [*dict.fromkeys(unchanged.values())],
        constants,
        first=first,
        carried=loop.later,
        results=[*lasts],
        enters=enters,
        repeats=repeats,
    )
    return [*loop.testing(loop.first), decide(enters), repeat], unchanged | lasts
