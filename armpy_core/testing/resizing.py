"""For a backend that says it resizes: one workload must be right at every size that its guards admit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from armpy_core.graph import Graph, Size, Sizes
from armpy_core.graph.size import LEAST_VARIABLE, SizeSpace
from armpy_core.testing.bench import Bench, Task
from armpy_core.testing.faults import Fault, blamed_on
from armpy_core.testing.variants import with_sizes

_MOST_TRACES = 4
# For each run, what becomes of a size: the first of these that the guards admit.
_CHANGES: Sequence[Callable[[int], Sequence[int]]] = (
    lambda n: (n // 2, n - 1, n - 2, n - 4, n - 8, n - 16),
    lambda n: (n + n // 2 + 1, 2 * n, n + 1, n + 2),
    lambda n: (LEAST_VARIABLE, 3, n // 4, n + 1),
)


class SymbolicCase:
    """A graph in which the inputs' sizes are variables. Its operators pin those that weights must match."""

    def __init__(self, concrete: Graph) -> None:
        self._space = space = SizeSpace()
        lengths = {n for x in concrete.inputs.values() for n in x.shape if n >= LEAST_VARIABLE}
        self._variables = {n: space.variable("n", n) for n in sorted(lengths)}
        for _ in range(_MOST_TRACES):
            self._formulas = {n: space.simplest(variable) for n, variable in self._variables.items()}
            self.graph = with_sizes(concrete, lambda n: self._formulas.get(n, n))
            if not space.solve():
                break
        self._free = {n: n for n, variable in self._variables.items() if self._formulas[n] is variable}
        self.planned = self._sizes(self._free)

    def other_sizes(self) -> Iterator[Sizes]:
        """Ask once the backend has made its workloads, and so has left all its guards."""
        seen = [self._free]
        for change in _CHANGES:
            chosen = self._free
            for n in self._free:
                trials = (chosen | {n: other} for other in change(n))
                chosen = next(filter(self._serves, trials), chosen)
            if chosen not in seen:
                seen.append(chosen)
                yield self._sizes(chosen)

    def _sizes(self, free: dict[int, int]) -> Sizes:
        sizes = Sizes({self._variables[n]: value for n, value in free.items()})
        for n, variable in self._variables.items():
            sizes[variable] = sizes[self._formulas[n]]
        return sizes

    def _serves(self, free: dict[int, int]) -> bool:
        sizes = self._sizes(free)
        return self._space.admits(sizes) and all(
            sizes[n] > 0 for node in self.graph.nodes for n in node.output.shape if isinstance(n, Size)
        )


def try_sizes(bench: Bench, tasks: Sequence[Task]) -> None:
    """One workload does all the tasks, the planned first one last. A reconfigured one has its own sizes."""
    memory = bench.memory(bench.allocated, *tasks)
    workload = bench.create(memory)
    for task in (*tasks[1:], tasks[0]):
        with blamed_on(
            Fault.WRONG_RESIZE, f"at {_shapes(bench, task)}, planned for {_shapes(bench, tasks[0])}"
        ):
            bench.run(workload, memory, task, Fault.WRONG_RESIZE)
    if bench.backend.can_reconfigure:
        elsewhere = bench.memory(bench.allocated, tasks[-1])
        with blamed_on(Fault.WRONG_RESIZE, "after a reconfigured workload was given other sizes"):
            bench.run(bench.reconfigure(workload, elsewhere), elsewhere, tasks[-1], Fault.WRONG_RESIZE)
            bench.run(workload, memory, tasks[0], Fault.WRONG_RESIZE)


def _shapes(bench: Bench, task: Task) -> str:
    return ", ".join(str(list(task.sizes[x.shape])) for x in bench.node.inputs if not x.is_constant)
