"""`load(..., outputs=[...])`, and `Network.metadata`."""

import numpy as np
import onnx
import pytest
from tools import tiny

import armpy_core as armpy

X = np.float32([[0, 1, 2], [3, 4, 5]])


def test_any_tensor_comes_back_in_the_order_asked(backend):
    with armpy.load(tiny.chain(), [backend], outputs=["b", "x", "a"]) as net:
        results = net.run({"x": X})
        assert net.outputs == dict.fromkeys("bxa", armpy.TensorInfo((2, 3), np.float32))
    assert list(results) == ["b", "x", "a"]
    np.testing.assert_allclose(np.stack([*results.values()]), [np.exp(-X), X, -X], rtol=1e-6)


def test_a_tensor_that_a_rewrite_would_remove_keeps_its_meaning():
    model, image = tiny.convnet(), np.ones((2, 3, 6, 6), np.float32)
    results = armpy.load(model, ["ref"], outputs=["features", "normed", "w", "two"]).run({"image": image})
    sums = results["w"].sum(axis=(1, 2, 3))
    np.testing.assert_allclose(results["features"][1, :, 0, 0], sums, rtol=1e-5)
    np.testing.assert_allclose(results["normed"][1, :, 0, 0], (sums - 1) / np.sqrt(1 + 1e-5) + 1, atol=1e-5)
    assert results["two"].tolist() == [2] * 4


def test_a_tensor_between_stages():
    results = armpy.load(tiny.data_dependent(), ["ref"], outputs=["places"]).run({"x": np.float32([1, 0, 2])})
    np.testing.assert_array_equal(results["places"], np.int64([[0, 2]]), strict=True)


def test_the_tensors_of_a_graph_are_named_after_its_nodes():
    b = armpy.GraphBuilder()
    graph = b.build({"x": b.exp(b.neg(b.input("x", (2, 3))))})
    name = graph.nodes[0].name
    results = armpy.load(graph, ["ref"], outputs=[name, "x"]).run({"x": X})
    np.testing.assert_allclose([results[name], results["x"]], [-X, np.exp(-X)], rtol=1e-6)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["feature"], "Similar names: 'features'"),
        (["conv"], "node of that name computes 'features'"),
        ("features", "a list of at least one"),
        ([], "a list of at least one"),
    ],
)
def test_a_wrong_name_gets_a_hint(outputs, message):
    with pytest.raises(armpy.InputError, match=message):
        armpy.load(tiny.convnet(), ["ref"], outputs=outputs)


def test_metadata():
    model = tiny.chain()
    onnx.helper.set_model_props(model, {"author": "Zoë"})
    assert armpy.load(model, ["ref"]).metadata == {"author": "Zoë"}


def test_metadata_gives_an_onnx_model_no_signature():
    model = tiny.chain()
    onnx.helper.set_model_props(model, {"signature": "serve"})
    with pytest.raises(armpy.InputError, match="only TFLite files"):
        armpy.load(model, ["ref"], signature="serve")
