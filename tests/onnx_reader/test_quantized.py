"""Models from ONNX Runtime's quantizer run on integers, and give its results."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_reader.oracle import assert_agrees, assert_close, model_of, noise, parsed, session
from onnx_reader.recording import Recorder
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from quantized.onnx_models import Calibration

import armpy_core as armpy

FEEDS = {"x": noise(2, 3, 8, 8)}


@pytest.fixture(scope="module")
def float_model(tmp_path_factory):
    model = parsed("""test (float[2, 3, 8, 8] x) => (float[2, 5] y, float[2, 5] shares) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        leaky = LeakyRelu<alpha = 0.1>(a)
        deep = Conv<pads = [1, 1, 1, 1], group = 8>(leaky, w2)
        gate = Sigmoid(deep)
        gated = Mul(gate, deep)
        sum = Add(gated, a)
        both = Concat<axis = 1>(sum, leaky)
        pooled = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(both)
        mean = GlobalAveragePool(pooled)
        flat = Flatten(mean)
        hidden = Gemm<transB = 1>(flat, w3, b3)
        y = MatMul(hidden, w4)
        shares = Softmax(y)
    }""")
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (6, 16), "b3": (6,), "w4": (6, 5)}
    model.graph.initializer.extend(numpy_helper.from_array(noise(*s) / 3, name) for name, s in shapes.items())
    del model.opset_import[1:]
    path = tmp_path_factory.mktemp("quantized") / "float.onnx"
    onnx.save(model, path)
    return path


def run_on_integers(path, backend):
    recorder = Recorder()
    with armpy.load(path, backends=[recorder, backend]) as net:
        results = list(net.run(FEEDS).values())
    assert [node.output.dtype for node in recorder.products()] == [np.int32] * 4
    return results


def assert_static_quantization(float_model, backend, form, activations, per_channel):
    path = float_model.with_name("static.onnx")
    settings = {"quant_format": form, "activation_type": activations, "per_channel": per_channel}
    # Without VNNI, ONNX Runtime's sums of full-range products saturate.
    quantization.quantize_static(float_model, path, Calibration(FEEDS), reduce_range=True, **settings)
    # A tie that rounds the other way moves a result by a step.
    graph = onnx.load(path).graph
    (step,) = (numpy_helper.to_array(x) for x in graph.initializer if x.name == graph.node[-1].input[1])
    assert_close(run_on_integers(path, backend), session(path).run(None, FEEDS), residue=2 * step)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_static_quantization(float_model, form, activations, per_channel):
    assert_static_quantization(float_model, "ref", form, activations, per_channel)


def test_static_quantization_on_cl(float_model):
    assert_static_quantization(float_model, "cl", QuantFormat.QDQ, QuantType.QInt8, per_channel=True)


def test_dynamic_quantization(float_model):
    path = float_model.with_name("dynamic.onnx")
    quantization.quantize_dynamic(float_model, path, weight_type=QuantType.QUInt8)
    assert_close(run_on_integers(path, "ref"), session(path).run(None, FEEDS), tolerance=1e-3)


def test_scales_along_the_summed_axis_stay_in_floats():
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "half"], ["left"]),
        helper.make_node("DequantizeLinear", ["w", "scales"], ["right"], axis=0),
        helper.make_node("MatMul", ["left", "right"], ["y"]),
    ]
    feeds = {"x": np.int8([[1, -2]])}
    constants = {"half": np.float32(0.5), "w": np.int8([[1, 2], [3, 4]]), "scales": np.float32([1, 10])}
    assert_agrees(model_of(nodes, feeds, ["y"], constants), feeds)


@pytest.mark.parametrize(("code", "lowest"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_4_bit_weights_in_blocks(code, lowest):
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scales", "zeros"], ["right"], axis=0, block_size=4),
        helper.make_node("MatMul", ["x", "right"], ["y"]),
    ]
    feeds = {"x": noise(2, 7)}
    model = model_of(nodes, feeds, ["y"], {"scales": noise(2, 3)})
    model.graph.initializer.append(helper.make_tensor("w", code, [7, 3], np.arange(21) % 16 + lowest))
    model.graph.initializer.append(helper.make_tensor("zeros", code, [2, 3], np.arange(6) * 3 + lowest))
    assert_agrees(model, feeds)
