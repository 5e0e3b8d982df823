"""Stored traces, in saved networks and in the store on disk. ONNX Runtime says what is right."""

import os
from functools import partial

import numpy as np
import onnx
import platformdirs
import pytest
from onnx_node_cases import judge, node_cases, read_not_passed, run_armpy
from onnx_reader.oracle import assert_close, noise, session
from tools import tiny

import armpy_core as armpy
from armpy_core import readers, tools
from armpy_core.planning import planner, recalling
from armpy_core.readers import outlines
from armpy_core.traces import archive, packing

pytestmark = pytest.mark.stored_traces

RESAMPLING = """net (float[1, 2, h, w] x) => (float[1, 2, a, b] y) {
    scales = Constant<value_floats = [1.0, 1.0, 1.5, 0.7]>()
    large = Resize<mode = "linear">(x, "", scales)
    y = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(large)
}"""
POSITIONS = """net (int64[n] x) => (float[n, 4] y) {
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    count = Size(x)
    places = Range(zero, count, one)
    words = Gather(table, x)
    [position] offsets = Gather(table, places)
    y = Add(words, offsets)
}"""
BRANCHING = """net (float[n] x) => (float[n] y) {
    total = ReduceSum<keepdims = 0>(x)
    zero = Constant<value_float = 0.0>()
    is_positive = Greater(total, zero)
    y = If(is_positive) <
        then_branch = yes () => (float[n] a) { a = Sin(x) },
        else_branch = no () => (float[n] b) { b = Exp(x) }
    >
}"""


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Empty, and open to models of any size."""
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr(outlines, "_FEWEST_CALLS", 1)
    return tmp_path / "cache"


@pytest.fixture
def work(monkeypatch):
    """A list that gets "read" for each reading of a model, and "trace" for each stage that is traced."""
    done = []

    def noted(what, function):
        return lambda *arguments: done.append(what) or function(*arguments)

    monkeypatch.setattr(readers, "_read_onnx", noted("read", readers._read_onnx))
    monkeypatch.setattr(recalling, "trace", noted("trace", recalling.trace))
    return done


@pytest.fixture(params=["saved", "store"])
def traced(request, tmp_path, monkeypatch, work):
    """Gives the path from which a model loads with the traces of these runs."""

    def path_after(model, *runs):
        onnx.save(model, path := tmp_path / "model.onnx")
        if request.param == "saved":
            monkeypatch.setattr(armpy.limits, "store_bytes", 0)
        with armpy.load(path, ["ref"]) as net:
            for feeds in runs:
                net.run(feeds)
            if request.param == "saved":
                net.save(path := tmp_path / "model.armpy")
        work.clear()
        return path

    return path_after


def dense(seed=0):
    text = "net (float[n, 64] x) => (float[n, 64] y) { z = MatMul(x, w) y = Relu(z) }"
    return tiny.with_weights(text, w=noise(64, 64, seed=seed))


def assert_right(net, model, feeds):
    assert_close(net.run(feeds).values(), session(model).run(None, feeds))


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (tiny.convnet(), [noise(n, 3, 6, 6) for n in (2, 5, 3)]),
        (tiny.data_dependent(), [noise(n, seed=n) * 3 for n in (20, 31, 17)]),
        (tiny.with_weights(RESAMPLING), [noise(1, 2, *size) for size in ((9, 12), (14, 17), (11, 20))]),
        (tiny.with_weights(POSITIONS, table=noise(600, 4)), [np.arange(n)[::-1] for n in (5, 9, 300)]),
    ],
    ids=["layers", "cut", "resampling", "table"],
)
def test_a_trace_serves_other_sizes_without_the_model(traced, work, model, inputs):
    first, *others = ({model.graph.input[0].name: x} for x in inputs)
    with armpy.load(traced(model, first), ["ref"]) as net:
        for feeds in (*others, first):
            assert_right(net, model, feeds)
    assert work == []


def test_what_was_not_traced_comes_from_the_model(traced, work):
    model = tiny.with_weights(BRANCHING)
    with armpy.load(traced(model, {"x": np.ones(3, "f4")}), ["ref"]) as net:
        for value in (-1, 1, -2):
            assert_right(net, model, {"x": np.full(4, value, "f4")})
    assert work.count("read") == 1


def test_a_loop_is_traced_again(traced):
    feeds = {"turns": np.array(3), "x": noise(2)}
    with armpy.load(traced(tiny.loop(), feeds), ["ref"]) as net:
        assert_right(net, tiny.loop(), feeds)


def test_inputs_are_refused_as_before(traced):
    model = tiny.with_weights(POSITIONS, table=noise(600, 4))
    with armpy.load(traced(model, {"x": np.arange(5)}), ["ref"]) as net:
        with pytest.raises(armpy.InputError, match="index 600 is outside"):
            net.run({"x": np.array([1, 600])})
        with pytest.raises(armpy.InputError, match="'position'"):
            net.run({"x": np.zeros(601, np.int64)})


def test_other_outputs_are_traced_anew(traced):
    model, x = dense(), noise(3, 64)
    with armpy.load(traced(model, {"x": x}), ["ref"], outputs=["z"]) as net:
        assert_close([net.run({"x": x})["z"]], [x @ noise(64, 64)])


def test_a_trace_and_the_model_share_their_weights(traced):
    model = readers.read(traced(dense(), {"x": noise(3, 64)}))
    stage = recalling.simplified_stage(
        planner.Point.start_of(model), [("x", np.dtype("f4"), (3, 64), ())], True, {}
    )
    assert model.constants["w"] in {x for node in stage.graph.nodes for x in node.inputs}
    model.close()


def test_inspect_says_the_same(traced):
    feeds = {"image": noise(2, 3, 6, 6)}
    with armpy.load(traced(tiny.convnet(), feeds), ["ref"]) as net:
        recalled = str(tools.inspect(net, feeds))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(armpy.limits, "store_bytes", 0)
        assert recalled == str(tools.inspect(armpy.load(tiny.convnet(), ["ref"]), feeds))


def test_traces_of_other_code_are_passed_over(traced, work, monkeypatch):
    path = traced(dense(), feeds := {"x": noise(3, 64)})
    for module in (archive, outlines):
        monkeypatch.setattr(module, "revision", lambda: "another")
    assert_right(armpy.load(path, ["ref"]), dense(), feeds)
    assert sorted(work) == ["read", "trace"]


def test_an_unreadable_trace_is_made_anew(traced, work, monkeypatch):
    path = traced(dense(), feeds := {"x": noise(3, 64)})
    monkeypatch.delitem(packing._FUNCTIONS, "Node")
    assert_right(armpy.load(path, ["ref"]), dense(), feeds)
    assert sorted(work) == ["read", "trace"]


@pytest.mark.parametrize("traced", ["saved"], indirect=True)
def test_distrusted_traces_are_not_used(traced, work, monkeypatch):
    path = traced(dense(), feeds := {"x": noise(3, 64)})
    monkeypatch.setattr(armpy.limits, "trust_saved_code", False)
    assert_right(armpy.load(path, ["ref"]), dense(), feeds)
    assert sorted(work) == ["read", "trace"]


@pytest.mark.parametrize("traced", ["saved"], indirect=True)
def test_saving_again_keeps_traces_that_were_not_needed(traced, work):
    path = traced(dense(), feeds := {"x": noise(3, 64)})
    with armpy.load(path, ["ref"]) as net:
        net.save(again := path.with_name("again.armpy"))
    assert_right(armpy.load(again, ["ref"]), dense(), feeds)
    assert work == []


@pytest.mark.parametrize("beside", [False, True])
def test_a_file_that_changes_with_its_size_and_date_kept_is_another_model(tmp_path, work, beside):
    """Small weights are part of a trace."""
    text = "net (float[n, 4] x) => (float[n, 4] y) { twice = Add(w, w) y = Mul(x, twice) }"
    path, feeds = tmp_path / "model.onnx", {"x": noise(3, 4)}
    for seed, is_new in ((0, True), (1, True), (0, False), (1, False)):
        (tmp_path / "weights").unlink(missing_ok=True)
        model = partial(tiny.with_weights, text, w=noise(4, seed=seed))
        onnx.save(model(), path, save_as_external_data=beside, location="weights", size_threshold=0)
        os.utime(path, (1, 1))
        work.clear()
        with armpy.load(path, ["ref"]) as net:
            assert_right(net, model(), feeds)
        assert bool(work) == is_new


def test_a_file_that_is_overwritten_while_it_is_read_leaves_no_trace(tmp_path, monkeypatch):
    path, read, feeds = tmp_path / "model.onnx", readers._read_onnx, {"x": noise(3, 64)}
    onnx.save(dense(0), path)
    os.utime(path, (1, 1))
    with monkeypatch.context() as patch, pytest.raises(armpy.ModelError, match="has changed"):
        patch.setattr(readers, "_read_onnx", lambda storage: (read(storage), onnx.save(dense(1), path))[0])
        armpy.load(path, ["ref"])
    assert_right(armpy.load(path, ["ref"]), dense(1), feeds)


@pytest.mark.parametrize("traced", ["store"], indirect=True)
def test_a_small_file_may_be_overwritten_once_it_is_loaded(traced):
    model = tiny.with_weights(BRANCHING)
    with armpy.load(path := traced(model, {"x": np.ones(3, "f4")}), ["ref"]) as net:
        onnx.save(dense(), path)
        assert_right(net, model, {"x": -np.ones(3, "f4")})


@pytest.mark.parametrize("traced", ["store"], indirect=True)
def test_a_large_file_that_changes_later_is_blamed_and_not_the_inputs(traced, monkeypatch):
    monkeypatch.setattr(outlines, "_MOST_COPIED_BYTES", 0)
    path = traced(tiny.with_weights(BRANCHING), {"x": np.ones(3, "f4")})
    with armpy.load(path, ["ref"]) as net, pytest.raises(armpy.ModelError, match="has changed"):
        os.utime(path, (1, 1))
        net.run({"x": -np.ones(3, "f4")})


def test_models_of_one_size_keep_to_their_own_weight_files(tmp_path, work):
    for name in "abab":
        if not (path := tmp_path / f"{name}.onnx").exists():
            onnx.save(dense(ord(name)), path, save_as_external_data=True, location=f"{name}.data")
        with armpy.load(path, ["ref"]) as net:
            assert_right(net, dense(ord(name)), {"x": noise(3, 64)})
            assert list(net._runner.model.content().weights) == [f"{name}.data"]
    assert work == ["read", "trace"] * 2


def test_a_run_of_one_element_does_not_make_longer_inputs_deciders(traced, work):
    model = tiny.with_weights("""net (int64[n] x) => (int64[m] y) {
        zero = Constant<value_int = 0>()
        one = Constant<value_int = 1>()
        longest = ReduceMax<keepdims = 0>(x)
        y = Range(zero, longest, one)
    }""")
    with armpy.load(traced(model, {"x": np.array([7])}), ["ref"]) as net:
        for seed in range(20):
            assert_right(net, model, {"x": np.random.default_rng(seed).integers(20, 30, 200)})
    assert work.count("trace") <= 3


def test_damaged_entries_of_the_store_count_as_missing(store, work):
    data, feeds = dense().SerializeToString(), {"x": noise(3, 64)}
    armpy.load(data, ["ref"]).run(feeds)
    for entry in filter(os.path.isfile, (store / "compiled").iterdir()):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert_right(armpy.load(data, ["ref"]), dense(), feeds)
    assert work == ["read", "trace"] * 2


@pytest.mark.parametrize("name", ["os:system", "eval", "armpy_core.readers:read", "armpy_core.nowhere:f"])
def test_only_storable_functions_come_out(name):
    with pytest.raises((KeyError, ImportError)):
        packing.unpack(f'[[["{name}", "0"]], {{"": 0}}]'.encode(), {})


def test_the_node_cases_pass_on_recalled_traces(monkeypatch, work):
    recalled = []

    def twice(*arguments):
        recalling.simplified_stage(*arguments)
        work.clear()
        stage = recalling.simplified_stage(*arguments)
        recalled.append(not work)
        return stage

    monkeypatch.setattr(armpy.limits, "store_bytes", 0)
    monkeypatch.setattr(planner, "simplified_stage", twice)
    cases = [case for case in node_cases() if case.name not in read_not_passed()]
    verdicts = {case.name: judge(partial(run_armpy, "ref"), case) for case in cases}
    assert {name: verdict for name, verdict in verdicts.items() if verdict[0] != "passed"} == {}
    assert sum(recalled) > len(cases) // 2  # Loops and what follows an inlined call are not stored.
