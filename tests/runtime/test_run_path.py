"""Values stay on their device across stages, branches and loop trips, and bindings work for such models."""

import itertools

import numpy as np
import pytest
from memory.fakes import Watch
from numpy.testing import assert_array_equal
from onnx_reader.oracle import assert_close, noise, parsed, session

import armpy_core as armpy
from armpy_core import tools

BRANCH = """g (float[1024] x, float[1024] late) => (float[1024] early, float[1024] y) <float zero = {0}> {
    early = Neg(x)  total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)
    y = If(positive) <
        then_branch = yes () => (float[1024] t) { t = Add(early, late) },
        else_branch = no () => (float[1024] e) { e = Mul(early, late) }
    >
}"""
LOOP = """g (float[1024] x, int64 trips) => (float[1024] y, float[n, 1024] all) <float bound = {1e6}> {
    y, all = Loop(trips, "", x) <
        body = body (int64 i, bool c, float[1024] s) => (bool again, float[1024] next, float[1024] seen) {
            next = Add(s, x)  seen = Neg(next)
            peak = ReduceMax<keepdims = 0>(next)  again = Less(peak, bound)
        }
    >
}"""
# The inner loop's results of one trip are still needed when it has run again.
NESTED = """g (float[4] x) => (float[4] a, float[3, 4] rows, float[4] sum)
<int64 five = {5}, int64 three = {3}> {
    start = Concat<axis = 0>(x, x, x)  shape = Constant<value_ints = [3, 4]>()  first = Reshape(start, shape)
    a, rows, sum = Loop(five, "", x, first, x) <
        body = outer (int64 i, bool c, float[4] p, float[3, 4] old, float[4] t)
            => (bool c2, float[4] q, float[3, 4] new, float[4] t2) {
            c2 = Identity(c)
            q, new = Loop(three, "", p) <body = inner (int64 j, bool d, float[4] s)
                => (bool d2, float[4] u, float[4] v) {
                d2 = Identity(d)  u = Add(s, x)  v = Mul(u, x)
            }>
            change = Sub(new, old)  axes = Constant<value_ints = [0]>()
            total = ReduceSum<keepdims = 0>(change, axes)
            step = Sub(q, p)  both = Add(total, step)  t2 = Add(t, both)
        }
    >
}"""
ON_HOST = "g (float[2, 2] x) => (float y) { y = Det(x) }"


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        (BRANCH, {"x": noise(1024), "late": noise(1024, seed=1)}),
        (LOOP, {"x": noise(1024), "trips": np.array(70)}),
    ],
    ids=["branch", "loop"],
)
def test_only_what_decides_comes_to_the_host(text, feeds):
    model = parsed(text)
    with armpy.load(model, ["cl"]) as net:
        assert_close(net.run(feeds).values(), session(model).run(None, feeds))
        copies = tools.inspect(net, feeds).copies
    assert [(copy.target, copy.nbytes) for copy in copies] == [("host", 1)] and "decides" in copies[0].reason


@pytest.mark.parametrize("backend", ["ref", "cl", "discrete"])
def test_nested_loops_overwrite_nothing_that_is_still_needed(backend):
    model, watch = parsed(NESTED), Watch()
    with armpy.load(model, [watch.over(backend)]) as net:
        for seed in range(3):
            watch.steps.clear()
            feeds = {"x": noise(4, seed=seed)}
            assert_close(net.run(feeds).values(), session(model).run(None, feeds))
        assert {what for _, what in watch.steps} <= {"view", "write", "run", "read"}
    assert not any(watch.alive.values())


def test_a_long_loop_of_new_shapes_keeps_its_executions_within_bounds():
    watch = Watch()
    model = parsed("""g (float[1] x) => (float[n] y, float[m, 1] z) <int64 trips = {400}> {
        y, z = Loop(trips, "", x) <body = b (int64 i, bool c, float[n] s)
            => (bool c2, float[k] t, float[1] u) {
            c2 = Identity(c)  t = Concat<axis = 0>(s, x)  u = ReduceSum(t)
        }>
    }""")
    most = []
    with armpy.load(model, [watch.over("discrete")]) as net:
        watch.sabotage = lambda step: most.append(watch.alive["workload"])
        assert_array_equal(net.run({"x": np.float32([1])})["z"].ravel(), np.arange(2, 402))
    assert max(most) < 700 and not any(watch.alive.values())


def bound(net, sign):
    arrays = {name: net.empty(name) for name in (*net.inputs, *net.outputs)}
    arrays["x"][...], arrays["late"][...] = sign * np.abs(noise(1024)), noise(1024)
    return {name: arrays[name] for name in net.inputs}, {name: arrays[name] for name in net.outputs}


def assert_fills(io, inputs, outputs):
    for sign in (1, -1):
        inputs["x"] *= sign
        for y in outputs.values():
            y[...] = np.nan
        io.run()
        assert_close(outputs.values(), session(parsed(BRANCH)).run(None, inputs))


@pytest.mark.parametrize("backend", ["ref", "cl", "discrete"])
def test_arrays_of_every_stage_are_imported_and_replaced(backend):
    watch = Watch()
    with armpy.load(parsed(BRANCH), [watch.over(backend)]) as net:
        old, new = bound(net, 1), bound(net, -1)
        with net.bind(*old, copy="never") as io:
            promised = io.modes
            assert_fills(io, *old)
            assert io.modes == promised and "copied" not in promised.values()
            io.replace(*new)
            watch.steps.clear()
            assert_fills(io, *new)
            assert {what for _, what in watch.steps} <= {"view", "write", "run", "read"}
    assert not any(watch.alive.values())


def test_a_replacement_that_fails_in_any_stage_is_rolled_back():
    watch = Watch()
    with armpy.load(parsed(BRANCH), [watch.over("discrete")]) as net:
        old, new = bound(net, 1), bound(net, -1)
        with net.bind(*old) as io:
            assert_fills(io, *old)
            alive = watch.alive.copy()
            for index in itertools.count():
                watch.fail_at(index, RuntimeError("injected"))
                try:
                    io.replace(*new)
                    break
                except armpy.BackendError:
                    watch.sabotage = None
                assert watch.alive == alive
                assert_fills(io, *old)
            watch.sabotage = None
            assert index > 8
            assert_fills(io, *new)


def test_modes_tell_of_work_on_the_host():
    x, y = np.float32([[1, 2], [3, 4]]), np.zeros((), np.float32)
    with armpy.load(parsed(ON_HOST), ["ref"]) as net:
        with net.bind({"x": x}, {"y": y}) as io:
            assert io.modes["y"] == "copied"
            assert io.run()["y"] is y and y == pytest.approx(-2)
            assert io.modes == {"x": "shared", "y": "copied"} and "no workload" in io.reasons["y"]
        with pytest.raises(armpy.BindError, match="would have to be copied"):
            net.bind({"x": x}, {"y": y}, copy="never")
        with net.bind({"x": x.T}) as io:
            io.run()
            assert io.modes == {"x": "copied"} and "contiguous" in io.reasons["x"]


def test_a_device_array_serves_a_model_with_stages():
    import pyopencl as cl
    import pyopencl.array

    device = next(device for platform in cl.get_platforms() for device in platform.get_devices())
    queue = cl.CommandQueue(cl.Context([device]))
    feeds = {"x": noise(1024), "late": noise(1024, seed=1)}
    late, y = cl.array.to_device(queue, feeds["late"]), cl.array.zeros(queue, 1024, np.float32)
    with armpy.load(parsed(BRANCH), ["cl"], {"cl": {"context": queue.context}}) as net:
        net.bind(feeds | {"late": late}, {"y": y}).run()
    assert_close([y.get()], session(parsed(BRANCH)).run(["y"], feeds))
