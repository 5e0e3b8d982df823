"""A weight is held twice while it is packed, so the order decides a process's peak memory."""

import threading

import pytest
from armpy_cl.device import host_cores, network
from onnx import helper
from onnx_reader.oracle import assert_close, model_of, noise

import armpy_core as armpy


def test_a_heavy_weight_is_packed_ahead_of_its_turn(monkeypatch):
    sizes, upload = [], network.ClDevice._upload
    monkeypatch.setattr(network, "_HEAVY_BYTES", 1 << 20)
    monkeypatch.setattr(
        network.ClDevice, "_upload", lambda self, x, dtype: sizes.append(x.size) or upload(self, x, dtype)
    )
    weights = {f"w{i}": noise(192, 192 if i < 3 else 3072, seed=i) / 14 for i in range(4)}
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(4)]
    x = noise(8, 192)
    for _ in range(2):  # The second time its kernels are built already.
        sizes.clear()
        with armpy.load(model_of(nodes, {"x0": x}, ["x4"], weights), ["cl"]) as net:
            y = net.run({"x0": x})["x4"]
        assert_close([y], [x @ weights["w0"] @ weights["w1"] @ weights["w2"] @ weights["w3"]])
        assert len(sizes) >= 4
        assert sizes.index(max(sizes)) <= 1


@pytest.mark.parametrize("thread_limit", [None, 1])
def test_each_weight_is_packed_once_and_within_the_thread_limit(thread_limit, monkeypatch):
    packers, upload = [], network.ClDevice._upload

    def watched(self, x, dtype):
        packers.extend([threading.current_thread()] * (x.size >= 192 * 192))
        return upload(self, x, dtype)

    monkeypatch.setattr(network, "usable_cores", lambda: 4)
    monkeypatch.setattr(network.ClDevice, "_upload", watched)
    weights, x = {f"w{i}": noise(192, 192, seed=i) / 14 for i in range(6)}, noise(8, 192)
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i % 6}"], [f"x{i + 1}"]) for i in range(12)]
    model, expected = model_of(nodes, {"x0": x}, ["x12"], weights), x
    for i in range(12):
        expected = expected @ weights[f"w{i % 6}"]
    for _ in range(2):
        packers.clear()
        with armpy.load(model, ["cl"], {"cl": {"thread_limit": thread_limit}}) as net:
            assert_close([net.run({"x0": x})["x12"]], [expected])
        assert len(packers) == 6
        assert len(set(packers)) <= (thread_limit or 4)


def test_shared_work_ends_at_a_failure_and_leaves_no_thread():
    done, before = [], threading.active_count()
    host_cores.try_each(lambda n: done.append(1 // (n - 3)), range(10), 1)
    assert len(done) == 3
    host_cores.try_each(done.append, range(100), 4)
    assert sorted(done[3:]) == list(range(100))
    assert threading.active_count() == before
