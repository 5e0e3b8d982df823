"""Files that ONNX Runtime's own optimizers and quantizers write, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_reader.oracle import assert_close, declared, model_of, noise, run, session
from onnx_reader.test_real_models import cl_in_the_sweep, downloaded, tokens
from onnxruntime import quantization

import armpy_core as armpy
from armpy_core import tools

Level = onnxruntime.GraphOptimizationLevel


def operators(path):
    return {f"{node.domain}.{node.op_type}".lstrip(".") for node in onnx.load(path).graph.node}


def assert_has(path, names):
    assert {f"com.microsoft.{name}" for name in names.split()} <= operators(path)


def optimized(source, target, level=Level.ORT_ENABLE_EXTENDED):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.graph_optimization_level = str(target), level
    options.log_severity_level = 4
    onnxruntime.InferenceSession(source, options)
    return target


def saved(path, nodes, feeds, outputs, constants):
    model = model_of(nodes, feeds, outputs, constants, opset=17)
    for value, array in zip(model.graph.output, session(model).run(None, feeds), strict=True):
        value.CopyFrom(declared(value.name, array))
    onnx.save(model, path)
    return path


IMAGE = {"x": noise(1, 16, 8, 8)}


@pytest.fixture
def classifier(tmp_path):
    make, padded = helper.make_node, {"pads": [1] * 4}
    nodes = [
        make("Conv", ["x", "w0", "b0"], ["c0"], **padded),
        make("Relu", ["c0"], ["a0"]),
        make("MaxPool", ["a0"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        make("Conv", ["pooled", "w1", "b0"], ["c1"], **padded),
        make("HardSigmoid", ["c1"], ["a1"]),
        make("Add", ["a1", "pooled"], ["sum"]),
        make("Flatten", ["sum"], ["flat"]),
        make("Gemm", ["flat", "w2", "b0"], ["g"], transB=1),
        make("LeakyRelu", ["g"], ["y"], alpha=0.2),
    ]
    weights = {f"w{i}": noise(16, 16, 3, 3, seed=i) / 12 for i in range(2)}
    weights |= {"w2": noise(16, 256) / 16, "b0": noise(16) / 4}
    return saved(tmp_path / "plain.onnx", nodes, IMAGE, ["y"], weights)


def statically_quantized(source, target, **options):
    class Samples(quantization.CalibrationDataReader):
        waiting = iter([IMAGE])

        def get_next(self):
            return next(self.waiting, None)

    # Without VNNI, ONNX Runtime's products of 8-bit weights saturate.
    quantization.quantize_static(source, target, Samples(), reduce_range=True, **options)
    return target


@cl_in_the_sweep
def test_a_convolutional_network_at_the_extended_level(classifier, tmp_path, backend):
    path = optimized(classifier, tmp_path / "extended.onnx")
    assert_has(path, "FusedConv FusedGemm")
    assert_close(run(path, IMAGE, backend), session(path).run(None, IMAGE))


@pytest.mark.parametrize("kind", ["QUInt8", "QInt16"])
@cl_in_the_sweep
def test_a_network_quantized_with_contributed_operators(classifier, tmp_path, backend, kind):
    path = statically_quantized(
        classifier,
        tmp_path / "contrib.onnx",
        per_channel=True,
        activation_type=quantization.QuantType[kind],
        extra_options={"UseQDQContribOps": True},
    )
    assert_has(path, "QuantizeLinear DequantizeLinear")
    # A tie that rounds the other way moves a result by one step.
    assert_close(
        run(path, IMAGE, backend), session(path).run(None, IMAGE), 1 / 100 if kind == "QUInt8" else 1e-4
    )


def test_a_quantized_network_in_channels_last_order(classifier, tmp_path):
    kind = {
        "activation_type": quantization.QuantType.QUInt8,
        "quant_format": quantization.QuantFormat.QOperator,
    }
    source = statically_quantized(classifier, tmp_path / "quantized.onnx", **kind)
    path = optimized(source, tmp_path / "all.onnx", Level.ORT_ENABLE_ALL)
    assert_has(path, "QLinearConv")
    assert_close(run(path, IMAGE), session(path).run(None, IMAGE), 1 / 100)


@pytest.mark.parametrize(("direction", "per_channel"), [("forward", False), ("bidirectional", True)])
@cl_in_the_sweep
def test_a_dynamically_quantized_lstm(tmp_path, backend, direction, per_channel):
    count, feeds = 1 + (direction == "bidirectional"), {"x": noise(12, 2, 20), "lengths": np.int32([12, 7])}
    weights = {"w": noise(count, 64, 20) / 5, "r": noise(count, 64, 16) / 5, "b": noise(count, 128) / 5}
    node = helper.make_node(
        "LSTM", ["x", *weights, "lengths"], ["y", "h", "c"], hidden_size=16, direction=direction
    )
    plain, path = (
        saved(tmp_path / "plain.onnx", [node], feeds, node.output, weights),
        tmp_path / "dynamic.onnx",
    )
    quantization.quantize_dynamic(plain, path, per_channel=per_channel, reduce_range=True)
    assert_has(path, "DynamicQuantizeLSTM")
    # ONNX Runtime rounds the hidden state to 1/255 of its range in each step, and armpy does not.
    assert_close(run(path, feeds, backend), session(path).run(None, feeds), 1 / 255)


def test_a_layout_private_to_one_processor_is_refused_with_the_cure():
    node = helper.make_node("ReorderInput", ["x"], ["y"], domain="com.microsoft.nchwc")
    model = model_of([node], IMAGE, ["y"])
    model.opset_import.append(helper.make_opsetid(node.domain, 1))
    with pytest.raises(armpy.UnsupportedError, match=r"one processor.*nchwc.*ORT_ENABLE_EXTENDED"):
        armpy.load(model, backends=["ref"])


def test_the_highest_level_runs_or_is_refused_with_the_cure(classifier, tmp_path):
    """Which layout ONNX Runtime chooses depends on the processor."""
    path = optimized(classifier, tmp_path / "all.onnx", Level.ORT_ENABLE_ALL)
    if any("nchwc" in name for name in operators(path)):
        with pytest.raises(armpy.UnsupportedError, match="ORT_ENABLE_EXTENDED") as refusal:
            armpy.load(path, backends=["ref"])
        assert str(refusal.value).count("\n") == 1
    else:
        assert_close(run(path, IMAGE), session(path).run(None, IMAGE))


def test_the_ort_format_is_refused_with_the_cure(classifier, tmp_path):
    with pytest.raises(armpy.UnsupportedError, match=r"\.ort format: load the \.onnx file"):
        armpy.load(optimized(classifier, tmp_path / "model.ort"), backends=["ref"])


SENTENCES = [feeds | {"token_type_ids": 0 * feeds["input_ids"]} for feeds in (tokens(2, 32), tokens(1, 9))]


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """Paths by the tools that they have been through."""
    from onnxruntime.transformers import optimizer

    folder, plain = (
        tmp_path_factory.mktemp("minilm"),
        downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    )
    paths = {"plain": plain, "extended": optimized(plain, folder / "extended.onnx")}
    paths |= {name: folder / f"{name}.onnx" for name in ("fused", "dynamic")}
    optimizer.optimize_model(plain, "bert", 12, 384).save_model_to_file(str(paths["fused"]))
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(paths["fused"], paths["dynamic"], reduce_range=True, extra_options=types)
    return paths | {"dynamic": optimized(paths["dynamic"], folder / "dynamic_extended.onnx")}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("made", "names"),
    [
        ("extended", "FusedMatMul BiasGelu"),
        ("fused", "EmbedLayerNormalization Attention SkipLayerNormalization"),
    ],
)
def test_optimized_minilm(minilm, backend, made, names):
    assert_has(minilm[made], names)
    oracle = session(minilm[made])
    with armpy.load(minilm[made], backends=[backend]) as net:
        for feeds in SENTENCES:
            assert_close(net.run(feeds).values(), oracle.run(None, feeds), 1e-4)


@pytest.mark.sweep
def test_optimized_and_quantized_minilm(minilm, backend):
    assert_has(minilm["dynamic"], "QAttention DynamicQuantizeMatMul")
    (truth,), (theirs,) = (session(minilm[made]).run(None, SENTENCES[0]) for made in ("plain", "dynamic"))
    (ours,) = run(minilm["dynamic"], SENTENCES[0], backend)
    assert np.linalg.norm(ours - truth) <= 1.15 * np.linalg.norm(theirs - truth)


@pytest.mark.sweep
def test_optimized_minilm_needs_no_more_kernels_than_the_plain_one(minilm):
    def kernels(made):
        with armpy.load(minilm[made], backends=["cl"]) as net:
            return len(tools.inspect(net, SENTENCES[0]).workloads)

    plain = kernels("plain")
    assert kernels("extended") <= plain
    assert kernels("fused") <= plain + 1  # That file also sums its mask, for the lengths of the sentences.
