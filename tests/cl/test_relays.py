"""Several of a GPU's kernels as one launch. Those that run need NVIDIA's GPU, or Oclgrind."""

from dataclasses import replace

import numpy as np
import pytest
from armpy_cl.device.hardware import open_hardware
from armpy_cl.fusion import chaining, relaying, rewrite
from armpy_cl.kernels import launches_of
from armpy_cl.target import Target
from cl.test_chains import every_kind_of_kernel
from decoders import Shape, decoder, feedback
from onnx_reader.oracle import assert_close, parsed, session
from passes.interpreter import assert_same_results

import armpy_core as armpy

GPU = Target(
    False, 16, 16, 100, 1024, 48 << 10, is_hopper=True, passes_probe=lambda feature: feature == "relays"
)
OPTIONS = {"cl": {"schedule": "gpu"}}


@pytest.fixture
def no_relays():
    """In place of the one that turns them off."""


@pytest.fixture(autouse=True)
def no_chains(monkeypatch):
    """They would take kernels as small as these."""
    monkeypatch.setattr(chaining, "_FEWEST_KERNELS", 10**6)


def planned(graph, target=GPU):
    nodes = [node for node in rewrite(graph, target).nodes if node.op != "reshape"]
    return [launch for node in nodes for launch in launches_of(node, target)]


def blocks(normal, count, side=12, channels=16):
    """Each is a residual block with squeeze-and-excite."""
    b = armpy.GraphBuilder()
    x = b.input("x", (1, side, side, channels))
    for _ in range(count):
        y = b.tanh(b.conv2d(x, normal(channels, 3, 3, channels) / 12, pads=((1, 1), (1, 1))))
        gate = b.softmax(b.reduce_mean(y, axes=[1, 2]))
        x = b.add(b.conv2d(b.max_pool2d(b.mul(y, gate), window=(1, 1)), normal(channels, 1, 1, channels)), x)
    return b.build({"y": x})


def test_repeated_blocks_share_a_program(normal):
    graph = blocks(normal, 12)
    launches, apart = planned(graph), planned(graph, replace(GPU, without=frozenset({"relays"})))
    assert "relay" not in {launch.source.template for launch in apart}
    assert len(launches) <= len(apart) // 4
    assert len({launch.source for launch in launches}) <= 3
    assert sum(launch.groups[0] for launch in launches) == sum(np.prod(launch.groups) for launch in apart)


def test_large_kernels_are_launched_alone(normal):
    assert "relay" not in {launch.source.template for launch in planned(blocks(normal, 1, 1000, 64))[:3]}


@pytest.mark.usefixtures("relays")
def test_inputs_that_outgrow_a_relay_get_another_plan(normal, sources_used, monkeypatch):
    monkeypatch.setattr(relaying, "_MOST_WORK", -(-2048 // open_hardware(None, None).target.compute_units))
    model = parsed("g (float[n, 8] x) => (float[n, 8] y) { a = Softmax(x) b = Softmax(a) y = Softmax(b) }")
    with armpy.load(model, ["cl"], OPTIONS) as net:
        for rows, is_relay in ((16, True), (600, False)):
            sources_used.clear()
            feeds = {"x": normal(rows, 8)}
            assert_close(net.run(feeds).values(), session(model).run(None, feeds))
            assert {source.template for source in sources_used} == {"relay" if is_relay else "rows"}


def test_a_plainer_target_launches_them_apart(normal):
    node = next(node for node in rewrite(blocks(normal, 1), GPU).nodes if node.op == "relay")
    assert len(launches_of(node, replace(GPU, largest_group=32))) == len(node.attrs["planned"].steps)


@pytest.mark.usefixtures("relays")
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_step_sees_what_those_before_it_wrote(normal, precision, sources_used):
    graph = blocks(normal, 2)
    with armpy.load(graph, ["cl"], OPTIONS, precision) as net, armpy.load(graph, ["ref"]) as ref:
        # New data each time, so that a step that ran early would find the wrong operands.
        for _ in range(3 if "Oclgrind" in net.backends["cl"] else 300):
            feeds = {"x": normal(1, 12, 12, 16)}
            assert_same_results(net.run(feeds), ref.run(feeds), 1e-5 if precision == "float32" else 5e-3)
    assert "relay" in {source.template for source in sources_used}


@pytest.mark.usefixtures("relays")
def test_every_kind_of_kernel_can_be_a_step(normal, sources_used):
    graph, feeds = every_kind_of_kernel(normal)
    with armpy.load(graph, ["cl"], OPTIONS) as net, armpy.load(graph, ["ref"]) as ref:
        for _ in range(2):
            assert_same_results(net.run(feeds), ref.run(feeds), 1e-4)
    assert "relay" in {source.template for source in sources_used}


@pytest.mark.usefixtures("relays")
def test_a_decoder_s_steps_follow_its_length(sources_used):
    shape = Shape(width=64, hidden=96, layers=2, heads=4, kv_heads=2, vocabulary=50, positions=400)
    model = decoder(shape, 0)
    with armpy.load(model, ["cl"], OPTIONS) as net, armpy.load(model, ["ref"]) as ref:
        streams, total = [each.stream(feedback(shape)) for each in (net, ref)], 0
        for new in [5, *[1] * (3 if "Oclgrind" in net.backends["cl"] else 390)]:
            total += new
            feeds = {"input_ids": [np.arange(total - new, total) % 50], "attention_mask": [[1] * total]}
            assert_same_results(*(stream.run(feeds) for stream in streams), 1e-4)
    assert "relay" in {source.template for source in sources_used}
