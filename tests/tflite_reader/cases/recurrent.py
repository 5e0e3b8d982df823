"""UNIDIRECTIONAL_SEQUENCE_LSTM, in every variant."""

from dataclasses import replace

import numpy as np
from tflite_reader.cases.draw import like
from tflite_reader.writer import Op, Spec, Table, const

TANH = 4
VARIANTS = {
    "plain": {},
    "time-major-clipped": {"TimeMajor": True, "CellClip": 0.6, "AsymmetricQuantizeInputs": True},
    "coupled-peephole": {"coupled": True, "peephole": True},
    "projection": {"width": 5, "ProjClip": 0.5},
    "layer-norm": {"normalized": True, "peephole": True},
}


def cases(draw):
    for scheme in ("float32", "dynamic-range", "int8"):
        for name, variant in VARIANTS.items():
            yield f"{scheme}-{name}", lstm(draw, scheme, **variant)
    yield "float32-relu6", lstm(draw, "float32", FusedActivationFunction=3)
    op = lstm(draw, "float32")
    yield "float32-20-inputs", replace(op, inputs=op.inputs[:20])


def lstm(draw, scheme, coupled=False, peephole=False, normalized=False, width=None, **options):
    integer, units, depth = scheme == "int8", 16, 6
    dtype, stored = "int8" if integer else "float32", "float32" if scheme == "float32" else "int8"
    x = draw.input(dtype, (4, 3, depth), -2, 2)
    batch = x.shape[1 if options.get("TimeMajor") else 0]

    def each_gate(make, present=True, count=4):
        return [make() if present and (gate or not coupled) else None for gate in range(count)]

    def bias(count=units):
        if integer:
            return const(draw.rng.integers(-4000, 4000, count), np.int32, scale=1e-4)
        return const(draw.rng.uniform(-1, 1, count), np.float32)

    output = draw.output(dtype, -1, 1)
    cell = Spec("int16", scale=2**-12) if integer else Spec("float32")
    inputs = [
        x,
        *each_gate(lambda: draw.weights(stored, (units, depth), size=0.6)),
        *each_gate(lambda: draw.weights(stored, (units, width or units), size=0.6)),
        *each_gate(lambda: draw.weights("int16" if integer else stored, (units,)), peephole, count=3),
        *each_gate(bias),
        *([draw.weights(stored, (width, units), size=0.5), bias(width)] if width else [None, None]),
        replace(output, shape=(batch, width or units), fields={"IsVariable": True}),
        replace(cell, shape=(batch, units), fields={"IsVariable": True}),
        *each_gate(lambda: draw.weights("int16" if integer else "float32", (units,)), normalized),
    ]
    hidden = draw.output("int8", -1, 1) if width else like(output)
    between = [*(draw.output("int16", -8, 8) for _ in range(4)), hidden] if integer else []
    table = Table("UnidirectionalSequenceLSTMOptions", **{"FusedActivationFunction": TANH} | options)
    return Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [output], table, between)
