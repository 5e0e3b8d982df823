"""Quantized arithmetic where the right answer is known without LiteRT, and the public conversions."""

from dataclasses import replace

import numpy as np
import pytest
from tflite_reader.cases import CASES
from tflite_reader.cases.draw import Draw, like
from tflite_reader.cases.elementwise import unit_interval
from tflite_reader.oracle import run_armpy
from tflite_reader.writer import Op, Spec, Table, const, fed, feeds, write

import armpy_core as armpy
from armpy_core.passes.layers import split_layers
from armpy_core.readers import read
from armpy_core.readers.model import Lowering

SAME_3X3 = Table("Conv2DOptions", StrideH=1, StrideW=1)


def run(op, backend="ref"):
    return run_armpy(write(op), list(feeds(op).values()), backend)[0]


def lowered(model):
    """The graph that backends are given, before any rewriting."""
    b, parsed = Lowering(), read(model)
    values = {name: b.input(name, x.shape, x.dtype, x.quantization) for name, x in parsed.inputs.items()}
    values |= parsed.constants
    for call in parsed.calls:
        results = call.lower(b, *map(values.get, call.inputs))
        values.update(zip(call.outputs, results, strict=True))
    return b.build({name: values[name] for name in parsed.outputs})


def real(spec, stored):
    return (stored.astype(float) - spec.zero) * spec.scale


def assert_within_a_step(op, exact):
    (output,) = op.outputs
    bounds = np.iinfo(output.dtype)
    expected = np.clip(exact / output.scale + output.zero, bounds.min, bounds.max)
    assert np.abs(run(op) - expected).max() < 1


def test_a_convolution_pads_with_the_zero_point(backend):
    x = fed([[[[128]]]], np.uint8, scale=0.5, zero=128)
    weights = const(np.arange(9).reshape(1, 3, 3, 1) * 20, np.uint8, scale=0.5, zero=7)
    op = Op("CONV_2D", [x, weights, None], [Spec("uint8", scale=1, zero=77)], SAME_3X3)
    assert run(op, backend).tolist() == [[[[77]]]]


def test_a_fully_connected_layer_has_a_scale_for_each_unit(backend):
    inputs = [fed([[10]], np.int8, scale=1), const([[1], [1]], np.int8, scale=[1, 2])]
    assert run(Op("FULLY_CONNECTED", inputs, [Spec("int8", scale=1)]), backend).tolist() == [[10, 20]]


def test_float16_weights_fold(backend):
    x, weights = fed(np.ones((1, 2, 2, 1), np.float32)), Spec("float32")
    widen = Op("DEQUANTIZE", [const(np.full((1, 3, 3, 1), 0.5), np.float16)], [weights])
    model = write(widen, Op("CONV_2D", [x, weights], [like(x)], SAME_3X3))
    assert [node.op for node in lowered(model).nodes] == ["conv2d"]
    assert run_armpy(model, [x.value], backend)[0].ravel().tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize("scheme", ["uint8", "int8", "int16", "dynamic-range"])
@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"])
def test_products_are_summed_in_integers(kind, scheme):
    nodes = split_layers(lowered(write(CASES[f"{kind}-{scheme}-0"])), kept=()).nodes
    assert {node.output.dtype.kind for node in nodes if node.op in ("conv2d", "matmul")} == {"i"}
    assert scheme == "dynamic-range" or all(node.output.dtype.kind != "f" for node in nodes)


def test_every_plan_shares_the_large_constants():
    draw = Draw(0)
    x, weights, between = (
        draw.input("int16", (1, 300)),
        draw.weights("int8", (300, 300)),
        draw.output("int16"),
    )
    ops = Op("FULLY_CONNECTED", [x, replace(weights, zero=3)], [between]), Op("EXP", [between], [like(x)])
    parsed, plans = read(write(*ops)), []
    for batch in (1, 2):
        b = Lowering()
        (y,) = parsed.calls[0].lower(b, b.input("x", (batch, 300), x.dtype), *parsed.constants.values())
        nodes = b.build({"y": parsed.calls[1].lower(b, y)[0]}).nodes
        plans.append({t for node in nodes for t in node.inputs if t.is_constant and t.size > 9999})
    assert len(plans[0]) == 2
    assert plans[0] == plans[1]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_division_is_right_for_small_dividends(dtype):
    draw = Draw(0)
    x, y = draw.sweep(dtype), draw.sweep(dtype)
    y = draw.filled(y, y.value[y.value != y.zero, None])
    assert_within_a_step(Op("DIV", [x, y], [draw.output(dtype)]), real(x, x.value) / real(y, y.value))


@pytest.mark.parametrize("classes", [511, 1001, 5000, 70000])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_softmax_of_many_equal_scores_does_not_overflow(dtype, classes):
    x = fed(np.zeros((1, classes)), dtype, scale=0.1)
    assert_within_a_step(
        Op("SOFTMAX", [x], [unit_interval(dtype)], Table("SoftmaxOptions", Beta=1)), 1 / classes
    )


@pytest.mark.parametrize("kind", ["CEIL", "COS", "FLOOR", "ROUND", "SIN", "SQUARE"])
def test_functions_that_litert_has_for_floats_alone(kind):
    draw = Draw(0)
    x = draw.sweep("int8")
    assert_within_a_step(Op(kind, [x], [draw.output("int8")]), getattr(np, kind.lower())(real(x, x.value)))


def test_inputs_and_outputs_report_their_quantization():
    op = Op("QUANTIZE", [fed([1], np.uint8, scale=0.5, zero=128)], [Spec("int8", scale=0.25, zero=-1)])
    net = armpy.load(write(op), backends=["ref"])
    (source,), (target,) = net.inputs.values(), net.outputs.values()
    assert (source.quantization, target.quantization) == (
        armpy.Quantization(0.5, 128),
        armpy.Quantization(0.25, -1),
    )
    (stored,) = net.run({"t0": armpy.quantize([-7.5], source)}).values()
    assert armpy.dequantize(stored, target).tolist() == [-7.5]


def test_quantize_rounds_ties_to_even_and_saturates():
    info = armpy.TensorInfo(("n",), np.int8, armpy.Quantization(0.5, 1))
    stored = armpy.quantize([0.25, 0.75, 1.25, 1.75, -1e30, np.inf, np.nan], info)
    np.testing.assert_array_equal(stored, np.int8([1, 3, 3, 5, -128, 127, 1]), strict=True)


def test_conversions_have_a_scale_for_each_channel():
    info = armpy.TensorInfo((2, 2), np.uint8, armpy.Quantization([1, 0.5], [0, 200], axis=0))
    values, stored = np.float32([[1, 2], [-100, 2]]), np.uint8([[1, 2], [0, 204]])
    np.testing.assert_array_equal(armpy.quantize(values, info), stored, strict=True)
    np.testing.assert_array_equal(armpy.dequantize(stored, info), values, strict=True)
    with pytest.raises(armpy.InputError, match="axis 0"):
        armpy.quantize([1, 2], info)
    with pytest.raises(armpy.InputError, match="expected integers"):
        armpy.dequantize(values, info)


def test_conversions_only_change_the_type_of_what_is_not_quantized():
    info = armpy.TensorInfo((1,), np.float32)
    np.testing.assert_array_equal(armpy.quantize([0.5], info), np.float32([0.5]), strict=True)
    np.testing.assert_array_equal(armpy.dequantize([0.5], info), np.float32([0.5]), strict=True)
