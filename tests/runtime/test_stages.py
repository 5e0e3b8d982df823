"""Plans are made for the shapes and values that runs bring, and kept within bounds."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from memory.fakes import Watch
from numpy.testing import assert_array_equal

import armpy_core as armpy
from armpy_core.runtime import execution_cache

ANY_LENGTH = "(float[n] x) => (float[n] y) { y = Neg(x) }"
BY_SHAPE = "(float[6] x, int64[2] shape) => (float[a, b] y) { z = Neg(x) y = Reshape(z, shape) }"
CUT = """(float[4] x) => (float[1, n] y) {
    positive = Relu(x)  places = NonZero(positive)  picked = Gather(x, places)  y = Neg(picked)
}"""
LOOKUP = "(float[4] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }"


@pytest.fixture
def watch():
    return Watch()


@pytest.fixture
def load(watch):
    def load(text, **arguments):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
        networks.append(armpy.load(model, [watch.over("discrete")], **arguments))
        return networks[-1]

    networks = []
    yield load
    for net in networks:
        net.close()
    assert not any(watch.alive.values())


def ramp(length):
    return np.arange(length, dtype=np.float32)


def compiles(watch, net, **inputs):
    watch.steps.clear()
    net.run(inputs)
    return ("discrete", "create_workload") in watch.steps


def test_each_shape_is_planned_once(load, watch):
    net = load(ANY_LENGTH)
    assert [compiles(watch, net, x=ramp(n)) for n in (3, 5, 3, 5)] == [True, True, False, False]
    for length in (0, 1, 3):
        assert_array_equal(net.run({"x": ramp(length)})["y"], -ramp(length), strict=True)


def test_fixed_shapes_are_compiled_by_load_and_others_by_their_first_run(load):
    reports = []
    load(
        "(float[2] x) => (float[2] y) { z = Neg(x) y = Exp(z) }",
        progress=lambda *counts: reports.append(counts),
    )
    net = load(ANY_LENGTH, progress=lambda *counts: reports.append(counts))
    assert reports == [(1, 2), (2, 2)]
    net.run({"x": ramp(2)})
    assert reports[2:] == [(1, 1)]


def test_an_input_that_decides_a_shape_is_planned_for_by_value(load, watch):
    net, shapes = load(BY_SHAPE), [(2, 3), (3, 2), (2, 3)]
    assert [compiles(watch, net, x=ramp(6), shape=np.int64(s)) for s in shapes] == [True, True, False]
    for shape in shapes:
        assert_array_equal(net.run({"x": ramp(6), "shape": np.int64(shape)})["y"], -ramp(6).reshape(shape))
    with pytest.raises(armpy.ArmpyError, match="number of elements"):
        net.run({"x": ramp(6), "shape": np.int64([4, 4])})


def test_a_model_is_cut_where_data_decides_a_shape(load):
    net = load(CUT)
    for x in np.float32([[1, -2, 3, 0], [0, 0, 0, 0], [5, 6, 7, 8], [0, 9, 0, 4]]):
        assert_array_equal(net.run({"x": x})["y"], -x[x > 0][None], strict=True)


@pytest.mark.parametrize("bound, most", [("_MOST_EXECUTIONS", 3), ("_MOST_STEPS", 3), ("_MOST_BYTES", 2600)])
def test_the_least_recently_used_plans_make_room(load, watch, monkeypatch, bound, most):
    monkeypatch.setattr(execution_cache, bound, most)
    net = load(ANY_LENGTH)
    with net.bind({"x": ramp(99)}) as io:
        for length in range(101, 106):
            net.run({"x": ramp(100)})
            net.run({"x": ramp(length)})
        assert watch.alive["block"] == 2 * (3 + 1)
        assert [compiles(watch, net, x=ramp(n)) for n in (100, 105, 101)] == [False, False, True]
        assert_array_equal(io.run()["y"], -ramp(99))


def test_a_run_does_not_evict_its_own_stages(load, watch, monkeypatch):
    monkeypatch.setattr(execution_cache, "_MOST_BYTES", 1)
    net = load(CUT)
    assert [compiles(watch, net, x=ramp(4)) for _ in range(3)] == [True, False, False]


def test_threads_may_plan_and_evict_at_once(load, monkeypatch):
    monkeypatch.setattr(execution_cache, "_MOST_EXECUTIONS", 2)
    net, lengths = load(ANY_LENGTH), np.random.default_rng(0).integers(1, 7, 400)
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda length: net.run({"x": ramp(length)})["y"].sum(), lengths)
    assert list(sums) == [-ramp(length).sum() for length in lengths]


def test_a_binding_fixes_symbolic_sizes(load):
    net = load(ANY_LENGTH)
    x, y = net.empty("x", shape=[3]), net.empty("y", shape=[3])
    with net.bind({"x": x}, {"y": y}, copy="never") as io:
        for arrays in ({"x": ramp(4)}, None), (None, {"y": ramp(4)}):
            with pytest.raises(armpy.BindError, match=r"this binding needs float32\[3\]"):
                io.replace(*arrays)
        x[...] = 2
        assert io.run()["y"].tolist() == [-2] * 3


def test_a_model_that_is_cut_imports_its_arrays(load):
    net = load(CUT)
    x, y = net.empty("x"), net.empty("y", shape=[1, 3])
    x[...] = ramp(4)
    with net.bind({"x": x}, {"y": y}, copy="never") as io:
        assert io.modes == {"x": "pinned", "y": "pinned"}
        with pytest.raises(armpy.BindError, match="overlap"):
            io.replace(outputs={"y": x[None, :3]})
        assert io.run()["y"] is y
        x[0] = 1
        with pytest.raises(armpy.BindError, match="came out as"):
            io.run()
    assert y.tolist() == [[-1, -2, -3]]


def test_bound_indices_are_checked_on_every_run(load):
    net, indices = load(LOOKUP), np.int64([3, -1])
    with net.bind({"x": ramp(4), "i": indices}) as io:
        indices[0] = 4
        with pytest.raises(armpy.InputError, match="index 4 is outside"):
            io.run()
        indices[0] = 1
        assert io.run()["y"].tolist() == [1, 3]


def test_a_fault_in_a_lowering_is_not_blamed_on_the_inputs(load, monkeypatch):
    net = load(ANY_LENGTH)
    monkeypatch.setattr(armpy.GraphBuilder, "apply", lambda *_, **__: [][0])
    with pytest.raises(armpy.ModelError, match="IndexError"):
        net.run({"x": ramp(3)})


def test_sizes_that_do_not_fit_together_are_blamed_on_the_inputs(load):
    net = load("(float[n] a, float[m] b) => (float[n] y) { y = Add(a, b) }")
    with pytest.raises(armpy.InputError, match="cannot take inputs of these shapes"):
        net.run({"a": ramp(3), "b": ramp(2)})
