"""What `to_onnx` writes is valid, and means to ONNX Runtime what the graph means."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from engines.fake import Engine
from passes.interpreter import assert_same_results, interpret, random_feeds
from passes.random_graphs import RandomGraph

import armpy_core as armpy
from armpy_core.backend import fuse, hookimpl, to_onnx
from armpy_core.testing.cases import load_case, select
from armpy_core.testing.expected import expected
from armpy_core.testing.faults import difference
from armpy_core.tools.samples import random_inputs


def through_onnxruntime(graph, feeds, exact=False):
    model = to_onnx(graph, exact=exact)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its fused 8-bit kernels saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    assert [x.name for x in session.get_inputs()] == list(graph.inputs)
    results = dict(zip([y.name for y in session.get_outputs()], session.run(None, feeds), strict=True))
    assert [(name, y.shape, y.dtype) for name, y in results.items()] == [
        (name, y.shape, y.dtype) for name, y in graph.outputs.items()
    ]
    return results


def allowed(graph, feeds):
    given = {x: feeds[name] for name, x in graph.inputs.items()}
    return expected(graph.nodes, given, list(graph.outputs.values()), "float32")


def operators(model):
    return Counter(node.op_type for node in onnx.load_from_string(model).graph.node)


@pytest.mark.parametrize("part", range(8))
def test_every_case_of_the_kit_makes_the_round_trip(part):
    for name in select()[part::8]:
        graph, feeds = load_case(name)
        results = through_onnxruntime(graph, feeds, exact=True)
        for result, wanted in zip(results.values(), allowed(graph, feeds), strict=True):
            assert not difference(result, wanted), name


def test_a_quantized_layer_is_a_float_operator_in_qdq_and_within_one_step():
    written = Counter()
    for name in select(["quantized_*/"]):
        graph, feeds = load_case(name)
        (result,), (wanted,) = through_onnxruntime(graph, feeds).values(), allowed(graph, feeds)
        steps = result.astype(int)
        assert (wanted.low - steps <= 1).all() and (steps - wanted.high <= 1).all(), name
        written += operators(to_onnx(graph))
    assert written.keys() >= {"QuantizeLinear", "Conv", "Gemm", "MaxPool", "AveragePool", "Softmax"}


def test_the_usual_recurrent_layers_stay_whole():
    whole = set()
    for name in select(["lstm/", "gru/", "rnn/"]):
        graph, feeds = load_case(name)
        written = operators(to_onnx(graph)).keys() & {"LSTM", "GRU", "RNN"}
        if written and all(np.isfinite(x).all() for x in feeds.values()):
            assert_same_results(through_onnxruntime(graph, feeds), interpret(graph, feeds), 1e-5)
            whole |= written
    assert len(whole) == 3


def test_random_graphs_keep_their_meaning_in_any_order_of_axes():
    random = np.random.default_rng(0)
    for _ in range(80):
        graph = RandomGraph(random).build()
        feeds = random_feeds(graph, random)
        assert_same_results(through_onnxruntime(graph, feeds), interpret(graph, feeds), 1e-9)


def as_an_engine_writes(path):
    class TakesAll(Engine):
        @hookimpl
        def armpy_supports(self):
            return True

    files = []
    with armpy.load(path, [TakesAll(refuse=lambda graph: files.append(to_onnx(graph)))]) as net:
        net.bind(random_inputs(net))
    (file,) = files
    return file


def test_a_convolutional_network_comes_back_as_it_was_read(models, stored):
    path = models / "version-RFB-320.onnx"
    written, original = operators(as_an_engine_writes(path)), operators(path.read_bytes())
    assert all(written[op] == original[op] for op in ("Conv", "Relu", "Softmax"))
    assert written["Transpose"] <= original["Transpose"]


@pytest.mark.parametrize("name", ["vww_96_int8.tflite", "mobilenet_v2_1.0_224_quant.tflite"])
def test_onnxruntime_recognises_every_convolution_of_a_quantized_model(models, stored, tmp_path, name):
    model, options = as_an_engine_writes(models / name), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    onnxruntime.InferenceSession(model, options)
    assert operators((tmp_path / "fused.onnx").read_bytes())["QLinearConv"] == operators(model)["Conv"] > 25


def test_outputs_may_be_inputs_constants_fused_or_repeated_and_names_may_be_anything():
    b = armpy.GraphBuilder()
    x, _ = b.input("t0", [2]), b.input("unused é", [1])
    y = b.exp(b.neg(x))
    graph = b.build({"t0": x, "t1": y, "t_2": y, "copy": x, "constant": b.constant([1, 2])})
    feeds = random_feeds(graph, np.random.default_rng(0))
    fused = graph.replace([fuse("decay", graph.nodes)])
    assert_same_results(through_onnxruntime(fused, feeds), interpret(graph, feeds), 1e-6)
    with pytest.raises(armpy.UnsupportedError, match="cannot both be named 't0'"):
        to_onnx(b.build({"t0": y}))
