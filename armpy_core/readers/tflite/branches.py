"""IF, STABLEHLO_CASE and STABLEHLO_COMPOSITE: one subgraph is chosen, and lowered in the operator's place."""

from collections.abc import Callable, Sequence

from armpy_core.errors import UnsupportedError
from armpy_core.ops.registry import require
from armpy_core.readers.model import Call, Inline, Lowering
from armpy_core.readers.shared.values import int_of, scalar_of
from armpy_core.readers.tflite.file import FileOperator
from armpy_core.readers.tflite.scope import Scope, renaming, structural


@structural("IF")
def _if(scope: Scope, operator: FileOperator, name: str) -> None:
    numbers = [operator.options["ElseSubgraphIndex"], operator.options["ThenSubgraphIndex"]]
    _choose(scope, operator, name, numbers, lambda b, condition: bool(scalar_of(b, condition)))


@structural("STABLEHLO_CASE")
def _case(scope: Scope, operator: FileOperator, name: str) -> None:
    """An index that names no branch takes the last."""
    numbers = operator.options.integers("BranchSubgraphIndices")
    _choose(
        scope, operator, name, numbers, lambda b, index: max(min(int(int_of(b, index)), len(numbers) - 1), -1)
    )


@structural("STABLEHLO_COMPOSITE")
def _composite(scope: Scope, operator: FileOperator, name: str) -> None:
    numbers = [operator.options["DecompositionSubgraphIndex"]]
    _, _, (calls,) = _branches(scope, name, numbers, operator.inputs, operator.outputs)
    scope.calls += calls


def _choose(
    scope: Scope, operator: FileOperator, name: str, numbers: Sequence[int], chosen: Callable[..., int]
) -> None:
    require(numbers and operator.inputs[:1] > (-1,), f"operator {name!r} lacks its branches or its selector")
    selector = scope.read(operator.inputs[0], f"operator {name!r}")
    reads, writes, branches = _branches(scope, name, numbers, operator.inputs[1:], operator.outputs)
    inlined = [Inline(calls) for calls in branches]

    def lower(b: Lowering, *tensors: object) -> Inline:
        return inlined[chosen(b, tensors[0])]

    scope.calls.append(Call(name, (selector, *reads), writes, lower))
    scope.has_control_flow = True


def _branches(
    scope: Scope, name: str, numbers: Sequence[int], arguments: Sequence[int], results: Sequence[int]
) -> tuple[tuple[str, ...], tuple[str, ...], list[list[Call]]]:
    """The names that any branch reads, the names that each one writes, and each one's calls.

    A variable that only some of them assign passes through the others.
    """
    branches = [scope.called(number, arguments) for number in numbers]
    for branch in branches:
        require(
            len(branch.graph.outputs) == len(results), f"operator {name!r} has the wrong number of outputs"
        )
    assigned = {variable: branch.entering[variable][1] for branch in branches for variable in branch.assigned}
    values = [at for at, index in enumerate(results) if not scope.tensors[index].is_resource]
    ends = [
        [
            *(branch.read(branch.graph.outputs[at], f"operator {name!r}") for at in values),
            *(branch.value_of(variable, info) for variable, info in assigned.items()),
        ]
        for branch in branches
    ]
    starts = [scope.passed_to(branch, arguments, name) for branch in branches]
    for at, index in enumerate(results):
        handle, *others = (branch.handles.get(branch.graph.outputs[at]) for branch in branches)
        if any(other != handle for other in others):
            raise UnsupportedError("branches that give the handles of different variables")
        scope.handles.update({index: handle} if handle else {})
    writes = (*(scope.write(results[at]) for at in values), *map(scope.assign, assigned, assigned.values()))
    calls = [
        [renaming(name, [*start.values()], [*start]), *branch.calls, renaming(name, end, writes)]
        for start, branch, end in zip(starts, branches, ends, strict=True)
    ]
    return tuple(dict.fromkeys(outer for start in starts for outer in start.values())), writes, calls
