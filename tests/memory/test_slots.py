"""Replacing one handle of a single workload, as a backend's author does."""

from contextlib import ExitStack, closing

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import armpy_core as armpy
from armpy_core.backend import BoundWorkload, open_backend
from armpy_core.planning.placement import place
from armpy_core.testing.cases import load_case, select
from memory.fakes import Island
from memory.graphs import sum_of_two


class Bench(ExitStack):
    """An open backend, with handles and workloads that are freed on leaving."""

    def __init__(self, backend):
        super().__init__()
        self.backend = self.enter_context(closing(open_backend(backend)))
        self.allocator = self.enter_context(closing(self.backend.allocator()))
        self.random = np.random.default_rng(0)

    def handle(self, x):
        """New memory for `x`, with random values in it."""
        if x.is_constant:
            return None
        block = self.allocator.allocate(x.info.nbytes)
        self.callback(self.allocator.release, block)
        handle = self.allocator.view(block, x.info)
        values = self.random.uniform(0.5, 9, x.shape) - (4 if x.dtype.kind == "b" else 0)
        self.allocator.write(handle, np.array(values > 0 if x.dtype.kind == "b" else values, x.dtype))
        self.allocator.finish()
        return handle

    def read(self, handle, x):
        array = np.empty(x.shape, x.dtype)
        self.allocator.read(handle, array)
        self.allocator.finish()
        return array

    def workload(self, node, inputs=None):
        inputs, outputs = inputs or [*map(self.handle, node.inputs)], [*map(self.handle, node.outputs)]
        return self.enter_context(closing(BoundWorkload(self.backend, self.allocator, node, inputs, outputs)))

    def results(self, workload, node):
        workload.run()
        return [*map(self.read, workload.outputs, node.outputs)]


def check_each_slot(bench, node):
    """After each replacement the workload gives what a new one would."""
    workload = bench.workload(node)
    for slot, x in enumerate(node.inputs):
        if not x.is_constant:
            workload.replace_input(slot, bench.handle(x))
            fresh = bench.workload(node, workload.inputs)
            np.testing.assert_equal(bench.results(workload, node), bench.results(fresh, node))
    for slot, y in enumerate(node.outputs):
        expected, inputs, first = bench.results(workload, node), workload.inputs, bench.handle(y)
        untouched = bench.read(first, y)
        workload.replace_output(slot, first)
        workload.replace_output(slot, bench.handle(y))
        np.testing.assert_equal(bench.results(workload, node), expected)
        assert_array_equal(bench.read(first, y), untouched)
        assert all(now is before for now, before in zip(workload.inputs, inputs, strict=True))


GRAPHS = {
    "convolution": lambda b, x: b.conv2d(x, np.ones((5, 3, 3, 4), np.float32)),
    "convolution by an input": lambda b, x: b.conv2d(x, b.input("weights", [5, 3, 3, 4])),
    "batch norm": lambda b, x: b.batch_norm(x, *(b.input(name, [4]) for name in "mvgb"), activation="relu"),
    "unary": lambda b, x: b.rsqrt(x),
    "concat": lambda b, x: b.concat(x, *(b.input(name, x.shape) for name in "abc"), axis=2),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_each_slot_is_replaced_alone(backend, name):
    b = armpy.GraphBuilder()
    graph = b.build({"y": GRAPHS[name](b, b.input("x", [1, 6, 7, 4]))})
    with Bench(backend) as bench:
        steps = place(graph, [bench.backend._opened]).steps
        assert steps
        for _, node in steps:
            check_each_slot(bench, node)


@pytest.mark.sweep
@pytest.mark.parametrize("backend", ["ref", "cl"])
def test_each_slot_of_the_conformance_cases_is_replaced_alone(backend):
    for name in select(sample=300):
        with Bench(backend) as bench:
            placement = place(load_case(name)[0], [bench.backend._opened])
            for _, node in () if placement.problems else placement.steps:
                check_each_slot(bench, node)


@pytest.mark.parametrize("side, slot", [("output", 0), ("input", 0), ("input", 1)])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_slot_that_fails_keeps_its_own_old_handle(backend, watch, side, slot, error):
    (node,) = sum_of_two().nodes
    with Bench(watch.over(backend)) as bench:
        workload, new = bench.workload(node), bench.handle(node.output)
        handles, untouched = (*workload.inputs, *workload.outputs), bench.read(new, node.output)
        watch.fail_at(0, error("injected"))
        with pytest.raises(armpy.BackendError if error is RuntimeError else error, match="injected"):
            getattr(workload, f"replace_{side}")(slot, new)
        assert [*map(id, (*workload.inputs, *workload.outputs))] == [*map(id, handles)]
        a, b = (bench.read(handle, node.output) for handle in handles[:2])
        assert_array_equal(bench.results(workload, node), [a + b])
        assert_array_equal(bench.read(new, node.output), untouched)


def test_a_backend_that_cannot_reconfigure_says_so_and_runs_on():
    (node,) = sum_of_two().nodes
    with Bench(Island()) as bench:
        workload = bench.workload(node)
        before = bench.results(workload, node)
        with pytest.raises(armpy.BackendError, match="'island' cannot reconfigure"):
            workload.replace_output(0, bench.handle(node.output))
        assert_array_equal(bench.results(workload, node), before)


def test_misuse_of_a_workload_is_refused():
    b = armpy.GraphBuilder()
    (node,) = b.build({"y": b.add(b.input("x", [4]), 1)}).nodes
    with Bench("ref") as bench:
        workload, handle = bench.workload(node), bench.handle(node.output)
        for slot in (-1, 1, 2):
            with pytest.raises(armpy.BindError, match="does not exist, or holds a constant"):
                workload.replace_input(slot, handle)
        with pytest.raises(armpy.BindError, match="one handle for each"):
            bench.workload(node, [handle])
        workload.close()
        with pytest.raises(armpy.BindError, match="closed"):
            workload.run()
    with Bench(Island({"mul"})) as bench, pytest.raises(armpy.UnsupportedError, match="it has no add"):
        bench.workload(node)
