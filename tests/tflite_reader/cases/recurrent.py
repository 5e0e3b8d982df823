"""The recurrent operators, in every variant."""

from dataclasses import replace
from itertools import product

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
    for scheme in ("float32", "dynamic-range"):
        op = lstm(draw, scheme, DiagonalRecurrentTensors=True)
        op.inputs[5:9] = [draw.weights("float32", x.shape[:1]) for x in op.inputs[1:5]]
        yield f"{scheme}-diagonal", op
    yield from _lstm_steps(draw)
    yield from _bidirectional_lstms(draw)
    yield from _rnns(draw)
    yield from _svdfs(draw)


def _variable(spec, shape):
    return replace(spec, shape=shape, fields={"IsVariable": True})


def _lstm_steps(draw):
    for scheme, variant in product(("float32", "dynamic-range", "int8"), ("plain", "layer-norm")):
        op = lstm(draw, scheme, **VARIANTS[variant])
        x, options = op.inputs[0], Table("LSTMOptions", FusedActivationFunction=TANH)
        yield (
            scheme,
            replace(op, kind="LSTM", inputs=[draw.filled(x, x.value[:, 0]), *op.inputs[1:]], options=options),
        )


def _both_ways(draw, weights):
    """A label, options, the auxiliary input, each direction's weights for it, and the outputs."""
    merged = {"MergeOutputs": True, "TimeMajor": True}
    yield "apart", {"TimeMajor": False}, None, [None, None], [Spec("float32"), Spec("float32")]
    if weights.dtype == "float32":
        yield "stacked", merged, draw.input("float32", (4, 3, 6)), [None, None], [Spec("float32")]
        own = [draw.weights("float32", weights.shape) for _ in range(2)]
        yield "cross-linked", merged, draw.input("float32", (4, 3, 6)), own, [Spec("float32")]


def _bidirectional_lstms(draw):
    for scheme, variant in (("float32", "plain"), ("float32", "projection"), ("dynamic-range", "plain")):
        for label, options, auxiliary, own, outputs in _both_ways(draw, lstm(draw, scheme).inputs[1]):
            forward, backward = (
                lstm(draw, scheme, **VARIANTS[variant], TimeMajor=options["TimeMajor"]).inputs
                for _ in range(2)
            )
            inputs = [*forward[:18], *backward[1:18], *forward[18:20], *backward[18:20], auxiliary]
            inputs += [x and draw.weights("float32", x.shape) for x in own for _ in range(4)]
            table = Table("BidirectionalSequenceLSTMOptions", FusedActivationFunction=TANH, **options)
            yield f"{scheme}-{label}", Op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, table)


def _rnns(draw):
    def layer(stored, batch):
        matrices = [draw.weights(stored, (8, depth), size=0.5) for depth in (6, 8)]
        return [*matrices, draw.weights("float32", (8,)), _variable(Spec("float32"), (batch, 8))]

    for scheme, activation in (("float32", TANH), ("float32", 3), ("dynamic-range", 1)):
        stored, fused = scheme.replace("dynamic-range", "int8"), {"FusedActivationFunction": activation}
        x, result = draw.input("float32", (4, 3, 6)), [Spec("float32")]
        yield (
            scheme,
            Op(
                "RNN",
                [draw.input("float32", (4, 6)), *layer(stored, 4)],
                result,
                Table("RNNOptions", **fused),
            ),
        )
        for time_major in (False, True):
            options = Table("SequenceRNNOptions", TimeMajor=time_major, **fused)
            yield (
                scheme,
                Op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *layer(stored, 4 - time_major)], result, options),
            )
        for label, options, auxiliary, own, outputs in _both_ways(draw, layer(stored, 1)[0]):
            batch, table = (
                4 - options["TimeMajor"],
                Table("BidirectionalSequenceRNNOptions", **options, **fused),
            )
            inputs = [x, *layer(stored, batch), *layer(stored, batch), auxiliary, *own]
            yield f"{scheme}-{label}", Op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, outputs, table)


def _svdfs(draw):
    for scheme, rank in product(("float32", "dynamic-range", "int8"), (1, 2)):
        integer, stored = scheme == "int8", "float32" if scheme == "float32" else "int8"
        x = draw.input("int8" if integer else "float32", (2, 6))
        filters = draw.weights("int16" if integer else stored, (8, 3), size=0.3)
        state = _variable(Spec("int16", scale=0.01) if integer else Spec("float32"), (2, 24))
        inputs = [
            x,
            draw.weights(stored, (8, 6)),
            filters,
            draw.bias(state, filters, 8 // rank, "int32"),
            state,
        ]
        options = Table("SVDFOptions", Rank=rank, FusedActivationFunction=1)
        yield scheme, Op("SVDF", inputs, [draw.output(x.dtype if integer else "float32")], options)


def int16_lstm(draw, power=-12, **options):
    op = lstm(draw, "int8", **options)
    x, output = draw.input("int16", op.inputs[0].shape, -2, 2), draw.output("int16", -1, 1)
    op.inputs[0], op.inputs[18] = x, _variable(output, op.inputs[18].shape)
    op.inputs[12:16] = [draw.bias(x, weights, weights.shape[0]) for weights in op.inputs[1:5]]
    op.inputs[19].scale = 2.0**power
    return replace(op, outputs=[replace(output, shape=(*x.shape[:2], 16))], intermediates=())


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
