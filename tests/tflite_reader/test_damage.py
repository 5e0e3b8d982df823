"""A damaged file gets an ArmpyError that says what is wrong."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tflite_reader.cases.draw import Draw
from tflite_reader.cases.recurrent import lstm
from tflite_reader.cases.reductions import detection
from tflite_reader.writer import Op, Spec, Table, const, fed, ints, model_table, to_bytes, write

import armpy_core as armpy


def load(model):
    return armpy.load(model, backends=["ref"])


def sound_model():
    x, weights = fed([[1, 2]], np.int8, scale=1), const([[1, 2], [3, 4]], np.int8, scale=[1, 2], name="w")
    y, z = Spec("int8", scale=1, name="y"), Spec("int8", scale=1)
    ops = [Op("FULLY_CONNECTED", [x, weights], [y]), Op("RELU", [y], [z])]
    return model_table(ops, signatures={"s": (0, {"x": x}, {"z": z})})


def test_every_truncation_is_a_model_error():
    data = to_bytes(sound_model())
    assert load(data).run({"x": np.int8([[1, 2]])})["z"].tolist() == [[5, 22]]
    # The file ends with the terminator and padding of a string.
    for length in range(8, len(data.rstrip(b"\0")) - 8):
        with pytest.raises(armpy.ModelError, match=r"truncated|schema version"):
            load(data[:length])


GRAPH = ("Subgraphs", 0)
WEIGHTS, FIRST = (*GRAPH, "Tensors", 1), (*GRAPH, "Operators", 0)
DAMAGE = [
    (("Version",), 2, "schema version 2"),
    (("Subgraphs",), [], "no subgraph 0"),
    (("SignatureDefs", 0, "Outputs", 0, "TensorIndex"), 9, "no tensor 9"),
    (("SignatureDefs", 0, "Inputs", 0, "TensorIndex"), 2, "signature names other inputs"),
    (("Buffers", 1, "Data"), b"abc", "'w'.* needs 4 bytes, but its buffer has 3"),
    (("Buffers", 1), Table("Buffer", Offset=2**63, Size=4), "points outside itself"),
    ((*GRAPH, "Outputs"), np.int32([-1]), "no tensor -1"),
    ((*WEIGHTS, "Buffer"), 7, "no buffer 7"),
    ((*WEIGHTS, "Buffer"), 0, "'w', which has no data"),
    ((*WEIGHTS, "Shape"), np.int32([2, -2]), "negative size"),
    ((*WEIGHTS, "Shape"), np.int32([2, 2**31 - 1]), "its buffer has 4"),
    ((*WEIGHTS, "Quantization", "QuantizedDimension"), 5, "2 scales do not fit axis 5"),
    ((*WEIGHTS, "Quantization", "QuantizedDimension"), 1, "quantized along another axis"),
    ((*WEIGHTS, "Quantization", "Scale"), np.float32([1, np.nan]), "not finite"),
    ((*WEIGHTS, "Quantization", "ZeroPoint"), np.int64([0, 999]), "no value of int8"),
    ((*GRAPH, "Tensors", 2, "Quantization"), Table("QuantizationParameters"), "no scale"),
    ((*FIRST, "OpcodeIndex"), 5, "no operator code 5"),
    ((*FIRST, "Inputs"), np.int32([0, 99]), "no tensor 99"),
    ((*FIRST, "Inputs"), np.int32([0, -1]), "wrong number of inputs"),
    ((*FIRST, "Inputs"), np.int32([3, 1]), "form a cycle"),
    ((*FIRST, "Inputs"), np.int32([2, 1]), "form a cycle"),
    ((*FIRST, "Outputs"), np.int32([1]), "overwrites tensor 'w'"),
]


@pytest.mark.parametrize(("path", "value", "message"), DAMAGE, ids=[row[2] for row in DAMAGE])
def test_the_error_names_the_damage(path, value, message):
    place = table = sound_model()
    for key in path[:-1]:
        place = getattr(place, "fields", place)[key]
    getattr(place, "fields", place)[path[-1]] = value
    with pytest.raises(armpy.ModelError, match=message):
        load(to_bytes(table))


def test_damaged_custom_options_are_a_model_error():
    op = detection(Draw(0))
    for options in (b"", op.options[:-1] + b"\x21", op.options.replace(b"x_scale", b"x_scalf")):
        with pytest.raises(armpy.ModelError, match=r"damaged|lacks the option x_scale"):
            load(write(replace(op, options=options)))


def enormous():
    huge, x = 2**31 - 1, fed(np.ones((1, 2, 2, 1), np.float32))
    window = {"FilterHeight": huge, "FilterWidth": huge, "StrideH": 1, "StrideW": 1}
    sequence = lstm(Draw(0), "int8")
    sequence.inputs[0].shape = (4, 2**20, 6)
    return [
        Op("RANGE", [const(bound, np.int64) for bound in (0, 2**60, 1)], [Spec("int64")]),
        Op("FILL", [ints([huge, huge]), const(1, np.float32)], [Spec("float32")]),
        Op("RESIZE_BILINEAR", [x, ints([huge, huge])], [Spec("float32")]),
        Op("MIRROR_PAD", [x, ints([[0, huge]] * 4)], [Spec("float32")]),
        Op("SHAPE", [replace(x, shape=(huge, huge))], [Spec("int32")]),
        Op("NEG", [replace(x, shape=(0, huge, huge, huge))], [Spec("float32")]),
        Op("MAX_POOL_2D", [x], [Spec("float32")], Table("Pool2DOptions", **window)),
        sequence,
    ]


@pytest.mark.parametrize("op", enormous(), ids=lambda op: op.kind)
def test_an_enormous_result_is_refused_before_it_is_made(op):
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits"):
        load(write(op))


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux resource limits")
@pytest.mark.parametrize("count", [2000, pytest.param(10_000, marks=pytest.mark.sweep)])
def test_a_mutated_file_loads_or_gives_an_armpy_error(count):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tflite_reader.mutate", str(count)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    loaded, refused = map(int, finished.stdout.split())
    assert min(loaded, refused) > count / 10
