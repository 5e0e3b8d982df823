"""Recurrent layers, TopK and NonMaxSuppression as operators, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper
from onnx_reader.oracle import assert_agrees, assert_close, model_of, noise, one_node, session

import armpy_core as armpy
from armpy_core.backend.opened import Backend
from armpy_core.tools import inspect

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WAYS = {
    "ref": {"ref": {}},
    "unrolled": {"ref": {"decline": ["rnn", "gru", "lstm"]}},
    "cpu": {"cl": {"schedule": "cpu"}},
    "gpu": {"cl": {"schedule": "gpu"}},
}


def run_with(options, model, feeds):
    with armpy.load(model, list(options), options=options) as net:
        return list(net.run(feeds).values())


def layer(op_type, steps, batch, units, *rest, direction="bidirectional", **attributes):
    count, width = 1 + (direction == "bidirectional"), GATES[op_type] * units
    weights = noise(count, width, 3), noise(count, width, units, seed=1) / np.float32(2 * units**0.5)
    attributes |= {"hidden_size": units, "direction": direction, "outputs": 2 + (op_type == "LSTM")}
    return one_node(op_type, noise(steps, batch, 3), *weights, noise(count, 2 * width), *rest, **attributes)


@pytest.mark.sweep
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("op_type", "attributes"), [("GRU", {"linear_before_reset": 1}), ("LSTM", {})])
def test_a_long_sequence(op_type, attributes, way):
    """In the GPU schedule, it takes several rounds."""
    model, feeds = layer(op_type, 301, 2, 130, np.int32([301, 170]), noise(2, 2, 130), **attributes)
    assert_close(run_with(WAYS[way], model, feeds), session(model).run(None, feeds))


@pytest.mark.parametrize("way", ["ref", "unrolled"])
@pytest.mark.parametrize(
    ("name", "alpha", "beta"),
    [
        *((name, [], []) for name in ("Relu", "Sigmoid", "Softsign", "Softplus")),
        *((name, [0.3], []) for name in ("LeakyRelu", "ThresholdedRelu", "Elu")),
        *((name, [0.3], [0.6]) for name in ("HardSigmoid", "Affine", "ScaledTanh")),
    ],
)
def test_each_direction_has_its_own_activation(name, alpha, beta, way):
    given = {"activation_alpha": alpha or None, "activation_beta": beta or None}
    model, feeds = layer("RNN", 4, 2, 5, activations=["Tanh", name], **given)
    assert_close(run_with(WAYS[way], model, feeds), session(model).run(None, feeds))


@pytest.mark.parametrize(("op_type", "backend"), [*((op_type, "ref") for op_type in GATES), ("LSTM", "cl")])
def test_a_plan_does_not_grow_with_the_sequence(op_type, backend):
    def ops(steps):
        with armpy.load(layer(op_type, steps, 1, 8)[0], [backend]) as net:
            return [workload.op for workload in inspect(net).workloads]

    assert ops(5) == ops(5000)


def assert_one_plan_serves(model, shapes, way, monkeypatch):
    for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim[:2]):
        dim.dim_param = f"size{axis}"
    plans, rewrite = [], Backend.rewrite
    monkeypatch.setattr(Backend, "rewrite", lambda *arguments: plans.append(1) or rewrite(*arguments))
    with armpy.load(model, list(WAYS[way]), options=WAYS[way]) as net:
        for shape in shapes:
            feeds = {"x": noise(*shape)}
            assert_close(net.run(feeds).values(), session(model).run(None, feeds))
    assert len(plans) == 1


@pytest.mark.parametrize("way", ["ref", "cpu", "gpu"])
def test_one_plan_serves_many_lengths_and_batches(way, monkeypatch):
    model, _ = layer("LSTM", 9, 3, 130)
    assert_one_plan_serves(model, [(150, 3, 3), (90, 2, 3), (400, 5, 3)], way, monkeypatch)


@pytest.mark.parametrize("way", ["ref", "cpu", "gpu"])
def test_one_plan_ranks_rows_of_many_lengths(way, monkeypatch):
    model, _ = one_node("TopK", noise(2, 9), np.int64([7]), outputs=2)
    assert_one_plan_serves(model, [(3, 300), (2, 129), (9, 2001)], way, monkeypatch)


def test_no_steps_leave_the_first_state():
    h = noise(2, 3, 4)
    y, last = run_with({"ref": {}}, *layer("GRU", 0, 3, 4, None, h))
    assert y.shape == (0, 2, 3, 4)
    np.testing.assert_array_equal(last, h)


@pytest.mark.parametrize("way", ["ref", "cpu", "gpu"])
@pytest.mark.parametrize(("shape", "axis", "k"), [((2, 3000), -1, 500), ((3, 40, 2), 1, 40), ((2, 9), 1, 0)])
def test_top_k(shape, axis, k, way):
    for largest in (0, 1):
        x = np.round(30 * noise(*shape))
        model, feeds = one_node("TopK", x, np.int64([k]), axis=axis, largest=largest, outputs=2)
        assert_close(run_with(WAYS[way], model, feeds), session(model).run(None, feeds), tolerance=0)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("most", [0, 5, 2**63 - 1])
@pytest.mark.parametrize("least", [None, 0.3, 9])
def test_non_max_suppression(least, most, centred, backend):
    feeds = {"boxes": np.abs(noise(2, 50, 4)), "scores": noise(2, 3, 50), "overlap": np.float32([0.2])}
    feeds |= {} if least is None else {"least": np.float32([least])}
    inputs = ["boxes", "scores", "most", *list(feeds)[2:]]
    node = helper.make_node("NonMaxSuppression", inputs, ["y"], center_point_box=centred)
    assert_agrees(model_of([node], feeds, ["y"], {"most": np.int64([most])}), feeds, backend)
