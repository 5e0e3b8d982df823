"""Weights are kept in one form, once for all bindings, and no longer than they are needed."""

import tracemalloc

import numpy as np
import pytest

import armpy_core as armpy
from armpy_core.backend import Device
from memory.graphs import filled

CHANNELS = 256
WEIGHT_BYTES = CHANNELS * CHANNELS * 9 * 4


def normalized_convolution():
    b = armpy.GraphBuilder()
    weights = np.ones((CHANNELS, CHANNELS, 3, 3), np.float32)
    y = b.conv2d(b.input("x", [1, CHANNELS, 3, 3]), weights, layout="NCHW")
    return b.build({"y": b.batch_norm(y, *np.full((4, CHANNELS), 2, np.float32), axis=1)})


@pytest.fixture
def array_bytes():
    """The size of the NumPy arrays that were made during the test and are still alive."""
    arrays_only = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    yield lambda: sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(arrays_only).traces)
    tracemalloc.stop()


def test_the_steps_towards_the_packed_weights_are_not_kept(backend, array_bytes):
    graph = normalized_convolution()
    armpy.load(graph, [backend]).close()
    tracemalloc.start()
    with armpy.load(graph, [backend]) as net:
        bindings = [net.bind({"x": filled(net, "x")}) for _ in range(3)]
        assert len({io.run()["y"].tobytes() for io in bindings}) == 1
        # Transposed and scaled weights would each add as much again, and so would each binding's own.
        assert array_bytes() < 1.5 * WEIGHT_BYTES
    assert array_bytes() < 0.1 * WEIGHT_BYTES


def test_bindings_share_what_a_backend_prepared(backend, monkeypatch):
    made, prepared = [], Device.prepared

    def noting(device, constant, prepare, form=None):
        return prepared(device, constant, lambda value: (made.append(form), prepare(value))[1], form)

    monkeypatch.setattr(Device, "prepared", noting)
    with armpy.load(normalized_convolution(), [backend]) as net:
        assert made
        made.clear()
        for io in [net.bind({"x": filled(net, "x")}) for _ in range(3)]:
            io.replace({"x": filled(net, "x")})
            io.run()
    assert not made


def test_a_file_s_weights_are_not_kept_beside_their_packed_form(backend, array_bytes, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[1, {CHANNELS}, 3, 3] x) => (float[1, {CHANNELS}, 1, 1] y) {{ y = Conv(x, w) }}""")
    weights = np.ones((CHANNELS, CHANNELS, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    armpy.load(tmp_path / "model.onnx", [backend]).close()
    tracemalloc.start()
    with armpy.load(tmp_path / "model.onnx", [backend]) as net:
        assert (net.run({"x": np.ones((1, CHANNELS, 3, 3), np.float32)})["y"] == 9 * CHANNELS).all()
        assert tracemalloc.get_traced_memory()[0] < 1.5 * WEIGHT_BYTES
    assert array_bytes() < 0.1 * WEIGHT_BYTES
