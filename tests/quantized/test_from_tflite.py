"""TFLite's 8-bit operators are whole layers, with LiteRT's integers."""

from dataclasses import replace

import numpy as np
import pytest
from quantized.backends import Resizes, TakesAll, run_whole
from tflite_reader.cases import CASES
from tflite_reader.cases.draw import Draw, like
from tflite_reader.oracle import assert_agree, run_litert
from tflite_reader.writer import Op, Table, feeds, ints, write

import armpy_core as armpy
from armpy_core.tools import compare

LAYERS = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D"], "conv2d"),
    **dict.fromkeys(["FULLY_CONNECTED", "BATCH_MATMUL"], "matmul"),
    **{kind: kind.lower() for kind in ("ADD", "SUB", "MUL", "MEAN", "SOFTMAX")},
    "MAX_POOL_2D": "max_pool2d",
    "AVERAGE_POOL_2D": "average_pool2d",
    "CONCATENATION": "concat",
    **dict.fromkeys(["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "LEAKY_RELU", "ELU"], "activation"),
    **dict.fromkeys(["LOGISTIC", "TANH", "HARD_SWISH", "GELU", "QUANTIZE"], "activation"),
}
# How many nodes release 0.1.0 gave a backend that takes everything.
NODES_IN_PIECES = {
    "mobilenet_v2_1.0_224_quant": 550,
    "tf2_mobilenet_v2_1.0_224_ptq": 559,
    "vww_96_int8": 278,
    "person_detect": 267,
}


def is_8_bit_layer(op):
    edges = op.inputs[0], op.outputs[0]
    return op.kind in LAYERS and all(x.dtype in ("int8", "uint8") and x.scale is not None for x in edges)


@pytest.mark.parametrize("name", [name for name, op in CASES.items() if is_8_bit_layer(op)])
def test_an_operator_is_one_layer(name):
    model, inputs = write(CASES[name]), list(feeds(CASES[name]).values())
    results, ops = run_whole(model, inputs)
    assert [op for op in ops if op != "transpose"] == [f"quantized_{LAYERS[CASES[name].kind]}"]
    assert_agree(results, run_litert(model, inputs))


def test_every_kind_of_layer_has_a_case():
    assert {op.kind for op in CASES.values() if is_8_bit_layer(op)} == LAYERS.keys()


@pytest.mark.parametrize("name", NODES_IN_PIECES)
def test_a_real_model_is_nothing_but_layers_or_as_few_pieces_as_ever(models, name):
    new, old = TakesAll(api_version=2), TakesAll(api_version=1)
    for backend in (new, old):
        with armpy.load(models / f"{name}.tflite", [backend]) as net:
            net.run({key: net.empty(key, [1, *x.shape[1:]]) for key, x in net.inputs.items()})
    assert all(op.startswith("quantized_") for op in new.ops) and len(new.ops) >= 30
    assert not any(op.startswith("quantized_") for op in old.ops) and len(old.ops) <= NODES_IN_PIECES[name]


def test_networks_that_split_their_layers_are_compared_inside_them(models):
    path = models / "vww_96_int8.tflite"
    with armpy.load(path, [TakesAll(api_version=1)]) as net, armpy.load(path, ["ref"]) as reference:
        comparison = compare(net, reference)
    assert comparison.agree and comparison.tensors_compared > 200


@pytest.mark.parametrize(("kind", "op"), [("REDUCE_MAX", "reduce_max"), ("MAXIMUM", "maximum")])
def test_nothing_lies_between_an_operator_on_bytes_and_the_next_layer(kind, op):
    draw = Draw(0)
    x, is_reduction = draw.input("int8", (2, 3, 4, 5)), kind == "REDUCE_MAX"
    operands = [x, ints([1, 2]) if is_reduction else draw.beside(x, x.shape)]
    first = Op(kind, operands, [like(x)], Table("ReducerOptions") if is_reduction else None)
    model = write(first, Op("RELU", first.outputs, [draw.output("int8")]))
    inputs = list(feeds(first).values())
    results, ops = run_whole(model, inputs)
    assert ops == [op, "quantized_activation"]
    assert_agree(results, run_litert(model, inputs))


def test_a_padded_average_pool_serves_many_sizes_with_one_plan():
    options = Table("Pool2DOptions", StrideH=2, StrideW=1, FilterHeight=3, FilterWidth=2)
    image = replace(
        Draw(0).input("int8", (1, 20, 20, 4)), fields={"ShapeSignature": np.int32([1, -1, -1, 4])}
    )
    model, backend = write(Op("AVERAGE_POOL_2D", [image], [like(image)], options)), Resizes()
    with armpy.load(model, [backend]) as net:
        for height, width in [(20, 20), (8, 13), (12, 6)]:
            x = np.random.default_rng(0).integers(-128, 128, (1, height, width, 4), np.int8)
            assert_agree(list(net.run(dict.fromkeys(net.inputs, x)).values()), run_litert(model, [x]))
            assert height == 20 or not backend.questions
            backend.questions = 0
