"""A weight is held twice while it is packed, so the order decides a process's peak memory."""

from armpy_cl.device import network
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
