"""One plan serves a range of sizes, and gives what a plan for the exact sizes gives."""

import logging
import tracemalloc
from operator import add, eq, floordiv, le, lt, mod, mul, sub

import numpy as np
import pytest
from memory.fakes import Discrete, Island, Watch
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from onnx_reader.oracle import assert_close, noise, parsed, session
from runtime.resizable_graphs import CHANNELS, ResizableGraph

import armpy_core as armpy
from armpy_core import tools
from armpy_core.backend import BackendInfo, Device, Size, Sizes, hookimpl
from armpy_core.graph.formulas import compiled_formulas
from armpy_core.graph.size import SizeSpace, typical_size

CHOICES = {"ref": ("ref", {}), "cpu": ("cl", {"schedule": "cpu"}), "gpu": ("cl", {"schedule": "gpu"})}
LAYER = """g (float[n, 64] x) => (float[n, 64] y) {
    h = MatMul(x, w)  p = Softmax<axis = 0>(h)  y = MatMul(p, w)
}"""


class Exact(Island):
    """It does not resize, so each size gets a plan of its own."""

    @hookimpl
    def armpy_backend(self):
        return BackendInfo(self.name, 2)


def layer():
    model = parsed(LAYER)
    model.graph.initializer.append(numpy_helper.from_array(noise(64, 64) / 8, "w"))
    return model


def outcome(net, feeds):
    try:
        return list(net.run(feeds).values())
    except armpy.InputError:
        return None


def assert_reuse_is_exact(choice, seed, caplog):
    graph, (backend, options) = ResizableGraph(seed), CHOICES[choice]
    random = np.random.default_rng(seed)
    usual = [(random.integers(1, 4), *random.integers(5, 24, 2)) for _ in range(5)]
    # Sizes of 0 and 1 get plans of their own, which on cl would only test the compiler.
    edges = [random.integers(0, 4, 3) for _ in range(4 if backend == "ref" else 0)]
    caplog.set_level(logging.DEBUG, "armpy")
    with (
        armpy.load(graph.model, [backend], {backend: options}) as net,
        armpy.load(graph.model, [Exact()]) as fresh,
    ):
        for n, h, w in (*usual[:3], *edges, *usual[3:], usual[0]):
            feeds = {"x": noise(n, CHANNELS, h, w)}
            expected = outcome(fresh, feeds)
            caplog.clear()
            got = outcome(net, feeds)
            assert (got is None) == (expected is None), (graph.steps, n, h, w)
            assert "symbolic sizes failed" not in caplog.text, graph.steps
            if got:
                assert_close(got, expected, 2e-4, residue=2e-6)


@pytest.mark.parametrize(
    "seed", [*range(60), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(60, 600))]
)
@pytest.mark.rotating(3)
def test_a_reused_plan_equals_a_fresh_one_on_ref(seed, caplog):
    assert_reuse_is_exact("ref", seed, caplog)


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(4, 24))]
)
@pytest.mark.rotating(5)
def test_a_reused_plan_equals_a_fresh_one_on_cl(schedule, seed, caplog):
    assert_reuse_is_exact(schedule, seed, caplog)


@pytest.mark.parametrize("seed", range(25))
def test_no_step_of_those_graphs_pins_a_size(seed):
    with armpy.load(ResizableGraph(seed).model, ["ref"]) as net:
        ranges = tools.inspect(net, {"x": noise(3, CHANNELS, 29, 37)}).ranges
    assert not {"n = 3", "h = 29", "w = 37"} & {condition for stage in ranges for condition in stage}


def test_a_new_size_calls_no_hook_and_allocates_nothing(backend):
    watch, model = Watch(), layer()
    with armpy.load(model, [watch.over(backend)]) as net:
        net.run({"x": noise(20, 64)})
        watch.steps.clear()
        for length in (21, 17, 70, 33):
            feeds = {"x": noise(length, 64)}
            assert_close(net.run(feeds).values(), session(model).run(None, feeds))
        assert {what for _, what in watch.steps} <= {"view", "write", "run", "read"}
    assert not any(watch.alive.values())


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_growth_reconfigures_or_is_rolled_back(error):
    watch, small, large = Watch(), {"x": noise(2, 64)}, {"x": noise(500, 64)}
    with armpy.load(layer(), [watch.over("ref")]) as net:
        expected, alive = net.run(small), watch.alive.copy()
        for index in range(1000):
            watch.fail_at(index, error("injected"))
            try:
                net.run(large)
                break
            except (armpy.BackendError, KeyboardInterrupt):
                steps, watch.sabotage = {what for _, what in watch.steps}, None
            assert watch.alive == alive and "create_workload" not in steps
            np.testing.assert_equal(net.run(small), expected)
        assert index > 3
    assert not any(watch.alive.values())


@pytest.mark.parametrize("choice", CHOICES)
def test_all_plans_share_one_packed_copy_of_a_weight(choice, monkeypatch):
    packed, prepared, (backend, options) = [], Device.prepared, CHOICES[choice]

    def noting(device, constant, prepare, form):
        return prepared(
            device, constant, lambda value: (packed.append(constant.shape), prepare(value))[1], form
        )

    monkeypatch.setattr(Device, "prepared", noting)
    with armpy.load(layer(), [backend], {backend: options}) as net:
        for length in (1, 3, 2000):
            net.run({"x": noise(length, 64)})
    assert packed.count((64, 64)) == 1


def test_memory_is_flat_over_a_thousand_lengths():
    with armpy.load(parsed("g (float[n] x) => (float[n] y) { y = Softmax(x) }"), ["ref"]) as net:
        tracemalloc.start()
        used = []
        for length in range(2000, 2, -1):
            net.run({"x": np.zeros(length, np.float32)})
            used.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert max(used[1000:]) < max(used[:1000]) * 1.1


def test_a_size_that_data_decides_needs_no_new_plan():
    watch = Watch()
    model = parsed("""g (float[n] x) => (float[m] y) <float zero = {0}, float one = {1}> {
        total = ReduceSum<keepdims = 0>(x)  steps = Range(zero, total, one)  y = Exp(steps)
    }""")
    with armpy.load(model, [watch.over("ref")]) as net:
        net.run({"x": np.float32([2, 3])})
        watch.steps.clear()
        assert_close([net.run({"x": np.float32([4, 1, 4])})["y"]], [np.exp(np.arange(9, dtype=np.float32))])
        assert ("ref", "create_workload") not in watch.steps


def test_an_index_is_checked_against_the_size_at_hand():
    model = parsed("""g (float[n] x, int64[1] i) => (float[1] y, float[1] z) <int64[1] fourth = {3}> {
        y = Gather(x, i)  z = Gather(x, fourth)
    }""")
    with armpy.load(model, ["ref"]) as net:
        assert net.run({"x": np.arange(9, dtype=np.float32), "i": [8]})["y"] == 8
        for length, index, wrong in ((8, 8, 8), (3, 0, 3)):
            with pytest.raises(armpy.InputError, match=f"index {wrong} is outside -{length} to {length - 1}"):
                net.run({"x": np.zeros(length, np.float32), "i": [index]})


class Fussy(Discrete):
    """Of API 1, and so must never meet a symbolic size."""

    @hookimpl
    def armpy_supports(self, node):
        assert not node.is_symbolic
        return super().armpy_supports(node)


@pytest.mark.parametrize("first", [True, False])
def test_a_backend_that_does_not_resize_shares_a_network(first):
    model, old = layer(), Fussy({"matmul"})
    with armpy.load(model, [old, "ref"] if first else ["ref", old], {"ref": {"decline": ["matmul"]}}) as net:
        for length in (5, 9):
            feeds = {"x": noise(length, 64)}
            assert_close(net.run(feeds).values(), session(model).run(None, feeds))
        assert tools.inspect(net, feeds).ranges == (
            ("these sizes alone, because backend 'discrete' does not resize",),
        )


class Resizing(Discrete):
    """A discrete device that resizes."""

    @hookimpl
    def armpy_backend(self):
        return BackendInfo(self.name, 2, resizes=True)


def test_a_symbolic_tensor_crosses_between_backends(backend):
    model = layer()
    with armpy.load(model, [Resizing({"softmax"}), backend]) as net:
        for length in (20, 31, 3000, 20):
            feeds = {"x": noise(length, 64)}
            assert_close(net.run(feeds).values(), session(model).run(None, feeds))


def test_inspect_says_which_sizes_a_plan_serves():
    model = parsed("g (float[n, m] x) => (float[n, m] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }")
    with armpy.load(model, ["ref"]) as net:
        assert set(tools.inspect(net, {"x": noise(5, 3)}).ranges[0]) >= {"2 <= n", "m = 3"}


@pytest.mark.parametrize("seed", range(40))
def test_formulas_and_guards_agree_with_ints(seed):
    def computed(*values):
        """The same random program, on ints or on sizes."""
        random, values, decisions = np.random.default_rng(seed), [*values, 1, 2, 3, 8, -4], []
        for _ in range(14):
            a, b = (values[i] for i in random.integers(len(values), size=2))
            op = (add, sub, mul, floordiv, floordiv, mod, min, eq, le, lt)[random.integers(10)]
            result = 0 if op in (floordiv, mod) and not b else op(a, b)
            (decisions if op in (eq, le, lt) else values).append(result)
        return tuple(values), decisions

    space, random = SizeSpace(), np.random.default_rng(seed)
    variables = [space.variable(name, int(random.integers(2, 30))) for name in "ab"]
    formulas, decisions = computed(*variables)
    assert all(isinstance(x, Size) for x in variables)
    known = Sizes({x: typical_size(x) for x in variables})
    example = Sizes(known)
    assert example[formulas] == tuple(map(typical_size, formulas))
    fill, admitted = compiled_formulas(example, known), 0
    for pair in np.ndindex(30, 30):
        if space.admits(sizes := Sizes(zip(variables, pair, strict=True))):
            admitted += 1
            assert_array_equal(sizes[formulas], computed(*pair)[0])
            assert decisions == computed(*pair)[1]
            fill(filled := Sizes(zip(variables, pair, strict=True)))
            assert filled.get(formulas) == computed(*pair)[0]
    assert admitted


def test_negative_numbers_that_decide_share_a_plan():
    model = parsed(
        "g (float[50] x, int64[1] start, int64[1] end) => (float[n] y) { y = Slice(x, start, end) }"
    )
    x, planned = noise(50), []
    with armpy.load(model, ["ref"], progress=lambda done, _: planned.append(done == 1)) as net:
        for start, end in [*((-n, 2**63 - 1) for n in range(30, 1, -1)), (-(2**63), -3), (-60, -7), (4, -7)]:
            assert_array_equal(net.run({"x": x, "start": [start], "end": [end]})["y"], x[start:end])
    assert sum(planned) <= 6


POSITIONS = """test (float[N, T] x) => (float[N, T] y) {
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    shape = Shape(x)
    rows = Gather(shape, zero)
    length = Gather(shape, one)
    starts = Range(zero, rows, one)
    steps = Range(zero, length, one)
    firsts = Mul(starts, length)
    last = Constant<value_ints = [1]>()
    column = Unsqueeze(firsts, last)
    places = Add(column, steps)
    table = Constant<value_floats = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11.]>()
    found = Gather(table, places)
    y = Add(x, found)
}"""


def test_positions_are_known_to_be_in_range_without_looking_at_them(monkeypatch):
    with armpy.load(parsed(POSITIONS), ["ref"]) as net:
        with monkeypatch.context() as patch:
            patch.setattr("armpy_core.readers.model._strays", None)
            for shape in ((2, 3), (2, 5), (3, 4)):
                y = net.run({"x": np.zeros(shape, np.float32)})["y"]
                np.testing.assert_array_equal(y.ravel(), np.arange(y.size))
        with pytest.raises(armpy.InputError, match="index 12 is outside"):
            net.run({"x": np.zeros((2, 7), np.float32)})
