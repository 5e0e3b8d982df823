"""Convolutions, matrix products and pooling."""

import struct
from dataclasses import replace
from itertools import product

import numpy as np
from tflite_reader.cases.draw import TYPES, like
from tflite_reader.writer import Op, Spec, Table, ints

SAME, VALID = 0, 1

# The label, the activations' type, the weights' type, and whether each channel has a scale.
SCHEMES = [
    ("float32", "float32", "float32", False),
    ("uint8", "uint8", "uint8", False),
    ("int8", "int8", "int8", True),
    ("int8-per-tensor", "int8", "int8", False),
    ("int16", "int16", "int8", True),
    ("dynamic-range", "float32", "int8", True),
    ("dynamic-range-per-tensor", "float32", "int8", False),
]
# Padding, window, strides, dilations, fused activation.
GEOMETRIES = [
    (SAME, (3, 3), (1, 1), (1, 1), 0),
    (SAME, (3, 2), (2, 3), (1, 1), 3),
    (VALID, (2, 3), (2, 1), (1, 1), 1),
    (SAME, (3, 3), (1, 2), (2, 3), 2),
    (VALID, (1, 1), (1, 1), (1, 1), 0),
]


def cases(draw):
    for family in (_convolutions, _transposed, _three_dimensional, _fully_connected, _batched, _pools):
        yield from family(draw)


def _options(kind, padding, strides, activation, dilations=(), **rest):
    axes = "DHW"[-len(strides) :]
    rest |= {f"Stride{axis}": stride for axis, stride in zip(axes, strides, strict=True)}
    rest |= {f"Dilation{axis}Factor": step for axis, step in zip(axes, dilations, strict=False)}
    return Table(kind, Padding=padding, FusedActivationFunction=activation, **rest)


def _convolutions(draw):
    for (label, dtype, stored, per_channel), geometry in product(SCHEMES, GEOMETRIES):
        padding, window, strides, dilations, activation = geometry
        x, output = draw.input(dtype, (2, 11, 10, 4), -2, 3), draw.output(dtype, -8, 8)
        weights = draw.weights(stored, (5, *window, 4), 0 if per_channel else None)
        options = _options("Conv2DOptions", padding, strides, activation, dilations)
        yield label, Op("CONV_2D", [x, weights, draw.bias(x, weights, 5)], [output], options)
        if label != "dynamic-range-per-tensor":
            factor = strides[1]
            weights = draw.weights(stored, (1, *window, 4 * factor), 3 if per_channel else None)
            options = _options(
                "DepthwiseConv2DOptions", padding, strides, activation, dilations, DepthMultiplier=factor
            )
            inputs = [x, weights, draw.bias(x, weights, 4 * factor)]
            yield label, Op("DEPTHWISE_CONV_2D", inputs, [output], options)
    for label, dtype, stored, per_channel in SCHEMES[:5]:
        x, weights = (
            draw.input(dtype, (1, 6, 7, 6)),
            draw.weights(stored, (4, 3, 3, 3), 0 if per_channel else None),
        )
        inputs, options = [x, weights, draw.bias(x, weights, 4)], _options("Conv2DOptions", SAME, (1, 1), 0)
        yield f"{label}-groups", Op("CONV_2D", inputs, [draw.output(dtype, -9, 9)], options)
    x, weights = draw.input("int16", (1, 9, 9, 4)), draw.weights("int8", (5, 3, 3, 4), 0)
    inputs = [x, weights, draw.bias(x, weights, 5, "int32")]
    options = _options("Conv2DOptions", SAME, (1, 1), 0, QuantizedBiasType=2)
    yield "int16-narrow-bias", Op("CONV_2D", inputs, [draw.output("int16", -20, 20)], options)
    # Enough results that a multiplier which is off in its last bits may show.
    for label, dtype, stored, per_channel in SCHEMES[1:4] * 2:
        x = draw.input(dtype, (1, 150, 150, 8))
        weights = draw.weights(stored, (16, 1, 1, 8), 0 if per_channel else None)
        inputs, options = [x, weights, draw.bias(x, weights, 16)], _options("Conv2DOptions", SAME, (1, 1), 0)
        yield f"{label}-large", Op("CONV_2D", inputs, [draw.output(dtype)], options)


def _transposed(draw):
    geometries = [
        (SAME, (3, 3), (2, 2), (10, 8), 0),
        (SAME, (4, 2), (2, 3), (9, 11), 1),
        (VALID, (3, 2), (2, 1), (12, 5), 3),
        (VALID, (1, 2), (2, 3), (9, 11), 0),
    ]
    for (label, dtype, stored, per_channel), geometry in product(SCHEMES[:6], geometries):
        padding, window, strides, sizes, activation = geometry
        x, weights = (
            draw.input(dtype, (2, 5, 4, 3)),
            draw.weights(stored, (4, *window, 3), 0 if per_channel else None),
        )
        inputs = [ints([2, *sizes, 4]), weights, x, *([draw.bias(x, weights, 4)] if activation else [])]
        options = _options("TransposeConvOptions", padding, strides, activation)
        yield label, Op("TRANSPOSE_CONV", inputs, [draw.output(dtype, -8, 8)], options)
    for padding, window, strides, sizes in [
        (1, (2, 2), (2, 2), (12, 8)),
        (1, (4, 3), (2, 2), (12, 8)),
        (2, (3, 4), (2, 3), (13, 13)),
    ]:
        x, weights = draw.input("float32", (1, 6, 4, 3)), draw.weights("float32", (2, *window, 3))
        inputs, output = [x, weights, draw.bias(x, weights, 2)], Spec("float32", (1, *sizes, 2))
        options = struct.pack("<3i", padding, strides[1], strides[0])
        yield "float32", Op("Convolution2DTransposeBias", inputs, [output], options)


def _three_dimensional(draw):
    for padding, strides, dilations in [
        (SAME, (1, 1, 1), (1, 1, 1)),
        (SAME, (2, 1, 3), (1, 2, 1)),
        (VALID, (1, 2, 1), (2, 1, 3)),
    ]:
        x, weights = draw.input("float32", (2, 6, 7, 8, 3)), draw.weights("float32", (3, 2, 2, 3, 4))
        inputs = [x, weights, None if padding == VALID else draw.bias(x, weights, 4)]
        options = _options("Conv3DOptions", padding, strides, padding, dilations)
        yield "float32", Op("CONV_3D", inputs, [Spec("float32")], options)


def _fully_connected(draw):
    for label, dtype, stored, per_channel in [*SCHEMES, ("int16-per-tensor", "int16", "int8", False)]:
        for keep, has_bias, activation in ((False, True, 0), (True, False, 1), (False, True, 3)):
            x = draw.input(dtype, (3, 60, 24), -2, 3)
            weights = draw.weights(stored, (33, 24), 0 if per_channel else None)
            inputs = [x, weights, draw.bias(x, weights, 33) if has_bias else None]
            options = Table(
                "FullyConnectedOptions",
                KeepNumDims=keep,
                FusedActivationFunction=activation,
                AsymmetricQuantizeInputs=bool(activation),
            )
            yield label, Op("FULLY_CONNECTED", inputs, [draw.output(dtype, -9, 9)], options)
    for dtype, scale in product(("uint8", "int8"), (2, 6, 0.25)):
        x = draw.filled(Spec(dtype, scale=1, zero=3), np.arange(256).reshape(-1, 1))
        weights = draw.filled(Spec(dtype, scale=1, constant=True), [[1], [3]])
        output, options = Spec(dtype, scale=scale, zero=20), Table("FullyConnectedOptions")
        yield f"{dtype}-ties", Op("FULLY_CONNECTED", [x, weights, None], [output], options)
    x, weights = draw.input("float32", (2, 3, 4)), draw.input("float32", (5, 6))
    options, old = Table("FullyConnectedOptions"), replace(draw.weights("uint8", (5, 12)), zero=0)
    yield "dynamic-range-as-uint8", Op("FULLY_CONNECTED", [x, old, None], [Spec("float32")], options)
    yield "computed-weights", Op("FULLY_CONNECTED", [x, weights, None], [Spec("float32")], options)


def _batched(draw):
    for dtype, left, right in product(
        ("float32", "int8", "int16", "dynamic-range"), (False, True), (False, True)
    ):
        shapes = (2, 1, *((9, 20) if left else (20, 9))), (3, *((30, 9) if right else (9, 30)))
        if dtype == "dynamic-range":
            inputs, output = (
                [draw.input("float32", shapes[0]), draw.weights("int8", shapes[1])],
                Spec("float32"),
            )
        else:
            inputs, output = [draw.input(dtype, shape) for shape in shapes], draw.output(dtype, -40, 40)
        options = Table("BatchMatMulOptions", AdjX=left, AdjY=right, AsymmetricQuantizeInputs=left)
        yield dtype, Op("BATCH_MATMUL", inputs, [output], options)
    inputs = [draw.input("int8", (4, 300, 8)), draw.input("int8", (8, 400))]
    yield (
        "int8-large",
        Op("BATCH_MATMUL", inputs, [draw.output("int8", -20, 20)], Table("BatchMatMulOptions")),
    )
    inputs = [
        draw.weights("int8", (2, 5, 8)),
        draw.filled(Spec("int8", scale=0.1), np.arange(24).reshape(8, 3)),
    ]
    yield "int8-int32", Op("BATCH_MATMUL", inputs, [Spec("int32")], Table("BatchMatMulOptions"))


def _pools(draw):
    for kind, dtype, geometry in product(("AVERAGE_POOL_2D", "MAX_POOL_2D"), TYPES, GEOMETRIES[:4]):
        padding, (height, width), strides, _, activation = geometry
        x = draw.input(dtype, (2, 11, 10, 3), -9, 9)
        options = _options(
            "Pool2DOptions", padding, strides, activation, FilterHeight=height, FilterWidth=width
        )
        yield dtype, Op(kind, [x], [like(x)], options)
