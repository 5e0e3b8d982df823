"""Puts a graph on one backend, with no fall-back, through every check that applies to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from armpy_core.backend.opened import Backend
from armpy_core.errors import UnsupportedError
from armpy_core.graph import Array, Graph, Node, Sizes, Tensor
from armpy_core.ops import OPS
from armpy_core.planning.placement import place
from armpy_core.planning.plan import Plan
from armpy_core.readers.graphs import unfused
from armpy_core.runtime.execution import run_once
from armpy_core.testing.bench import Bench, Task
from armpy_core.testing.engines import try_compiled_bytes
from armpy_core.testing.expected import Range
from armpy_core.testing.faults import Failure, Fault, as_failure, blamed_on, difference, listing
from armpy_core.testing.leaks import find_leaks
from armpy_core.testing.resizing import SymbolicCase, try_sizes
from armpy_core.testing.shrinking import shrink
from armpy_core.testing.tolerance import Tolerance
from armpy_core.testing.trial import try_node
from armpy_core.testing.variants import Example, example_of

# What each output of an example may be.
Oracle: TypeAlias = Callable[[Example], Sequence[Range]]

_MOST_SHRUNK = 5
_SHRINKABLE = frozenset(Fault) - {
    Fault.LEAKED_ARRAYS,
    Fault.LEAKED_BLOCKS,
    Fault.LEAKED_WORKLOADS,
    Fault.WRONG_RELOAD,
}


class Examiner:
    """One open backend, for any number of graphs. `checked` counts the optional parts that it has met."""

    def __init__(self, open_backend: Callable[[], Backend], oracle: Oracle, tolerance: Tolerance) -> None:
        self._open, self._oracle, self._tolerance = open_backend, oracle, tolerance
        self._closing = ExitStack()
        self.backend = self._opened()
        self.checked: Counter[str] = Counter()
        self._kinds_met: set[frozenset[str]] = set()
        self._upcoming: list[Plan] = []
        self._shrunk = 0

    def look_ahead(self, graphs: Iterable[Graph]) -> None:
        """Plan graphs that are to come, since a backend may compile all that it has planned at once."""
        self._upcoming = []
        # An engine compiles as it plans, and a crash there must come after its case is named.
        for graph in () if self.backend.is_engine else graphs:
            # `examine` meets the same error again, and reports it.
            with suppress(Exception):
                self._upcoming.append(Plan(graph, [self.backend]))
                if self.backend.info.resizes:
                    self._upcoming.append(Plan(SymbolicCase(graph).graph, [self.backend]))

    def examine(self, example: Example, resize: bool = True) -> Failure | str | None:
        """The first fault; or the backend's reason for declining; or None if all is right."""
        graph, inputs = example
        try:
            try:
                plan = Plan(graph, [self.backend])
            except UnsupportedError:
                return self._refusal(graph)
            _node_by_node(plan, inputs, Sizes(), partial(self.run_node, self.backend))
            if len(graph.nodes) > 1 or [node for _, node in plan.steps] != list(graph.nodes):
                self._run_whole(plan, inputs)
            if resize and self.backend.info.resizes and not self.backend.is_engine:
                self._run_at_other_sizes(SymbolicCase(graph), inputs)
        except Exception as error:
            return as_failure(error)
        return None

    def run_node(
        self, backend: Backend, node: Node, values: Mapping[Tensor, Array], sizes: Sizes
    ) -> list[Array]:
        """The outputs, or a Failure. The slower checks are for the first node of each kind."""
        with _in_node(node, values):
            if node.op not in OPS and not node.subgraph:
                raise Failure(Fault.WRONG_FUSION, "it has no subgraph: make it with `fuse`")
            task = self._task(node, values, sizes)
            with Bench(backend, node) as bench:
                results = try_node(bench, task, self.checked)
            if (kind := frozenset(piece.op for piece in unfused([node]))) not in self._kinds_met:
                self._kinds_met.add(kind)
                find_leaks(backend, node, task)
                if backend.is_engine and "program" in node.attrs:
                    try_compiled_bytes(backend, self._later_device, node, task)
                    self.checked["reloaded programs"] += 1
            return results

    def shrunk(self, example: Example, failure: Failure) -> str:
        """The failure's detail, followed by that of a smaller example. Only the first few get one."""
        if failure.fault not in _SHRINKABLE or self._shrunk == _MOST_SHRUNK:
            return failure.detail
        self._shrunk += 1
        details, checked = [], self.checked.copy()

        def fails(smaller: Example) -> bool:
            outcome = self.examine(smaller, resize=failure.fault is Fault.WRONG_RESIZE)
            if is_alike := isinstance(outcome, Failure) and outcome.fault is failure.fault:
                details.append(outcome.detail)
            return is_alike

        shrink(example, fails)
        self.checked = checked
        return f"{failure.detail}\nshrunk: {details[-1]}" if details else failure.detail

    def close(self) -> None:
        self._upcoming = []
        self._closing.close()

    def _opened(self) -> Backend:
        backend = self._open()
        self._closing.callback(backend.close)
        return backend

    @cached_property
    def _later_device(self) -> Backend:
        return self._opened()

    def _refusal(self, graph: Graph) -> str:
        """Placing again also raises what the plugin raised, which is no way to decline."""
        placement = place(graph, [self.backend])
        if placement.failures:
            raise placement.failures[0]
        reasons = [each[self.backend.name] for each in placement.refusals.values()]
        return reasons[-1] if reasons else "it does not take the reshape that copies an output"

    def _allowed(self, example: Example) -> list[Range]:
        return list(self._tolerance.widened(example.graph, self._oracle(example)))

    def _task(self, node: Node, values: Mapping[Tensor, Array], sizes: Sizes) -> Task:
        return Task(sizes, values, self._allowed(example_of(node, values, sizes)))

    def _run_once(self, node: Node, values: Mapping[Tensor, Array], sizes: Sizes) -> list[Array]:
        with _in_node(node, values), Bench(self.backend, node) as bench:
            task = self._task(node, values, sizes)
            memory = bench.memory(bench.allocated, task)
            return bench.run(bench.create(memory), memory, task, bench.wrong_values)

    def _run_whole(self, plan: Plan, inputs: Mapping[str, Array]) -> None:
        """As a network runs it: all work is queued at once, and tensors share memory."""
        with np.errstate(all="ignore"):
            results = run_once(plan, inputs)
            ranges = self._allowed(Example(plan.graph, inputs))
        for name, allowed in zip(plan.graph.outputs, ranges, strict=True):
            if problem := difference(results[name], allowed):
                steps = ", ".join(node.op for _, node in plan.steps)
                raise Failure(Fault.WRONG_GRAPH, f"output {name!r}: {problem}\nafter {steps}")

    def _run_at_other_sizes(self, case: SymbolicCase, inputs: Mapping[str, Array]) -> None:
        """An operand repeats its values to fill another shape, which keeps them within their domain."""
        if not any(node.is_symbolic for node in case.graph.nodes):
            return
        try:
            plan = Plan(case.graph, [self.backend])
        except UnsupportedError:
            self._refusal(case.graph)
            return
        with blamed_on(Fault.WRONG_RESIZE, "with symbolic sizes"):
            operands = _node_by_node(plan, inputs, case.planned, self._run_once)
        if not (others := list(case.other_sizes())):
            return
        for (_, node), values in zip(plan.steps, operands, strict=True):
            if node.is_symbolic:
                with _in_node(node, values), Bench(self.backend, node) as bench:
                    tasks = [self._task(node, _refilled(values, s), s) for s in (case.planned, *others)]
                    try_sizes(bench, tasks)
                self.checked["resizes"] += len(others)


def _node_by_node(
    plan: Plan, inputs: Mapping[str, Array], sizes: Sizes, run: Callable[..., list[Array]]
) -> list[dict[Tensor, Array]]:
    """Each node's operands. They are what the backend computed, so that a fault is found where it is made."""
    computed, operands = {x: inputs[name] for name, x in plan.graph.inputs.items()}, []
    for _, node in plan.steps:
        values = {
            x: x.value if x.is_constant else computed[plan.root(x)].reshape(sizes[x.shape])
            for x in node.inputs
        }
        computed.update(zip(node.outputs, run(node, values, sizes), strict=True))
        operands.append(values)
    return operands


def _refilled(values: Mapping[Tensor, Array], sizes: Sizes) -> dict[Tensor, Array]:
    return {x: np.resize(value, sizes[x.shape]) for x, value in values.items()}


@contextmanager
def _in_node(node: Node, values: Mapping[Tensor, Array]) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        failure = as_failure(error)
        raise Failure(failure.fault, f"{failure.detail}\nin {listing(node, values)}") from error
