"""Holds an engine's compiled bytes to what the store relies on."""

from __future__ import annotations

from dataclasses import replace

from armpy_core.backend.opened import Backend
from armpy_core.backend.programs import Program
from armpy_core.graph import Node
from armpy_core.testing.bench import Bench, Task
from armpy_core.testing.faults import Failure, Fault, blamed_on
from armpy_core.testing.variants import example_of


def try_compiled_bytes(backend: Backend, later: Backend, group: Node, task: Task) -> None:
    """As in a later network: another device loads the bytes, and an equal group shares the program."""
    assert group.subgraph
    compiled = backend.compile(group.subgraph)
    if isinstance(compiled, str):
        raise Failure(Fault.WRONG_RELOAD, f"it compiled the group once, and now gives it back: {compiled}")
    (loaded_for, _), (body, values) = (example_of(group, task.values, task.sizes) for _ in range(2))
    with blamed_on(Fault.WRONG_RELOAD, "on a device that has only the bytes, for an equal group"):
        program = Program("", later.load(loaded_for, compiled), was_stored=True)
        inputs, outputs = (*body.inputs.values(),), (*body.outputs.values(),)
        twin = replace(group, inputs=inputs, outputs=outputs, attrs={"program": program}, subgraph=body)
        task = task._replace(values={x: values[name] for name, x in body.inputs.items()})
        with Bench(later, twin) as bench:
            memory = bench.memory(bench.allocated, task)
            bench.run(bench.create(memory), memory, task, Fault.WRONG_RELOAD)
