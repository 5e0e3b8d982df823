"""Inputs at the edges of what operators mean, each with others of its kind, on every schedule."""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_reader.oracle import assert_close, model_of, noise, one_node, parsed, run, session

import armpy_core as armpy
from armpy_core.compat import onnx as onnx_backend
from armpy_core.compat import onnxruntime as drop_in

NAN, INF = np.nan, np.inf


@pytest.fixture(params=["ref", "cl-cpu", "cl-gpu"])
def compute(request):
    backend, _, schedule = request.param.partition("-")

    def outputs(model, feeds):
        with armpy.load(model, [backend], {"cl": {"schedule": schedule}} if schedule else {}) as net:
            return list(net.run(feeds).values())

    return outputs


def symbolic(model, feeds):
    for axis, size in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
        size.dim_param = f"size{axis}"
    return model, feeds


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, np.float32(expected), strict=True)


def test_resize_takes_a_scale_for_a_rounded_fraction(compute):
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model = one_node("Resize", np.arange(10, dtype=np.float32), None, np.float32([1 / 3]), **options)
    assert_same(compute(*model)[0], [0, 3, 6])


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("transformation", ["asymmetric", "half_pixel", "half_pixel_symmetric"])
def test_nearest_resize_picks_what_onnx_runtime_picks(transformation, rounding):
    options = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    fractions = [(1, 3), (2, 3), (1, 7), (3, 7), (6, 7), (7, 3), (3, 10), (10, 9), (2, 11), (11, 6)]
    for size, (above, below) in product((20, 37), fractions):
        for target in ([np.float32([above / below])], [None, [size * above // below]]):
            model, feeds = one_node("Resize", np.arange(size, dtype=np.float32), None, *target, **options)
            assert_same(run(model, feeds)[0], session(model).run(None, feeds)[0])


def test_a_pool_cuts_its_window_to_a_small_image(compute):
    x = np.float32([[[[1, 2, 4, 3]]]])
    model = symbolic(*one_node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    assert_same(compute(*model)[0], [[[[2, 4]]]])


@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"dilations": [2]}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {}),
    ],
)
def test_every_pool_cuts_its_window_as_onnx_runtime_does(op_type, options):
    for size, extent, stride, before in product((1, 2, 3), (2, 3, 4), (2, 3), (0, 1)):
        if (extent - 1) * options.get("dilations", [1])[0] + 1 - size - before >= 2 * stride:
            continue
        if "dilations" in options and before:
            continue
        window = {"kernel_shape": [extent], "strides": [stride], "pads": [before, 0]}
        model, feeds = symbolic(*one_node(op_type, noise(1, 2, size), **window, **options))
        assert_close(run(model, feeds), session(model).run(None, feeds))


@pytest.mark.parametrize("values", [[1, NAN, 2], [NAN, 1, 2], [1, 2, NAN]])
def test_max_pool_hands_on_a_nan(compute, values):
    assert_same(compute(*one_node("MaxPool", np.float32([[values]]), kernel_shape=[3]))[0], [[[NAN]]])


def test_a_loop_counter_and_condition_have_their_declared_rank(compute):
    model = parsed("""g (int64 n) => (int64[?, 2] counters, bool[?, 2] conditions) {
        counters, conditions = Loop(n, ) <body = b (int64[1] i, bool[1] go) => (bool[1] on, ii, gg) {
            on = Identity(go)
            ii = Concat <axis = 0> (i, i)
            gg = Concat <axis = 0> (go, go)
        }>
    }""")
    counters, conditions = compute(model, {"n": np.array(3)})
    assert counters.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert conditions.tolist() == [[True, True]] * 3


def test_a_scalar_input_takes_any_array_of_one_element(compute):
    model = parsed("g (float x, float[2] z) => (float[2] y, n) { y = Add(x, z) n = Neg(x) }")
    feeds = {"x": np.float32([3]), "z": np.float32([1, 2])}
    assert_close(compute(model, feeds), session(model).run(None, feeds))
    with pytest.raises(armpy.InputError, match=r"must be float32\[\], not float32\[2\]"):
        compute(model, feeds | {"x": feeds["z"]})


def test_an_output_listed_twice_comes_twice():
    model = parsed("g (float[2] x) => (float[2] y, float[2] z, float[2] y) { y = Neg(x) z = Abs(x) }")
    feeds = {"x": np.float32([1, -2])}
    ours, theirs = drop_in.InferenceSession(model.SerializeToString(), providers=["ref"]), session(model)
    assert [y.name for y in ours.get_outputs()] == [y.name for y in theirs.get_outputs()] == ["y", "z", "y"]
    assert_close(ours.run(None, feeds), theirs.run(None, feeds))
    assert_close(onnx_backend.run_model(model, feeds, backends=["ref"]), theirs.run(None, feeds))


@pytest.mark.parametrize(
    ("x", "weights", "options", "expected"),
    [
        ([INF, 1], [1], {"strides": [2]}, [INF, 0, 1]),
        ([INF, 1], [1, 2, 3], {"strides": [2]}, [INF, INF, INF, 2, 3]),
        ([NAN, 1], [1, 2], {"dilations": [2]}, [NAN, 1, NAN, 2]),
        ([1, 2], [INF, 1], {}, [INF, INF, 2]),
    ],
)
def test_conv_transpose_multiplies_by_no_zero_of_its_own(compute, x, weights, options, expected):
    model = one_node("ConvTranspose", np.float32([[x]]), np.float32([[weights]]), **options)
    assert_same(compute(*model)[0], [[expected]])


@pytest.mark.parametrize("spoilt", ["image", "weights"])
def test_conv_transpose_spreads_an_infinity_as_onnx_runtime_does(spoilt):
    rng = np.random.default_rng(0)
    for _ in range(60):
        rank, groups = rng.integers(1, 4), int(rng.integers(1, 3))
        extents, strides, dilations = rng.integers(1, 5 if rank < 3 else 4, (3, rank))
        sizes = rng.integers(2, 5, rank)
        full = (sizes - 1) * strides + (extents - 1) * dilations + 1
        x, weights = noise(2, 2 * groups, *sizes), noise(2 * groups, 3, *extents)
        chosen = x if spoilt == "image" else weights
        chosen.flat[rng.integers(chosen.size)] = INF
        options = {
            "strides": strides.tolist(),
            "dilations": dilations.tolist(),
            "pads": rng.integers(0, (full + 1) // 2, (2, rank)).ravel().tolist(),
            "output_padding": rng.integers(0, strides).tolist(),
        }
        model, feeds = one_node("ConvTranspose", x, weights, group=groups, **options)
        assert_close(run(model, feeds), session(model).run(None, feeds))


@pytest.mark.parametrize("op_type", ["GridSample", "DeformConv"])
def test_sampling_spreads_an_infinity_as_onnx_runtime_does(op_type):
    x = np.float32([[[[0, 1, 2], [3, np.inf, 5], [6, 7, 8]]]])
    grid = np.float32([np.stack(np.meshgrid([-1, 0, 1, 3], [-1, 0, 1]), -1)])
    model, feeds = (
        one_node(op_type, x, grid, align_corners=1)
        if op_type == "GridSample"
        else one_node(op_type, x, np.ones((1, 1, 1, 1), np.float32), np.zeros((1, 2, 3, 3), np.float32))
    )
    np.testing.assert_array_equal(run(model, feeds), session(model).run(None, feeds))


def test_linear_resize_multiplies_by_no_zero_of_its_own(compute):
    options = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    model = one_node("Resize", np.float32([1, INF, 3]), None, None, [5], **options)
    assert_same(compute(*model)[0], [1, INF, INF, INF, 3])


@pytest.mark.parametrize("spoiler", [NAN, INF])
@pytest.mark.parametrize(("keys", "depth"), [(2, 2), (150, 8)])
def test_fused_attention_hides_no_nan_of_the_values(compute, spoiler, keys, depth):
    model = parsed(f"""g (float[{keys}, {depth}] x) => (y) <float zero = {{0}}> {{
        keys = Transpose(x)
        scores = MatMul(x, keys)
        p = Softmax(scores)
        bad = IsNaN(p)
        weights = Where(bad, zero, p)
        y = MatMul(weights, x)
    }}""")
    x = np.ones((keys, depth), np.float32)
    x[0, 0] = spoiler
    assert_same(compute(model, {"x": x})[0], [[NAN] + [0] * (depth - 1)] * keys)


@pytest.mark.parametrize("with_zero", [False, True])
def test_an_empty_axis_is_quantized_with_no_scales(compute, with_zero):
    parameters = [np.zeros(0, np.float32), np.zeros(0, np.uint8)][: 1 + with_zero]
    real, stored = np.zeros((0, 2), np.float32), np.zeros((0, 2), np.uint8)
    assert_close(compute(*one_node("QuantizeLinear", real, *parameters, axis=0)), [stored])
    assert_close(compute(*one_node("DequantizeLinear", stored, *parameters, axis=0)), [real])


def test_hardmax_of_an_empty_axis():
    assert run(*one_node("Hardmax", np.zeros((2, 0), np.float32)))[0].shape == (2, 0)


def test_a_comparison_casts_to_one(compute):
    """.ci/checks/oclgrind runs this too: Oclgrind widens a vector of bits wrongly."""
    types = {"int8": onnx.TensorProto.INT8, "int64": onnx.TensorProto.INT64, "float": onnx.TensorProto.FLOAT}
    nodes = [helper.make_node("Greater", ["x", "zero"], ["bool"])]
    nodes += [helper.make_node("Cast", ["bool"], [name], to=code) for name, code in types.items()]
    feeds = {"x": np.ones((4, 17), np.float32)}
    for name in ("bool", *types):
        (y,) = compute(model_of(nodes, feeds, [name], {"zero": np.float32(0)}), feeds)
        assert (y.view(np.uint8) if name == "bool" else y).tolist() == [[1] * 17] * 4


def test_an_exported_atan2_is_zero_at_the_origin_and_unchanged_elsewhere(compute):
    model = parsed("""g (float[n, 1, 2] spectrum) => (phase)
    <float zero = {0}, float pi = {3.1415927}, int64 first = {0}, int64 second = {1}> {
        pairs = Transpose <perm = [1, 0, 2]> (spectrum)
        x = Gather <axis = 2> (pairs, first)
        y = Gather <axis = 2> (pairs, second)
        slope = Div(y, x)
        angle = Atan(slope)
        upper = Greater(y, zero)
        more = Add(angle, pi)
        less = Sub(angle, pi)
        corrected = Where(upper, more, less)
        left = Less(x, zero)
        phase = Where(left, corrected, angle)
    }""")
    points = np.float32(list(product([0, -0.0, 1, -2, INF, NAN], repeat=2)))
    feeds = {"spectrum": points[:, None]}
    (expected,) = session(model).run(None, feeds)
    at_the_origin = (points == 0).all(1)
    assert np.isnan(expected[0, at_the_origin]).all()
    assert_close(compute(model, feeds), [np.where(at_the_origin, 0, expected)])
