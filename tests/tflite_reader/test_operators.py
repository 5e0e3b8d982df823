"""Each operator on ref against LiteRT's reference kernels, and on cl against ref."""

import re
from pathlib import Path

import numpy as np
import pytest
from tflite_reader.cases import CASES
from tflite_reader.cases.draw import QUANTIZED, Draw
from tflite_reader.cases.elementwise import unit_interval
from tflite_reader.cases.random import random_cases
from tflite_reader.cases.variables import accumulator
from tflite_reader.oracle import DYNAMIC_RANGE_ERROR, FLOAT_ERROR, assert_agree, run_armpy, run_litert
from tflite_reader.writer import Op, Spec, Table, fed, feeds, ints, write

import armpy_core as armpy
from armpy_core.readers.tflite.operator import BUILTIN, CUSTOM
from armpy_core.readers.tflite.scope import STRUCTURAL

# Each kernel takes a while to compile, so the default run has only these on cl.
SAMPLE = {"CONV_2D-int8-1", "DEPTHWISE_CONV_2D-uint8-1", "FULLY_CONNECTED-int8-0", "QUANTIZE-float32-int8-0"}
# The reference kernels lack MediaPipe's operator and weights in blocks, and leave the last channel out of
# the normalizing window.
NOT_IN_REFERENCE = ("Convolution2DTransposeBias", "FULLY_CONNECTED-blocks", "LOCAL_RESPONSE_NORMALIZATION")


def error_allowed(name):
    return DYNAMIC_RANGE_ERROR if "dynamic-range" in name else FLOAT_ERROR


@pytest.mark.parametrize("name", CASES)
def test_ref_agrees_with_litert(name):
    op = CASES[name]
    model, inputs = write(op), list(feeds(op).values())
    in_reference = not name.startswith(NOT_IN_REFERENCE)
    expected = run_litert(model, inputs, "BUILTIN_REF" if in_reference else "AUTO")
    assert_agree(run_armpy(model, inputs, "ref"), expected, error_allowed(name))


@pytest.mark.parametrize(
    "name", [name if name in SAMPLE else pytest.param(name, marks=pytest.mark.sweep) for name in CASES]
)
@pytest.mark.rotating(13)
def test_cl_agrees_with_ref(name):
    model, inputs = write(CASES[name]), list(feeds(CASES[name]).values())
    assert_agree(run_armpy(model, inputs, "cl"), run_armpy(model, inputs, "ref"), error_allowed(name))


def network(dtype):
    """A residual block and a classifier, between floats."""
    draw, stored = Draw(1), "uint8" if dtype == "uint8" else "int8"
    ops = [Op("QUANTIZE", [draw.input("float32", (2, 12, 12, 8))], [draw.output(dtype)])]

    def add(kind, options, *others, weights=None, axis=0, output=None):
        (x,) = ops[-1].outputs
        if weights:
            tensor = draw.weights(stored, weights, axis, size=0.4)
            others = tensor, draw.bias(x, tensor, weights[axis])
        ops.append(Op(kind, [x, *others], [output or draw.output(dtype)], options))

    sliding = {"StrideH": 1, "StrideW": 1, "FusedActivationFunction": 3}
    add("CONV_2D", Table("Conv2DOptions", **sliding), weights=(8, 3, 3, 8))
    add("DEPTHWISE_CONV_2D", Table("DepthwiseConv2DOptions", **sliding), weights=(1, 3, 3, 8), axis=3)
    add("ADD", Table("AddOptions"), *ops[0].outputs)
    add("MEAN", Table("ReducerOptions"), ints([1]))
    add("FULLY_CONNECTED", Table("FullyConnectedOptions"), weights=(10, 8))
    add("SOFTMAX", Table("SoftmaxOptions", Beta=1), output=unit_interval(dtype))
    add("DEQUANTIZE", None, output=Spec("float32"))
    return write(*ops), list(feeds(*ops).values())


@pytest.mark.parametrize("backend", ["ref", pytest.param("cl", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("dtype", QUANTIZED)
def test_a_whole_quantized_network_is_identical(dtype, backend):
    model, inputs = network(dtype)
    expected = run_litert(model, inputs)
    assert len(np.unique(expected)) > 20
    assert_agree(run_armpy(model, inputs, backend), expected, error=0)


def section(heading):
    manual = (Path(__file__).parents[2] / "docs" / "tflite.md").read_text()
    return manual.split(f"## {heading}\n")[1].split("\n#")[0]


def listed(heading, row=""):
    """The operators in that section's table, or in the row that starts so."""
    rows = [line for line in section(heading).splitlines() if line.startswith(f"| {row}")]
    return set(re.findall(r"`(\w+)`", "".join(rows)))


def alone(kind):
    return write(Op(kind, [fed(1.0, "float32")], [Spec("float32")]))


def test_every_operator_has_a_case_and_is_in_the_manual():
    tested = {op.kind for op in (*CASES.values(), *accumulator(), *random_cases())}
    assert tested == {*BUILTIN, *CUSTOM, *STRUCTURAL} == listed("Operators")
    assert CASES.keys() >= SAMPLE


def test_the_manual_says_why_each_other_operator_of_the_schema_is_refused():
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    known = {name for name in vars(schema.BuiltinOperator) if name.isupper()} - {"CUSTOM"}
    assert listed("What does not run") == known - {*BUILTIN, *STRUCTURAL}
    for kind in listed("What does not run"):
        with pytest.raises(armpy.UnsupportedError, match=rf"operator {kind}\b"):
            armpy.load(alone(kind), backends=["ref"])


@pytest.mark.parametrize("kind", sorted(listed("What does not run", "LiteRT has no kernel")))
def test_litert_lacks_the_kernels_that_the_manual_says_it_lacks(kind):
    with pytest.raises((ValueError, RuntimeError), match=r"Didn't find op|failed to prepare"):
        run_litert(alone(kind), [np.array(1, np.float32)], "AUTO")
