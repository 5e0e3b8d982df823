"""pyopencl arrays are bound where they are."""

import threading
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from armpy_cl.device import drivers
from numpy.testing import assert_array_equal
from pyopencl import array as device_array

import armpy_core as armpy
from armpy_core.backend import Import, hookimpl
from memory.fakes import Discrete
from memory.graphs import SIZE, plus_one

VALUES = np.arange(SIZE, dtype=np.float32)


@pytest.fixture(scope="module")
def queue():
    return cl.CommandQueue(cl.Context([drivers.matching(None)[0]]))


@pytest.fixture
def load(queue, watch):
    return lambda: armpy.load(plus_one(), [watch.over("cl")], {"cl": {"context": queue.context}})


def test_two_networks_chain_without_a_trip_to_the_host(queue, load, watch):
    x, between, y = (device_array.to_device(queue, VALUES) for _ in range(3))
    with load() as first, load() as second:
        chain = [first.bind({"x": x}, {"y": between}, copy="never"), second.bind({"x": between}, {"y": y})]
        for start in (0, 10):
            x.set(VALUES + start)
            watch.steps.clear()
            assert [io.run()["y"] for io in chain][-1] is y
            assert watch.steps == [("cl", "run")] * 2
            assert_array_equal(y.get(), VALUES + start + 2)
        assert chain[0].modes == {"x": "shared", "y": "shared"}


def test_device_and_host_arrays_replace_each_other(queue, load):
    step = queue.device.mem_base_addr_align // 32
    whole = device_array.to_device(queue, np.zeros(2 * step + SIZE, np.float32))
    x, y, on_host = whole[step : step + SIZE], whole[2 * step :], VALUES.copy()
    with load() as net, net.bind({"x": on_host}, {"y": x}) as io:
        io.run()
        io.replace({"x": x}, {"y": y})
        io.run()
        io.replace({"x": y}, {"y": on_host})
        io.run()
    assert_array_equal(on_host, VALUES + 3)
    assert not whole.get()[:step].any()


@pytest.mark.parametrize("late", ["x", "y"])
def test_work_that_its_owner_has_queued_on_an_array_comes_first(queue, load, late):
    arrays = {name: device_array.to_device(queue, VALUES) for name in "xy"}
    with load() as net, net.bind({"x": arrays["x"]}, {"y": arrays["y"]}) as io:
        io.run()
        go = cl.UserEvent(queue.context)
        cl.enqueue_fill_buffer(queue, arrays[late].data, np.float32(7), 0, VALUES.nbytes, wait_for=[go])
        threading.Timer(0.05, go.set_status, [cl.command_execution_status.COMPLETE]).start()
        io.run()
        assert_array_equal(arrays["y"].get(), 8 if late == "x" else VALUES + 1)


def test_the_owner_of_an_output_is_waited_for_before_it_is_written():
    """PoCL orders all work on one buffer by itself, so the test above cannot show this there."""
    seen = []

    class WithForeignArrays(Discrete):
        @hookimpl
        def armpy_import_foreign(self, allocator, array):
            return Import(array.memory, before_run=lambda: (allocator.finish(), seen.append(array.memory[0])))

    y = SimpleNamespace(shape=(SIZE,), memory=np.full(SIZE, -1, np.float32))
    with armpy.load(plus_one(), [WithForeignArrays()]) as net, net.bind({"x": VALUES}, {"y": y}) as io:
        io.run()
    assert (seen, y.memory[0]) == ([-1], 1)


def test_what_cannot_be_bound_is_refused_with_a_reason(queue, load):
    x = device_array.to_device(queue, VALUES)
    longer = device_array.to_device(queue, np.zeros(2 * SIZE, np.float32))
    outputs = {
        "overlap": x,
        "int32": device_array.empty(queue, SIZE, np.int32),
        "contiguous": longer[::2],
        "offset": longer[1 : SIZE + 1],
        "this binding needs": longer,
        "another OpenCL context": device_array.empty(cl.Context([queue.device]), SIZE, np.float32),
    }
    with load() as net, net.bind({"x": x}) as io:
        for reason, y in outputs.items():
            with pytest.raises(armpy.BindError, match=reason):
                io.replace(outputs={"y": y})
        assert_array_equal(io.run()["y"], VALUES + 1)
        with pytest.raises(armpy.InputError, match="host memory"):
            net.run({"x": x})
    with armpy.load(plus_one(), ["ref"]) as net, pytest.raises(armpy.BindError, match="not in host memory"):
        net.bind({"x": x})
