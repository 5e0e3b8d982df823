"""Operators that remember something from run to run: recurrent layers and seeded random numbers."""

import numpy as np
import pytest
from tflite_reader.cases import CASES
from tflite_reader.cases.draw import Draw
from tflite_reader.cases.random import random_cases
from tflite_reader.cases.recurrent import int16_lstm
from tflite_reader.oracle import DYNAMIC_RANGE_ERROR, FLOAT_ERROR, assert_agree, assert_same_runs, run_armpy
from tflite_reader.writer import feeds, write

import armpy_core as armpy

RECURRENT = [
    name
    for name, op in CASES.items()
    if name.endswith("-0") and any(x and x.fields.get("IsVariable") for x in op.inputs)
]


def three_runs(op):
    return [[np.roll(x, shift) for x in feeds(op).values()] for shift in range(3)]


@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_layer_carries_its_state(name):
    error = DYNAMIC_RANGE_ERROR if "dynamic-range" in name else FLOAT_ERROR
    assert_same_runs(write(CASES[name]), three_runs(CASES[name]), "ref", error=error)


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("ref", {}),
        ("ref", {"power": -11, "TimeMajor": True}),
        ("ref", {"power": -15, "CellClip": 0.6}),
        pytest.param("cl", {}, marks=pytest.mark.sweep),
    ],
)
def test_an_int16_lstm_is_that_of_tflite_micro(backend, options):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    op = int16_lstm(Draw(0), **options)
    micro = runtime.Interpreter.from_bytes(write(op))
    with armpy.load(write(op), backends=[backend], keep_state=True) as net:
        for (x,) in three_runs(op):
            micro.set_input(x, 0)
            micro.invoke()
            assert len(np.unique(micro.get_output(0))) > 100
            assert_agree(list(net.run(dict.fromkeys(net.inputs, x)).values()), [micro.get_output(0)])


@pytest.mark.parametrize("op", random_cases(Seed=2**40 + 7, Seed2=-3), ids=lambda op: op.kind)
def test_seeded_numbers_are_those_of_litert(op):
    assert_same_runs(write(op), three_runs(op), "ref")


@pytest.mark.parametrize("op", random_cases(), ids=lambda op: op.kind)
def test_without_a_seed_every_run_draws_anew(op):
    with armpy.load(write(op), backends=["ref"]) as net:
        (first,), (second,) = (net.run(feeds(op)).values() for _ in range(2))
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, *run_armpy(write(op), list(feeds(op).values()), "ref"))
