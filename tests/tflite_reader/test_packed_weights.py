"""Weights that a file dequantizes stay integers, and give LiteRT's results."""

import pytest
from tflite_reader.cases.draw import Draw
from tflite_reader.cases.storage import INT4, in_blocks, packed
from tflite_reader.oracle import DYNAMIC_RANGE_ERROR, FLOAT_ERROR, assert_agree, run_armpy, run_litert
from tflite_reader.writer import Op, Spec, Table, feeds, write

from armpy_core.graph import Tensor

SHAPE = (80, 128)


@pytest.mark.parametrize("kind", ["int8", "int4", "blocks"])
def test_a_fully_connected_layer(kind, monkeypatch):
    draw, ops, weights = Draw(0), [], Spec("float32", SHAPE)
    if kind == "blocks":
        weights = in_blocks(draw, SHAPE, 32)
    else:
        stored = draw.weights("int8", SHAPE, 0) if kind == "int8" else packed(draw, INT4, SHAPE, 0)
        ops.append(Op("DEQUANTIZE", [stored], [weights]))
    inputs = [draw.input("float32", (3, SHAPE[1])), weights, None]
    ops.append(Op("FULLY_CONNECTED", inputs, [Spec("float32")], Table("FullyConnectedOptions")))
    model, given = write(*ops), list(feeds(*ops).values())

    read, value = [], Tensor.value.fget
    monkeypatch.setattr(Tensor, "value", property(lambda x: read.append(x.info) or value(x)))
    # With blocks, LiteRT rounds the input to 8 bits.
    kernels, error = ("AUTO", DYNAMIC_RANGE_ERROR) if kind == "blocks" else ("BUILTIN_REF", FLOAT_ERROR)
    assert_agree(run_armpy(model, given, "ref"), run_litert(model, given, kernels), error)
    assert max(info.nbytes for info in read) <= SHAPE[0] * SHAPE[1]
