"""Inputs and outputs that have more than one part to play."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import armpy_core as armpy
from memory.graphs import SIZE, filled, load_split, split_results

ONES = np.ones(SIZE, np.float32)
OUTPUTS = {
    "also consumed": (
        lambda b, x: [(y := b.add(x, 1)), b.add(y, 1)],
        lambda x: [x + 1, x + 2],
    ),
    "listed twice": (lambda b, x: [b.add(x, 1)] * 2, lambda x: [x + 1] * 2),
    "an input": (lambda b, x: [x, b.add(x, 1)], lambda x: [x, x + 1]),
    "a constant": (lambda b, x: [b.constant(ONES), b.add(x, 1)], lambda x: [ONES, x + 1]),
    "a view of an input": (lambda b, x: [b.reshape(x, shape=[4, 4])], lambda x: [x.reshape(4, 4)]),
    "views of each other": (
        lambda b, x: [(y := b.add(x, 1)), b.reshape(y, shape=[4, 4])],
        lambda x: [x + 1, x.reshape(4, 4) + 1],
    ),
    "empty": (lambda b, x: [b.slice(x, starts=[0], shape=[0])], lambda x: [x[:0]]),
}


@pytest.mark.parametrize("case", OUTPUTS)
def test_an_output_that_is(backend, case):
    build, expected = OUTPUTS[case]
    b = armpy.GraphBuilder()
    graph = b.build({f"y{i}": y for i, y in enumerate(build(b, b.input("x", [SIZE])))})
    with armpy.load(graph, [backend]) as net, net.bind({"x": filled(net, "x")}, copy="never") as io:
        for start in (10, 20):
            x, ys = filled(net, "x", start), {name: net.empty(name) for name in net.outputs}
            io.replace({"x": x}, ys)
            io.run()
            plain = net.run({"x": x})
            assert_array_equal(x, np.arange(start, start + SIZE))
            for name, wanted in zip(ys, expected(x), strict=True):
                assert_array_equal(ys[name], wanted, strict=True)
                assert_array_equal(plain[name], wanted, strict=True)
                assert not np.shares_memory(plain[name], x)


def test_two_outputs_may_not_share_an_array(backend):
    b = armpy.GraphBuilder()
    y = b.add(b.input("x", [SIZE]), 1)
    with armpy.load(b.build({"y": y, "z": y}), [backend]) as net:
        y = net.empty("y")
        with pytest.raises(armpy.BindError, match="overlap"):
            net.bind({"x": ONES}, {"y": y, "z": y})


def test_a_reshape_is_a_view_that_follows_the_handle(backend, watch):
    b = armpy.GraphBuilder()
    y = b.reshape(b.add(b.reshape(b.input("x", [2, 8]), shape=[SIZE]), 1), shape=[4, 4])
    with armpy.load(b.build({"y": y}), [watch.over(backend)]) as net, net.bind({"x": net.empty("x")}) as io:
        for start in (0, 30):
            x, y = filled(net, "x", start), net.empty("y")
            io.replace({"x": x}, {"y": y})
            watch.steps.clear()
            io.run()
            assert_array_equal(y, x.reshape(4, 4) + 1)
            assert watch.steps.count((backend, "run")) == 1


@pytest.mark.parametrize("device", ["cl", "discrete"])
def test_inputs_with_consumers_on_several_backends(watch, device):
    with load_split(watch, device) as net, net.bind({name: filled(net, name) for name in "pq"}) as io:
        p, q = filled(net, "p", 3), filled(net, "q", 9)
        io.replace({"p": p, "q": q}, {name: net.empty(name) for name in net.outputs})
        for _ in range(2):
            p += 1
            np.testing.assert_equal(io.run(), split_results(p, q))
        assert io.modes["p"] == io.modes["difference"] == "copied"
        assert io.modes["product"] == "shared" and io.modes["sum"] != "copied"
        assert all(name in io.reasons["p"] for name in (device, "ref", "island"))


@pytest.mark.parametrize("device", ["cl", "discrete"])
def test_an_output_that_another_backend_consumes(watch, device):
    b = armpy.GraphBuilder()
    y = b.add(b.input("x", [SIZE]), 1)
    graph = b.build({"y": y, "z": b.mul(y, y)})
    with (
        armpy.load(graph, [watch.over(device), "ref"], {device: {"decline": ["mul"]}}) as net,
        net.bind({"x": net.empty("x")}, copy="never") as io,
    ):
        for start in (0, 5):
            x = filled(net, "x", start)
            io.replace({"x": x}, {"y": net.empty("y"), "z": net.empty("z")})
            np.testing.assert_equal(io.run(), {"y": x + 1, "z": (x + 1) ** 2})
