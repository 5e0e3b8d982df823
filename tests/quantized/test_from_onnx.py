"""Both of ONNX's quantized forms give whole layers, which keep the integers that the floats would give."""

import numpy as np
import pytest
from onnx import helper
from onnx_reader.oracle import assert_close, noise, parsed, run, session
from quantized.backends import Resizes, run_whole
from quantized.onnx_models import FEEDS, FORMS, between_quantizers, classifier

import armpy_core as armpy

IMAGE, BORDER = (2, 4, 7, 6), [1, 1, 1, 1]


def form(layer, op_type, *shapes, **settings):
    return pytest.param(layer, op_type, shapes, settings, id=f"{op_type}-{'-'.join(settings)}")


LAYERS = [
    form("conv2d", "Conv", IMAGE, (6, 4, 3, 2), weights_axis=0, others=[noise(6)], pads=[1, 0, 2, 1]),
    form("conv2d", "Conv", IMAGE, (6, 2, 3, 3), group=2, strides=[2, 1], auto_pad="SAME_LOWER"),
    form("conv2d", "Conv", (2, 4, 19), (5, 4, 3), weights_axis=0, dilations=[2]),
    form("matmul", "MatMul", (2, 5, 9), (9, 7), weights_axis=1),
    form("matmul", "MatMul", (2, 3, 5, 9), (3, 9, 7)),
    form("matmul", "Gemm", (9, 5), (7, 9), weights_axis=0, others=[noise(1, 7)], transA=1, transB=1),
    form("add", "Add", IMAGE, (4, 1, 1)),
    form("add", "Sum", IMAGE, IMAGE),
    form("sub", "Sub", (6,), IMAGE),
    form("mul", "Mul", IMAGE, IMAGE),
    form("concat", "Concat", IMAGE, (2, 1, 7, 6), IMAGE, axis=-3),
    form("max_pool2d", "MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    form("max_pool2d", "MaxPool", (2, 4, 19), kernel_shape=[3], pads=[1, 1]),
    form("average_pool2d", "AveragePool", IMAGE, kernel_shape=[3, 3], pads=BORDER),
    form("average_pool2d", "AveragePool", IMAGE, kernel_shape=[3, 3], pads=BORDER, count_include_pad=1),
    form("average_pool2d", "AveragePool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    form("mean", "GlobalAveragePool", (2, 16, 3, 3)),
    form("mean", "ReduceMean", IMAGE, others=[np.array([-1, 1])], keepdims=0),
    form("softmax", "Softmax", IMAGE, axis=1),
    form("softmax", "Softmax", (9, 2, 3), opset=12),
    *(
        form("activation", name, IMAGE)
        for name in ("Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Elu")
    ),
    form("activation", "LeakyRelu", IMAGE, alpha=0.3),
    form("activation", "Elu", IMAGE, alpha=0.3),
    form("activation", "Gelu", IMAGE),
    form("activation", "Gelu", IMAGE, approximate="tanh"),
]
WITHOUT_A_LAYER = [
    form("", "Conv", (1, 2, 4, 4, 4), (3, 2, 2, 2, 2)),
    form("", "Conv", IMAGE, (4, 4, 1, 1), weights_axis=1),
    form("", "MatMul", (9,), (9, 70)),
    form("", "Gemm", (5, 9), (9, 7), alpha=0.5),
    form("", "Gemm", (5, 9), (9, 7), others=[noise(5, 7)]),
    form("", "Sum", IMAGE, IMAGE, IMAGE),
    form("", "ReduceMax", IMAGE, noop_with_empty_axes=1),
    form("", "HardSigmoid", IMAGE, beta=0.4),
    form(
        "",
        "AveragePool",
        IMAGE,
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=BORDER,
        count_include_pad=1,
        ceil_mode=1,
    ),
]


def assert_as_onnx_runtime(y, model, feeds):
    """It sums in floats, so a result near a tie may fall to the other side."""
    (expected,) = session(model).run(["y"], feeds)
    errors = np.abs(y.astype(int) - expected)
    assert (y.shape, y.dtype) == (expected.shape, expected.dtype)
    assert errors.max() <= 1 and errors.mean() < 0.03 and len(np.unique(y)) > 3


@pytest.mark.parametrize(("seed", "clamp"), [(0, None), (1, "Relu"), (2, "Clip")])
@pytest.mark.parametrize(("layer", "op_type", "shapes", "settings"), LAYERS)
def test_an_operator_between_quantizers_is_one_layer(layer, op_type, shapes, settings, seed, clamp):
    clamp = None if op_type == "Relu" else clamp
    model, feeds = between_quantizers(op_type, shapes, seed, clamp, **settings)
    (y,), ops = run_whole(model, feeds)
    assert [op for op in ops if op != "transpose"] == [f"quantized_{layer}"]
    assert_as_onnx_runtime(y, model, feeds)
    np.testing.assert_array_equal(run(model, feeds)[0], y, strict=True)

    # Where the floats are wanted too they are computed once, and quantizing them gives the same integers.
    model.graph.output.append(helper.make_empty_tensor_value_info("real"))
    (from_floats, _), ops = run_whole(model, feeds)
    assert "quantize" in ops or op_type == "Relu"
    np.testing.assert_array_equal(from_floats, y, strict=True)


@pytest.mark.parametrize(("layer", "op_type", "shapes", "settings"), WITHOUT_A_LAYER)
def test_a_form_that_no_layer_has_runs_in_pieces(layer, op_type, shapes, settings):
    model, feeds = between_quantizers(op_type, shapes, 0, **settings)
    (y,), ops = run_whole(model, feeds)
    assert not [op for op in ops if op.startswith("quantized_")]
    assert_as_onnx_runtime(y, model, feeds)


@pytest.mark.parametrize("clamp", [None, "Clip"])
@pytest.mark.parametrize("keeps_scale", [False, True])
@pytest.mark.parametrize(
    ("op_type", "settings", "first"),
    [
        ("GlobalMaxPool", {}, "reduce_max"),
        ("ReduceMax", {"others": [np.array([-1])], "keepdims": 0}, "reduce_max"),
        ("ReduceMax", {"opset": 13, "axes": [0, 2]}, "reduce_max"),
        ("ReduceMax", {}, "reduce_max"),
        ("ReduceMean", {}, "quantized_mean"),
    ],
)
def test_a_reduction_stays_in_bytes(op_type, settings, first, keeps_scale, clamp):
    model, feeds = between_quantizers(op_type, [(3, 9, 1, 3)], 0, clamp, **settings)
    if keeps_scale:
        model.graph.node[-1].input[1:] = model.graph.node[0].input[1:]
    (y,), ops = run_whole(model, feeds)
    rescales = first == "reduce_max" and bool(clamp or not keeps_scale)
    assert ops == [first, *["quantized_activation"] * rescales]
    np.testing.assert_array_equal(y, session(model).run(["y"], feeds)[0], strict=True)


@pytest.mark.parametrize("name", FORMS)
def test_nothing_loose_lies_between_the_layers_of_a_quantized_network(tmp_path, name):
    path = classifier(tmp_path, name)
    results, ops = run_whole(path, FEEDS)
    loose = [op for op in ops if not op.startswith("quantized_")]
    assert loose == ["quantize", "transpose", *["max_pool2d"] * (name == "QLinear"), "dequantize"]
    assert_close(results, session(path).run(None, FEEDS), tolerance=2 / 255)
    np.testing.assert_array_equal(results, run(path, FEEDS))


def test_the_casts_that_pytorch_exports_do_not_part_layers():
    model = parsed("""test (uint8[2, 64] x) => (uint8[2, 64] y) <float s = {0.02}, uint8 z = {100}> {
        a = DequantizeLinear(x, s, z)
        b = Tanh(a)
        c = QuantizeLinear(b, s, z)
        d = Cast<to = 2>(c)
        e = DequantizeLinear(d, s, z)
        f = Add(e, a)
        y = QuantizeLinear(f, s, z)
    }""")
    feeds = {"x": np.arange(0, 256, 2, np.uint8).reshape(2, 64)}
    (y,), ops = run_whole(model, feeds)
    assert ops == ["quantized_activation", "quantized_add"]
    assert_as_onnx_runtime(y, model, feeds)


@pytest.mark.parametrize("name", FORMS)
def test_one_plan_serves_many_sizes(tmp_path, name):
    path, backend = classifier(tmp_path, name), Resizes()
    with armpy.load(path, [backend]) as net:
        net.run({"x": noise(4, 3, 32, 32)})
        backend.questions = 0
        for shape in [(2, 3, 17, 22), (3, 3, 24, 19)]:
            feeds = {"x": noise(*shape)}
            np.testing.assert_equal(list(net.run(feeds).values()), run_whole(path, feeds)[0])
    assert not backend.questions
