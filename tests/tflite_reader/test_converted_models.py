"""Models in the form that TensorFlow's converter gives them, built here so that tests need no TensorFlow."""

import numpy as np
import pytest
from tflite_reader.cases.control_flow import counted, graph
from tflite_reader.cases.draw import Draw
from tflite_reader.oracle import assert_agree, run_litert
from tflite_reader.writer import Op, Spec, Table, const, fed, ints, write

import armpy_core as armpy

JOIN = Table("ConcatenationOptions")


def build(make, *inputs):
    """The file of `make(add, *inputs)`, which is as for `graph`."""
    main = graph(lambda add: make(add, *inputs))
    return write(*main.ops, outputs=main.outputs)


def assert_runs_agree(model, runs, backend):
    with armpy.load(model, backends=[backend]) as net:
        for inputs in runs:
            results = net.run(dict(zip(net.inputs, inputs, strict=True)))
            assert_agree(list(results.values()), run_litert(model, inputs))


def floats(*shape):
    return Spec("float32", shape)


def keras_lstm(add, draw, sequence, steps, length, units=8):
    """Each trip replaces one row of the results, by slicing around it."""
    weights, recurrent = (
        draw.weights("float32", (4 * units, n), size=0.5) for n in (sequence.shape[2], units)
    )
    unknown = Spec("float32", (1, 1, 1), fields={"ShapeSignature": np.int32([-1, -1, -1])})

    def step(add, time, rows, h, cell, sequence):
        x = add("GATHER", sequence, time, like=floats(*sequence.shape[1:]))
        sums = [
            add("FULLY_CONNECTED", *pair, None, like=floats(1, 4 * units))
            for pair in ((x, weights), (h, recurrent))
        ]
        gates = [floats(1, units) for _ in range(4)]
        add.ops.append(Op("SPLIT", [ints(1), add("ADD", *sums)], gates, Table("SplitOptions", NumSplits=4)))
        admit, forget, release = (add("LOGISTIC", gates[i]) for i in (0, 1, 3))
        cell = add("ADD", add("MUL", forget, cell), add("MUL", admit, add("TANH", gates[2])))
        h = add("MUL", release, add("TANH", cell))

        def corner(row, rest):
            listed = add("RESHAPE", row, ints([1]), like=Spec("int32", (1,)))
            return add("CONCATENATION", listed, ints([rest] * 2), like=Spec("int32", (3,)), options=JOIN)

        before = add("SLICE", rows, ints([0, 0, 0]), corner(time, -1), like=unknown)
        after = add("SLICE", rows, corner(add("ADD", time, ints(1)), 0), ints([-1, -1, -1]), like=unknown)
        row = add("RESHAPE", h, ints([1, 1, units]), like=floats(1, 1, units))
        return [add("CONCATENATION", before, row, after, like=rows, options=JOIN), h, cell, sequence]

    zeros = [const(np.zeros(shape, np.float32)) for shape in ((length, 1, units), (1, units), (1, units))]
    add.ops.append(counted(steps, [*zeros, sequence], step))
    return add.ops[-1].outputs[2]


def bidirectional_lstm(steps):
    draw = Draw(0)

    def make(add, x):
        backwards = add("REVERSE_V2", x, ints([0]))
        forward, backward = (
            keras_lstm(add, draw, sequence, steps, len(x.value)) for sequence in (x, backwards)
        )
        parts = forward, add("REVERSE_V2", backward, ints([0]))
        return [add("CONCATENATION", *parts, options=Table("ConcatenationOptions", Axis=-1))]

    return build(make, draw.input("float32", (6, 1, 4)))


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_a_bidirectional_lstm_is_one_plan(backend):
    model = bidirectional_lstm(ints(6))
    assert_runs_agree(model, [[x] for x in noise(2, 6, 1, 4)], backend)
    with armpy.load(model, backends=["ref"]) as net:
        net.bind({name: net.empty(name) for name in net.inputs}, copy="never")


def test_a_bidirectional_lstm_whose_length_is_an_input(backend):
    runs = [[x, np.array(steps, np.int32)] for x, steps in zip(noise(3, 6, 1, 4), (6, 2, 5), strict=True)]
    assert_runs_agree(bidirectional_lstm(fed(6, np.int32)), runs, backend)


def test_a_spectrogram_as_in_yamnet(backend):
    def make(add, samples):
        hops = add("RESHAPE", samples, ints([-1, 80]))
        frames = add("GATHER", hops, ints(np.add.outer(2 * np.arange(8), np.arange(5))))
        windowed = add("MUL", add("RESHAPE", frames, ints([8, 400])), const(np.hanning(400), np.float32))
        rows = add("RESHAPE", add("PAD", windowed, ints([[0, 0], [0, 112]])), ints([8, 1, 512]))
        spectra = add("RESHAPE", add("RFFT2D", rows, ints([1, 512]), like=Spec("complex64")), ints([8, 257]))
        magnitudes = add("COMPLEX_ABS", spectra, like=floats())
        bands = add("FULLY_CONNECTED", magnitudes, const(np.abs(noise(16, 257))), None)
        return [magnitudes, add("LOG", add("ADD", bands, const(0.001, np.float32)))]

    tone = np.sin(np.arange(1520) / 7).astype(np.float32)
    assert_runs_agree(build(make, fed(tone)), [[tone], [noise(1520)], [0 * tone]], backend)


@pytest.mark.parametrize("sigma", [None, 0, 0.5], ids=["V4", "V5", "soft"])
def test_a_detector_that_ends_in_suppression(sigma, backend):
    draw = Draw(0)

    def make(add, features):
        boxes = add("LOGISTIC", add("FULLY_CONNECTED", features, draw.weights("float32", (4, 6)), None))
        logits = add("FULLY_CONNECTED", features, draw.weights("float32", (1, 6)), None)
        inputs = [
            boxes,
            add("LOGISTIC", add("RESHAPE", logits, ints([-1]))),
            ints(30),
            const(0.3, "f"),
            const(0.5, "f"),
        ]
        results = (
            [Spec("int32"), Spec("int32")] if sigma is None else [Spec("int32"), floats(), Spec("int32")]
        )
        extra = [] if sigma is None else [const(sigma, "f")]
        add.ops.append(Op(f"NON_MAX_SUPPRESSION_V{4 + len(extra)}", inputs + extra, results))
        return [add("GATHER", boxes, results[0]), *results]

    model = build(make, draw.input("float32", (50, 6)))
    runs = [[x] for x in noise(3, 50, 6)]
    assert 1 < run_litert(model, runs[0])[-1] < 30
    assert_runs_agree(model, runs, backend)
