"""Inputs on which other runtimes have been reported to go wrong."""

import numpy as np
import pytest
from onnx import helper
from onnx_reader.oracle import assert_close, model_of, noise, one_node, run, session

import armpy_core as armpy


def test_conv_pads_an_image_of_odd_size(backend):
    x, weights = np.full((1, 3, 231, 231), 0.1, np.float32), np.ones((45, 3, 3, 3), np.float32)
    (y,) = run(*one_node("Conv", x, weights, pads=[1] * 4), backend)
    taps = np.array([2, *[3] * 229, 2])
    np.testing.assert_allclose(y, np.broadcast_to(0.3 * np.outer(taps, taps), (1, 45, 231, 231)), rtol=1e-5)


def test_average_pool_does_not_count_what_ceil_mode_adds(backend):
    x = np.float32([[[1, 2, 3, 4, 5]]])
    model = one_node("AveragePool", x, kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1)
    np.testing.assert_array_equal(run(*model, backend)[0], [[[1.5, 3.5, 5]]])


def test_zero_pad_takes_part_in_a_max_pool(backend):
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["padded"]),
        helper.make_node("MaxPool", ["padded"], ["y"], kernel_shape=[2, 2], strides=[2, 2]),
    ]
    feeds = {"x": np.full((1, 1, 2, 2), -1, np.float32)}
    (y,) = run(model_of(nodes, feeds, ["y"], {"pads": [0, 0, 1, 1] * 2}), feeds, backend)
    np.testing.assert_array_equal(y, np.zeros((1, 1, 2, 2)))


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 12), (13, 1 / 4)])
def test_softmax_has_the_default_axis_of_its_opset(backend, opset, share):
    (y,) = run(*one_node("Softmax", np.zeros((2, 3, 4), np.float32), opset=opset), backend)
    np.testing.assert_allclose(y, np.full((2, 3, 4), share), rtol=1e-6)


@pytest.mark.parametrize("target", [(None, [1, 6]), (np.float32([1, 0.3]),)], ids=["sizes", "scales"])
def test_nearest_resize_sees_exact_ties(backend, target):
    x = np.arange(20, dtype=np.float32)[None]
    (y,) = run(*one_node("Resize", x, None, *target, nearest_mode="round_prefer_ceil"), backend)
    np.testing.assert_array_equal(y, [[1, 5, 8, 11, 15, 18]])


def test_quantize_rounds_ties_to_even(backend):
    (y,) = run(*one_node("QuantizeLinear", np.float32([0.25, 0.75, 1.25, 1.75]), np.float32(0.5)), backend)
    np.testing.assert_array_equal(y, np.uint8([0, 2, 2, 4]), strict=True)


def test_quantized_conv_pads_with_the_zero_point(backend):
    x, weights, one = (
        np.full((1, 1, 1, 1), 128, np.uint8),
        np.full((1, 1, 3, 3), 131, np.uint8),
        np.float32(1),
    )
    middle = np.uint8(128)
    model = one_node(
        "QLinearConv", x, one, middle, weights, one, middle, one, np.uint8(77), auto_pad="SAME_UPPER"
    )
    np.testing.assert_array_equal(run(*model, backend)[0], [[[[77]]]])


def test_quantized_product_has_a_scale_for_each_column(backend):
    one, zero = np.float32(1), np.int8(0)
    weights = np.int8([[1, 1]]), np.float32([1, 2]), np.int8([0, 0])
    (y,) = run(*one_node("QLinearMatMul", np.int8([[10]]), one, zero, *weights, one, zero), backend)
    np.testing.assert_array_equal(y, [[10, 20]])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_global_mean_accumulates_in_float32(backend, dtype):
    model, feeds = one_node("GlobalAveragePool", np.full((1, 1, 256, 256), 2, dtype))
    with armpy.load(model, backends=[backend], precision="float16") as net:
        assert net.run(feeds)["y0"].item() == 2


@pytest.mark.parametrize("size", [(1, 3, 4, 5), (2, 1, 2, 3), (1, 2, 3, 4, 2)])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid_takes_any_batch(size, align_corners):
    theta = noise(size[0], len(size) - 2, len(size) - 1)
    model, feeds = one_node("AffineGrid", theta, np.int64(size), align_corners=align_corners)
    assert_close(run(model, feeds, "ref"), session(model).run(None, feeds))
