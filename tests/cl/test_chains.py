"""Runs of small kernels as one launch."""

from dataclasses import replace

import numpy as np
import peers
import pytest
from armpy_cl.codegen.kernel import MOST_ARGUMENT_BYTES
from armpy_cl.device.hardware import open_hardware
from armpy_cl.fusion import chaining, rewrite
from armpy_cl.kernels import launches_of
from armpy_cl.target import Target
from onnx import numpy_helper
from onnx_reader.oracle import assert_close, parsed, session
from passes.interpreter import assert_same_results, interpret, random_feeds
from passes.random_graphs import RandomGraph

import armpy_core as armpy
from armpy_core import tools
from armpy_core.testing import check

TARGETS = {
    "cpu": Target(True, 32, 16, compute_units=2, largest_group=4096, local_bytes=32 << 10),
    "gpu": Target(False, 16, 16, compute_units=4, largest_group=64, local_bytes=16 << 10),
}


def planned(graph, schedule):
    nodes = [node for node in rewrite(graph, TARGETS[schedule]).nodes if node.op != "reshape"]
    return [launch for node in nodes for launch in launches_of(node, TARGETS[schedule])]


def layers(b, x, normal, count):
    for _ in range(count):
        x = b.tanh(b.matmul(x, normal(x.shape[-1], 8) / 3))
    return x


def every_kind_of_kernel(normal):
    b = armpy.GraphBuilder()
    x, cache = b.input("x", (1, 3, 5, 6)), b.input("cache", (20, 6))
    y = b.conv2d(x, normal(6, 3, 3, 6) / 7, normal(6), pads=((1, 1), (1, 1)))
    y = b.max_pool2d(b.conv2d(y, normal(6, 1, 3, 1), groups=6), window=(1, 2))
    rows = b.layer_norm(b.reshape(y, shape=(6, 6)))
    mixed = b.attention(rows, rows, b.softmax(b.matmul(rows, rows)), scale=0.5)
    driven = b.reshape(b.cumsum(mixed, axis=0), shape=(3, 1, 1, 12))
    states = b.gru(driven, normal(1, 4, 12) / 4, normal(1, 1, 4))
    order = b.top_k(b.reduce_sum(rows, axes=[0]), k=3)
    outputs = {
        "cache": b.scatter(cache, np.arange(3, 15, 2), mixed),
        "repeated": b.scatter(cache, b.div(b.reshape(order, shape=[3]), 3), normal(3, 6), combine="add"),
        "best": b.gather_along(b.reduce_max(mixed, axes=[0]), order),
        "table": b.gather(normal(9000), order),
        "states": b.reshape(states, shape=[16]),
        "rows": rows,
        "again": b.reshape(rows, shape=[36]),
    }
    return b.build(outputs), {"x": normal(1, 3, 5, 6), "cache": normal(20, 6)}


def test_every_kind_of_kernel_runs_in_one_launch(normal, schedule, sources_used):
    graph, feeds = every_kind_of_kernel(normal)
    with armpy.load(graph, ["ref"]) as net:
        expected = net.run(feeds)
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule}}) as net:
        for _ in range(2):
            assert_same_results(net.run(feeds), expected, 1e-4)
    # Two outputs are one tensor, so they are copied.
    assert [source.template for source in sources_used if source.template != "map"] == ["chain"]
    assert len(sources_used) <= 3


def test_a_large_kernel_parts_two_chains(normal, schedule):
    b = armpy.GraphBuilder()
    wide = b.broadcast(layers(b, b.input("x", (1, 8)), normal, 7), shape=(1 << 16, 8))
    y = layers(b, b.reduce_sum(wide, axes=[0]), normal, 7)
    templates = [launch.source.template for launch in planned(b.build({"y": y}), schedule)]
    assert templates == ["chain", *["pieces"] * (schedule == "gpu"), "columns", "chain"]


def test_a_long_chain_has_few_functions_and_a_small_arena(normal, schedule):
    b = armpy.GraphBuilder()
    (launch,) = planned(b.build({"y": layers(b, b.input("x", (4, 8)), normal, 300)}), schedule)
    table, _, arena, *ends = launch.buffers
    assert (len(dict(launch.source.settings)["members"]), len(ends)) == (1, 2)
    assert arena.size < table.info.nbytes + 4 * 128


def test_a_chain_has_no_more_arguments_than_every_device_takes(normal):
    b = armpy.GraphBuilder()
    inputs = {f"x{i}": b.input(f"x{i}", (2, 8)) for i in range(100)}
    graph = b.build({f"y{name}": layers(b, x, normal, 1) for name, x in inputs.items()})
    launches = planned(graph, "cpu")
    assert len(launches) == 2 and max(each.argument_bytes for each in launches) <= MOST_ARGUMENT_BYTES
    feeds = {name: normal(2, 8) for name in inputs}
    with armpy.load(graph, ["cl"]) as net:
        assert_same_results(net.run(feeds), interpret(graph, feeds), 1e-5)


VARYING = """test (float[N, T, 8] x) => (float[N, U, 8] y, float[N, 8] last, float[1, 8] row) {
    a = MatMul(x, w)
    b = Softmax<axis = -1>(a)
    c = Concat<axis = 1>(b, x)
    d = MatMul(c, w)
    one = Constant<value_ints = [1]>()
    mean = ReduceMean(d, one)
    e = Sub(d, mean)
    y = MatMul(e, w)
    last = ReduceMax<keepdims = 0>(y, one)
    start = Shape<start = 1, end = 2>(x)
    stop = Add(start, one)
    sliced = Slice(table, start, stop)
    row = MatMul(sliced, w)
}"""


@pytest.fixture
def model(normal):
    model = parsed(VARYING)
    for name, shape in (("w", (8, 8)), ("table", (1000, 8))):
        model.graph.initializer.append(numpy_helper.from_array(normal(*shape) / 3, name))
    return model


def test_a_kernel_of_fixed_size_may_read_at_a_varying_place(model, normal, sources_used, monkeypatch):
    monkeypatch.setattr(chaining, "_FEWEST_KERNELS", 1)
    del model.graph.output[:2]
    with armpy.load(model, ["cl"], {"cl": {"schedule": "gpu"}}) as net:
        for length in (5, 7):
            feeds = {"x": normal(2, length, 8)}
            assert_close(net.run(feeds).values(), session(model).run(None, feeds))
    assert [source.template for source in sources_used] == ["chain"]


def test_one_chain_serves_many_sizes_until_they_are_large(model, normal, sources_used):
    oracle = session(model)

    def templates_for(*shapes):
        sources_used.clear()
        for shape in shapes:
            feeds = {"x": normal(*shape, 8)}
            assert_close(net.run(feeds).values(), oracle.run(None, feeds))
        return {source.template for source in sources_used}

    with armpy.load(model, ["cl"], {"cl": {"schedule": "cpu"}}) as net:
        assert templates_for((3, 20)) == {"chain"}
        assert templates_for((2, 9), (3, 17), (2, 25)) == set()
        assert templates_for((5, 200)) <= {"chain"}
        assert "product_cpu" in templates_for((2000, 900))


def test_a_shared_chain_does_not_serve_sizes_whose_arena_is_large(normal, monkeypatch):
    hardware = open_hardware("cpu", None)
    monkeypatch.setitem(vars(hardware), "target", replace(hardware.target, compute_units=2))
    monkeypatch.setattr(chaining, "_MOST_ARENA_BYTES", 1 << 20)
    body = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(7))
    model = parsed(f"test (float[N, 64] x0) => (float[N, 64] x7) {{ {body} }}")
    model.graph.initializer.append(numpy_helper.from_array(normal(64, 64) / 8, "w"))
    with armpy.load(model, ["cl"], {"cl": {"device": "cpu"}}) as net:
        for rows, workloads in ((1100, 1), (3000, 7)):
            feeds = {"x0": normal(rows, 64)}
            assert_close(net.run(feeds).values(), session(model).run(None, feeds), 1e-4)
            assert len(tools.inspect(net, feeds).workloads) == workloads


@pytest.mark.parametrize("workers", [2, 5])
@pytest.mark.parametrize("thread_limit", [None, 1])
def test_workers_share_the_steps_whatever_threads_they_get(
    workers, thread_limit, normal, sources_used, monkeypatch
):
    hardware = open_hardware("cpu", None)
    monkeypatch.setitem(vars(hardware), "target", replace(hardware.target, compute_units=workers))
    b = armpy.GraphBuilder()
    x = b.input("x", (1, 41, 37, 24))
    for _ in range(4):
        spread = b.conv2d(x, normal(24, 3, 3, 1) / 3, groups=24, pads=((1, 1), (1, 1)))
        x = b.tanh(b.add(b.conv2d(spread, normal(24, 1, 1, 24) / 5), x))
    graph = b.build({"y": x})
    options = {"cl": {"device": "cpu", "thread_limit": thread_limit}}
    with armpy.load(graph, ["cl"], options) as net, armpy.load(graph, ["ref"]) as reference:
        # New data each time, so that a step that ran early would find the wrong operands.
        for _ in range(30):
            feeds = {"x": normal(1, 41, 37, 24)}
            assert_same_results(net.run(feeds), reference.run(feeds), 1e-4)
    assert [source.template for source in sources_used] == ["chain"]
    assert dict(sources_used[0].settings)["workers"] == workers


def test_tools_see_the_layers_of_a_chain(normal):
    b = armpy.GraphBuilder()
    graph = b.build({"y": layers(b, b.input("x", (2, 8)), normal, 7)})
    with armpy.load(graph, ["cl"]) as net, armpy.load(graph, ["ref"]) as reference:
        assert (
            len(tools.profile(net, runs=1).workloads) == tools.compare(net, reference).tensors_compared == 7
        )
        assert [workload.op for workload in tools.inspect(net).workloads] == ["chain"]


def test_chains_can_be_turned_off(normal, sources_used):
    b = armpy.GraphBuilder()
    graph = b.build({"y": layers(b, b.input("x", (2, 8)), normal, 7)})
    with armpy.load(graph, ["cl"], {"cl": {"chains": False}}) as net:
        net.run({"x": normal(2, 8)})
    assert len(sources_used) == 7


@pytest.mark.sweep
@pytest.mark.rotating(8)
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_keep_their_results(seed, schedule, monkeypatch):
    monkeypatch.setattr(chaining, "_FEWEST_KERNELS", 1)
    random = np.random.default_rng([1, seed])
    graph = RandomGraph(random).build()
    feeds = random_feeds(graph, random)
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule}}) as net:
        assert_same_results(net.run(feeds), interpret(graph, feeds), 1e-9)


@pytest.mark.sweep
@pytest.mark.rotating(8)
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_any_kernel_can_be_a_step(schedule, precision, seed, monkeypatch):
    monkeypatch.setattr(chaining, "_FEWEST_KERNELS", 1)
    report = check("cl", {"schedule": schedule}, precision, sample=9, seed=seed)
    assert report.ok, str(report)


@pytest.mark.sweep
@pytest.mark.rotating(8)
@pytest.mark.parametrize("seed", range(16))
def test_any_kernel_can_be_shared_among_cores(seed, monkeypatch):
    monkeypatch.setattr(chaining, "_FEWEST_KERNELS", 1)
    monkeypatch.setattr(chaining, "_MOST_CPU_WORK", 0)
    report = check("cl", {"device": "cpu"}, sample=12, seed=seed)
    assert report.ok, str(report)
    random = np.random.default_rng([2, seed])
    graph = RandomGraph(random).build()
    feeds = random_feeds(graph, random)
    with armpy.load(graph, ["cl"], {"cl": {"device": "cpu"}}) as net:
        assert_same_results(net.run(feeds), interpret(graph, feeds), 1e-9)


@pytest.mark.sweep
def test_a_frame_of_a_speech_enhancer_is_one_launch(models, normal, sources_used):
    path = models / "gtcrn_simple.onnx"
    with armpy.load(path, ["cl"], {"cl": {"schedule": "cpu"}}) as net:
        feeds = {name: normal(*info.shape) for name, info in net.inputs.items()}
        for actual, expected in zip(net.run(feeds).values(), peers.onnxruntime(path, feeds)(), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    assert [source.template for source in sources_used] == ["chain"]


@pytest.mark.sweep
def test_a_frame_of_a_voice_detector_is_one_launch(models, normal, sources_used):
    """Its length is symbolic."""
    path = models / "silero_vad.onnx"
    feeds = {"input": normal(1, 576), "state": normal(2, 1, 128), "sr": np.array(16000)}
    with armpy.load(path, ["cl"], {"cl": {"schedule": "cpu"}}) as net:
        assert_close(net.run(feeds).values(), peers.onnxruntime(path, feeds)(), 1e-4)
    assert [source.template for source in sources_used] == ["chain"]
