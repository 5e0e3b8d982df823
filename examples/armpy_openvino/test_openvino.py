"""`.ci/checks/openvino` runs these, since OpenVINO must not become a default backend of the other tests."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx_reader.test_random_graphs import KINDS, assert_agrees_or_shrink
from PIL import Image

import armpy_core as armpy
from armpy_core.tools import inspect

MODELS = Path(os.environ["ARMPY_TEST_MODELS"])


def noise(net):
    random = np.random.default_rng(0)
    shapes = {
        name: [size if isinstance(size, int) else 1 for size in x.shape] for name, x in net.inputs.items()
    }
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}


def litert(path, x, kernels=OpResolverType.AUTO):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


def assert_close(results, expected):
    for result, wanted in zip(results.values(), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize(
    "name",
    [
        *("version-RFB-320.onnx", "mnist.onnx", "gtcrn_simple.onnx", "trained_lstm.tflite"),
        *("vww_96_float.tflite", "face_detection_short_range.tflite", "selfie_segmentation.tflite"),
    ],
)
def test_a_model_runs_whole_and_as_in_its_own_runtime(name):
    path = MODELS / name
    with armpy.load(path, ["openvino"]) as net:
        feeds = noise(net)
        if path.suffix == ".onnx":
            assert_close(net.run(feeds), onnxruntime.InferenceSession(path).run(None, feeds))
        else:
            assert_close(net.run(feeds), litert(path, *feeds.values()))
        assert [each.op for each in inspect(net, feeds).workloads] == ["subgraph"]


@pytest.mark.parametrize("kind", KINDS.values())
def test_random_graphs_agree_with_onnxruntime(kind):
    """The kit has few mixtures of operators, and OpenVINO fuses them."""
    for seed in range(15):
        assert_agrees_or_shrink(kind(seed), ["openvino", "ref"])


def test_quantized_layers_are_taken_only_on_request():
    path = MODELS / "mobilenet_v2_1.0_224_quant.tflite"
    image = np.array(Image.open(MODELS / "inputs/coffee.png").convert("RGB").resize((224, 224)))[None]
    (expected,) = litert(path, image, OpResolverType.BUILTIN_REF)
    with pytest.raises(armpy.UnsupportedError):
        armpy.load(path, ["openvino"])
    with armpy.load(path, ["openvino"], {"openvino": {"quantized": True}}) as net:
        (scores,) = net.run(dict.fromkeys(net.inputs, image)).values()
    assert scores.argmax() == expected.argmax() == 968


def test_it_works_in_the_callers_arrays_and_follows_a_replacement():
    b = armpy.GraphBuilder()
    graph = b.build({"y": b.maximum(b.mul(b.input("x", [3]), 2), 0)})
    x, y, other = np.float32([1, -1, 2]), np.zeros(3, np.float32), np.zeros(3, np.float32)
    with armpy.load(graph, ["openvino"]) as net, net.bind({"x": x}, {"y": y}, copy="never") as io:
        x[0] = 5
        io.run()
        io.replace({"x": np.frombuffer(np.float32([np.nan, -np.inf, 1]).tobytes(), np.float32)}, {"y": other})
        io.run()
        assert io.modes == {"x": "shared", "y": "shared"}
    np.testing.assert_equal([y, other], [[10, 0, 4], [np.nan, 0, 2]])


@pytest.mark.parametrize("options", [{"device": "abacus"}, {"threads": 1}])
def test_a_wrong_option_lists_the_right_ones(options):
    with pytest.raises(armpy.InputError, match="only"):
        armpy.load(MODELS / "mnist.onnx", ["openvino"], {"openvino": options})
