"""A mode is a claim. These tests check it against what the backend was asked to do."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import armpy_core as armpy
from memory.graphs import filled, plus_one, shifted

LARGE = (1 << 18,)


@pytest.fixture
def net(backend, watch):
    with armpy.load(plus_one(LARGE), [watch.over(backend)]) as net:
        yield net


def bytes_allocated_by(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_shared_needs_no_transfer_and_pinned_does(net, watch):
    x, y = filled(net, "x"), net.empty("y")
    with net.bind({"x": x}, {"y": y}, copy="never") as io:
        io.run()
        x += 10
        watch.skip_transfers = True
        io.run()
        assert set(io.modes.values()) == {"shared" if np.array_equal(y, x + 1) else "pinned"}
        watch.skip_transfers = False
        io.run()
        assert_array_equal(y, x + 1)


def test_imported_arrays_pass_through_no_other_memory(net, watch, backend):
    x, y = filled(net, "x"), net.empty("y")
    with net.bind({"x": x}, {"y": y}, copy="never") as io:
        io.run()
        # NumPy itself makes one temporary for the sum.
        allowed = 0 if backend == "cl" else x.nbytes
        assert bytes_allocated_by(io.run) < allowed + x.nbytes / 4
        watch.steps.clear()
        watch.skip_transfers = True
        io.run()
        assert watch.steps == [(backend, "run")]


def test_copied_arrays_are_never_offered_to_the_backend(net, watch, backend):
    x, y = shifted(net, "x", 1), shifted(net, "y", 1)
    x[...] = 3
    watch.steps.clear()
    with net.bind({"x": x}, {"y": y}) as io:
        io.run()
        assert io.modes == {"x": "copied", "y": "copied"}
    assert_array_equal(y, 4)
    assert not {(backend, "import_memory"), (backend, "reconfigure")} & set(watch.steps)


def test_a_steady_run_calls_no_hook_and_allocates_nothing(net, watch):
    x = filled(net, "x")
    net.run({"x": x})
    watch.steps.clear()
    net.run({"x": x})
    assert {what for _, what in watch.steps} <= {"write", "run", "read"}


def test_a_replacement_creates_no_workload_and_allocates_nothing(net, watch):
    x, y = net.empty("x"), net.empty("y")
    with net.bind({"x": net.empty("x")}, {"y": net.empty("y")}) as io:
        watch.steps.clear()
        io.replace({"x": x}, {"y": y})
        steps = [what for _, what in watch.steps if what != "view"]
        assert steps == ["import_memory", "import_memory", "reconfigure"]


def test_steady_replacements_make_no_opencl_object(monkeypatch):
    import pyopencl

    with armpy.load(plus_one(), ["cl"]) as net, net.bind({"x": net.empty("x")}) as io:
        pairs = [({"x": filled(net, "x", start)}, {"y": net.empty("y")}) for start in (0, 10, 20)]
        for pair in pairs:
            io.replace(*pair)
        for name in ("Program", "Kernel", "Buffer"):
            monkeypatch.delattr(pyopencl, name)
        for inputs, outputs in pairs:
            io.replace(inputs, outputs)
            assert_array_equal(io.run()["y"], inputs["x"] + 1)


def test_a_replacement_takes_the_same_steps_however_deep_the_model(watch):
    def steps(depth):
        b = armpy.GraphBuilder()
        y = b.input("x", [4])
        for _ in range(depth):
            y = b.neg(y)
        with (
            armpy.load(b.build({"y": y}), [watch.over("discrete")]) as net,
            net.bind({"x": net.empty("x")}, {"y": net.empty("y")}) as io,
        ):
            arrays = {"x": net.empty("x")}, {"y": net.empty("y")}
            watch.steps.clear()
            io.replace(*arrays)
            return watch.steps.copy()

    assert steps(3) == steps(30)


def test_a_name_that_is_input_and_output_has_the_worse_mode():
    b = armpy.GraphBuilder()
    with armpy.load(b.build({"x": b.neg(b.input("x", [4]))}), ["ref"]) as net:
        with net.bind({"x": shifted(net, "x", 1)}, {"x": net.empty("x")}) as io:
            assert io.modes == {"x": "copied"}
        with net.bind({"x": net.empty("x")}, {"x": shifted(net, "x", 1)}) as io:
            assert io.modes == {"x": "copied"}
