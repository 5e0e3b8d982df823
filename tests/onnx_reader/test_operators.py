"""Old opsets, and combinations of attributes that the node cases lack, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_reader.oracle import assert_agrees, assert_close, model_of, noise, one_node, parsed, run, session

import armpy_core as armpy

X = noise(2, 3, 4, 5)
CHANNEL = [noise(3, seed=1), noise(3, seed=2), noise(3, seed=3), np.float32([1, 2, 3])]
ROIS = np.float32([[0.3, 0.2, 3.7, 2.9], [-2, 1, 9, 1.2]])


def case(op_type, *inputs, **attributes):
    return pytest.param(op_type, inputs, attributes, id=f"{op_type}-{attributes.get('opset', '')}")


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        case("BatchNormalization", X, *CHANNEL, opset=7),
        case(
            "BatchNormalization", X, *(np.abs(noise(3, 4, 5, seed=i)) for i in range(4)), opset=7, spatial=0
        ),
        case("Clip", X, opset=7, min=-0.5),
        case("Clip", X, None, np.float32(0.5), opset=11),
        case("Dropout", X, opset=7, ratio=0.3),
        case("Gemm", noise(3, 2), noise(4, 3), noise(4), opset=7, transA=1, transB=1, alpha=2.0, beta=0.5),
        *(
            case(name, X, opset=opset, axis=1)
            for name in ("Softmax", "LogSoftmax", "Hardmax")
            for opset in (7, 13)
        ),
        case("Pad", X, opset=7, pads=[0, 0, 1, -1, 0, 0, 2, 1], value=3.0),
        case("Pad", X, [0, 0, 2, -1, 0, 0, -1, 2], opset=11, mode="edge"),
        case("ReduceSum", X, opset=11, axes=[1, -1], keepdims=0),
        case("ReduceMean", np.int32(X * 9), opset=13, axes=[2]),
        case("ReduceLogSumExp", X * 100, opset=13, axes=[3]),
        case("ReduceL2", X, opset=7),
        case("Slice", X, opset=9, starts=[1, -3], ends=[99, -1], axes=[1, 3]),
        case("Slice", X, [-99], [-100], [2], [-1], opset=10),
        case("Split", X, opset=11, split=[1, 4], axis=-1, outputs=2),
        case("Squeeze", noise(1, 3, 1), opset=11, axes=[-1]),
        case("Unsqueeze", X, opset=11, axes=[5, 0]),
        case("TopK", np.round(X), opset=9, k=3, outputs=2),
        case("Scatter", noise(3, 3), [[1, 0, 2]], noise(1, 3), opset=9),
        case("Upsample", X, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
        case("Upsample", X, np.float32([1, 1, 2, 2]), opset=9, mode="linear"),
        case("Resize", X, np.float32([1, 1, 0.6, 1.7]), opset=10),
        case("Resize", X, np.float32([1, 1, 0.6, 1.7]), opset=10, mode="linear"),
        case("Resize", noise(1, 10), None, np.float32([1, 0.7]), opset=13),
        case("RoiAlign", X, ROIS, [1, 0], opset=10, output_height=2, output_width=3),
        case("RoiAlign", X, ROIS, [1, 0], opset=16, output_height=2, sampling_ratio=2),
        case("MaxRoiPool", X, np.hstack([np.float32([[1], [0]]), ROIS]), pooled_shape=[2, 2]),
        case("GridSample", X, noise(2, 3, 3, 2), opset=16, mode="bicubic", padding_mode="reflection"),
        case("GridSample", X, noise(2, 3, 3, 2), opset=16, padding_mode="reflection", align_corners=1),
        case("DFT", noise(2, 6, 3, 1), 8, opset=17, onesided=1),
        case("LRN", X, size=3, alpha=0.5),
        case("Pow", np.abs(X), np.int64(3)),
        case("Softplus", X * 100),
        case("GatherElements", X, np.int64(noise(1, 2, 4, 3)).clip(-4, 3), axis=2),
        case("GroupNormalization", noise(2, 4, 3), noise(2), noise(2, seed=1), opset=18, num_groups=2),
        case("Einsum", noise(2, 3, 4), noise(1, 4, 5), noise(5), equation="...ij,...jk,k->...i"),
        case("Einsum", noise(3, 2, 3), noise(2, 4), equation="iji,jk"),
        case("Einsum", noise(3), noise(4), equation="i,j->ji"),
    ],
)
def test_one_node(op_type, inputs, attributes):
    assert_agrees(*one_node(op_type, *inputs, **attributes))


def windows(count):
    """Seeded draws of an image and the attributes of a window over it, in one to three dimensions."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        rank = 1 + seed % 3
        extents = rng.integers(1, 4, rank)
        attributes = {
            "kernel_shape": extents.tolist(),
            "strides": rng.integers(1, 4, rank).tolist(),
            "dilations": rng.integers(1, 3, rank).tolist(),
            "pads": rng.integers(0, np.tile(extents, 2)).tolist(),
        }
        if seed % 4 == 3:
            del attributes["pads"], attributes["dilations"]
            attributes["strides"] = np.minimum(attributes["strides"], extents).tolist()
            attributes["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]).item()
        yield pytest.param(noise(2, 4, *rng.integers(5, 9, rank).tolist()), attributes, id=str(seed))


@pytest.mark.parametrize(("x", "window"), list(windows(24)))
def test_windows(x, window):
    extents = window["kernel_shape"]
    for group in (1, 2, 4):
        assert_agrees(*one_node("Conv", x, noise(8, 4 // group, *extents), noise(8), group=group, **window))
        weights, bias = noise(4, 3, *extents), noise(3 * group)
        assert_agrees(*one_node("ConvTranspose", x, weights, bias, group=group, **window))
    if "pads" in window:
        extra = [stride - 1 for stride in window["strides"]]
        assert_agrees(*one_node("ConvTranspose", x, weights, output_padding=extra, **window))
    for ceil_mode, flag in itertools.product((0, 1), repeat=2):
        common = {"ceil_mode": ceil_mode, "opset": 22, **window}
        assert_agrees(*one_node("MaxPool", x, outputs=2, storage_order=flag, **common))
        assert_agrees(*one_node("AveragePool", x, count_include_pad=flag, **common))
        assert_agrees(*one_node("LpPool", x, p=1 + flag, **common))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "transformation", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize(mode, transformation):
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    assert_agrees(*one_node("Resize", X, None, None, [2, 3, 7, 3], **attributes))
    assert_agrees(*one_node("Resize", X, None, np.float32([1, 1, 2, 3]), **attributes))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [
        ("RNN", 1, {}),
        ("RNN", 1, {"activations": ["LeakyRelu"], "activation_alpha": [0.3], "clip": 0.7}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1}),
        (
            "LSTM",
            4,
            {
                "activations": ["HardSigmoid", "Softsign", "Tanh"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
    ],
)
def test_recurrent(op_type, gates, attributes, direction):
    count, is_lstm = 1 + (direction == "bidirectional"), op_type == "LSTM"
    attributes = {
        key: value * count if isinstance(value, list) else value for key, value in attributes.items()
    }
    weights = [noise(count, 4 * gates, 2), noise(count, 4 * gates, 4), noise(count, 8 * gates)]
    rest = [
        np.int32([5, 2, 4]),
        noise(count, 3, 4),
        *[noise(count, 3, 4, seed=1), noise(count, 12)] * is_lstm,
    ]
    attributes |= {"hidden_size": 4, "direction": direction, "outputs": 2 + is_lstm}
    assert_agrees(*one_node(op_type, noise(5, 3, 2), *weights, *rest, **attributes))


def test_scalars_and_empty_tensors(backend):
    model = parsed("""test (float s, float[N, 3] rows)
    => (float twice, float[3] sums, float[M, 3] more) {
        twice = Add(s, s)
        zero = Constant<value_ints = [0]>()
        sums = ReduceSum<keepdims = 0>(rows, zero)
        more = Concat<axis = 0>(rows, rows)
    }""")
    assert_agrees(model, {"s": np.array(2, np.float32), "rows": noise(0, 3)}, backend)


def test_attention_of_constants():
    constants = {name: noise(1, 2, 3, 4, seed=seed) for seed, name in enumerate("qkv")}
    assert_agrees(model_of([helper.make_node("Attention", list("qkv"), ["y"])], {}, ["y"], constants, 23), {})


def test_an_empty_batch_can_be_flattened():
    assert run(*one_node("Reshape", noise(0, 3, 4), [0, -1]))[0].shape == (0, 12)


def test_float16_model(backend):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        helper.make_node("HardSwish", ["c"], ["h"]),
        helper.make_node("LayerNormalization", ["h", "scale"], ["y"]),
    ]
    feeds, constants = (
        {"x": np.float16(X)},
        {"w": np.float16(noise(4, 3, 3, 3)), "scale": np.float16(noise(5))},
    )
    assert_agrees(model_of(nodes, feeds, ["y"], constants), feeds, backend, tolerance=3e-3)


def test_sequences_inside_a_graph():
    model = parsed("""test (float[5, 2] x, int64 at)
    => (float[A, B] picked, float[C, D] joined, int64 length) {
        two = Constant<value_int = 2>()
        parts = SplitToSequence(x, two)
        picked = SequenceAt(parts, at)
        longer = SequenceInsert(parts, x, at)
        shorter = SequenceErase(longer, two)
        joined = ConcatFromSequence<axis = 0>(shorter)
        length = SequenceLength(longer)
    }""")
    for at in (0, -1):
        assert_agrees(model, {"x": noise(5, 2), "at": np.array(at)})


@pytest.mark.parametrize(
    ("op_type", "attributes", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 3.0, "scale": 2.0}, 3, 2),
        ("RandomUniformLike", {"low": 1.0, "high": 3.0}, 2, 3**-0.5),
        ("Bernoulli", {}, 0.2, 0.4),
    ],
)
def test_random_numbers_are_new_in_each_run_unless_seeded(op_type, attributes, mean, deviation):
    def twice(**seed):
        node = helper.make_node(op_type, ["p"], ["y"], **attributes, **seed)
        model = model_of([node], {}, ["y"], {"p": np.full(40_000, 0.2, np.float32)})
        with armpy.load(model, backends=["ref"]) as net:
            return net.run({})["y"], net.run({})["y"]

    assert not np.array_equal(*twice())
    first, second = twice(seed=1.0)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], rtol=0.03)


def test_multinomial_follows_the_softmax():
    model = one_node("Multinomial", np.log(np.float32([[1, 3, 6]])), sample_size=20_000, seed=1.0)
    np.testing.assert_allclose(np.bincount(run(*model)[0][0]) / 20_000, [0.1, 0.3, 0.6], atol=0.01)


def test_bfloat16_weights_behind_a_cast():
    model = model_of([helper.make_node("Cast", ["w"], ["y"], to=TensorProto.FLOAT)], {}, ["y"])
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.BFLOAT16, [3], [1.5, -256, 2**-20]))
    assert_close(run(model, {}), [np.float32([1.5, -256, 2**-20])], tolerance=0)


@pytest.mark.parametrize(
    ("op_type", "rest"),
    [
        ("Gather", []),
        ("GatherElements", []),
        ("GatherND", []),
        ("ScatterElements", ["i"]),
        ("ScatterND", ["u"]),
    ],
)
def test_indices_out_of_range_are_refused(op_type, rest):
    feeds = {"x": np.int64([[1], [2], [3]]), "i": np.int64([[-3]]), "u": np.int64([[7]])}
    model = model_of([helper.make_node(op_type, ["x", "i", *rest], ["y"])], feeds, ["y"])
    with armpy.load(model, backends=["ref"]) as net:
        for index in (3, -4, 2**62):
            with pytest.raises(armpy.InputError, match=f"index {index} is outside"):
                net.run(feeds | {"i": np.int64([[index]])})
        assert_close(net.run(feeds).values(), session(model).run(None, feeds))
