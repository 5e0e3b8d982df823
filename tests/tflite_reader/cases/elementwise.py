"""Functions of one or two elements, and changes of type."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
from tflite_reader.cases.draw import QUANTIZED, TYPES, like
from tflite_reader.writer import Op, Spec, Table, const, fed

SHAPE_PAIRS = [((2, 9, 8, 7), (2, 9, 8, 7)), ((2, 1, 30, 7), (9, 1, 7)), ((4, 50), ())]
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")

# The quantized types that LiteRT takes, and the ranges of the input and the output.
FUNCTIONS = {
    "ABS": (("int8", "int16"), (-4, 4), (0, 4)),
    "CEIL": ((), (-4, 4), (-4, 4)),
    "COS": ((), (-9, 9), (-1, 1)),
    "ELU": (("int8",), (-4, 4), (-1, 4)),
    "EXP": (("int8", "int16"), (-4, 2), (0, 8)),
    "FLOOR": ((), (-4, 4), (-4, 4)),
    "HARD_SWISH": (("uint8", "int8"), (-6, 6), (-0.4, 6)),
    "LOG": (("int8", "int16"), (0, 9), (-4, 3)),
    "NEG": (("int8", "int16"), (-4, 4), (-4, 4)),
    "RELU": (QUANTIZED, (-4, 4), (-1, 3)),
    "RELU6": (QUANTIZED, (-9, 9), (-1, 9)),
    "RELU_0_TO_1": (("uint8", "int8"), (-2, 2), (-1, 2)),
    "RELU_N1_TO_1": (("uint8", "int8"), (-2, 2), (-2, 2)),
    "RSQRT": (("int8", "int16"), (0, 9), (0, 4)),
    "SIN": ((), (-9, 9), (-1, 1)),
    "SQRT": (("int8", "int16"), (0, 9), (0, 3)),
    "SQUARE": ((), (-4, 4), (0, 16)),
}


def cases(draw):
    for family in (_functions, _arithmetic, _other_binary, _comparisons, _conversions):
        yield from family(draw)


def _functions(draw):
    for kind, (types, source, target) in FUNCTIONS.items():
        for dtype in ("float32", *types):
            yield dtype, Op(kind, [draw.sweep(dtype, *source)], [draw.output(dtype, *target)])
    for dtype, reach in product(("uint8", "int8"), (0.3, 2, 90)):
        x = draw.sweep(dtype, -reach, reach)
        yield dtype, Op("HARD_SWISH", [x], [draw.output(dtype, -0.4, reach)])
    for kind, dtype in product(("RELU", "ABS"), ("int8", "int16")):
        x = draw.sweep(dtype)
        yield f"{dtype}-same-scale", Op(kind, [x], [like(x)])
    for dtype, alpha in product(TYPES, (0.2, 1.7)):
        options = Table("LeakyReluOptions", Alpha=alpha)
        yield dtype, Op("LEAKY_RELU", [draw.sweep(dtype)], [draw.output(dtype)], options)
    for dtype, approximate in product(TYPES, (False, True)):
        options = Table("GeluOptions", Approximate=approximate)
        yield dtype, Op("GELU", [draw.sweep(dtype)], [draw.output(dtype, -0.2, 4)], options)
    for dtype in TYPES:
        x = draw.sweep(dtype, -13, 13)
        fixed = [replace(x, scale=2.0**power) for power in (-13, -12, -11)] if dtype == "int16" else []
        for source in (x, *fixed):
            yield dtype, Op("LOGISTIC", [source], [unit_interval(dtype)])
            yield dtype, Op("TANH", [source], [signed_unit_interval(dtype)])
    yield "float32", Op("ROUND", [fed(np.arange(-4, 4, 0.25), np.float32)], [Spec("float32")])
    yield "bool", Op("LOGICAL_NOT", [draw.input("bool", (3, 5))], [Spec("bool")])
    for kind in ("ABS", "NEG"):
        yield "int32", Op(kind, [draw.input("int32", (3, 5), -99, 99)], [Spec("int32")])


def unit_interval(dtype):
    scale, zero = {"uint8": (1 / 256, 0), "int8": (1 / 256, -128), "int16": (2**-15, 0)}.get(dtype, (None, 0))
    return Spec(dtype, scale=scale, zero=zero)


def signed_unit_interval(dtype):
    scale, zero = {"uint8": (1 / 128, 128), "int8": (1 / 128, 0), "int16": (2**-15, 0)}.get(dtype, (None, 0))
    return Spec(dtype, scale=scale, zero=zero)


def _away_from_zero(x):
    """LiteRT refuses a divisor of 0, and shifts by more than 31 bits for a small quantized dividend."""
    small = np.abs(x.value.astype(float) - x.zero) < (1 if x.scale is None else 16)
    return replace(x, value=np.where(small, x.zero + 17, x.value).astype(x.dtype))


def _arithmetic(draw):
    for kind, dtype in product(("ADD", "SUB", "MUL", "DIV"), (*TYPES, "int32")):
        for activation, shapes in zip((0, 3, 2), SHAPE_PAIRS, strict=True):
            reach = 50 if dtype == "int32" else 4
            x, y = (draw.input(dtype, shape, -reach, reach) for shape in shapes)
            options = Table(f"{kind.title()}Options", FusedActivationFunction=activation)
            inputs = [_away_from_zero(x), _away_from_zero(y)] if kind == "DIV" else [x, y]
            yield dtype, Op(kind, inputs, [draw.output(dtype, -8, 8)], options)
    for kind, power_of_two in product(("ADD", "SUB"), (True, False)):
        x, y = (replace(draw.input("int16", (500,)), scale=scale) for scale in (2**-12, 2**-14))
        options = Table(f"{kind.title()}Options", PotScaleInt16=power_of_two)
        yield "int16-powers-of-two", Op(kind, [x, y], [like(x)], options)
    for kind in ("ADD", "SUB", "MUL"):
        x, y = draw.input("int64", (3, 4), -1e9, 1e9), draw.input("int64", (4,), -1e9, 1e9)
        yield "int64", Op(kind, [x, y], [like(x)], Table(f"{kind.title()}Options"))
    yield "float32", Op("ADD_N", [draw.input("float32", (3, 4)) for _ in range(3)], [Spec("float32")])


def _other_binary(draw):
    for first, second in SHAPE_PAIRS[:2]:
        for dtype in ("float32", "int32", "int8"):
            inputs = [draw.input(dtype, first), draw.input(dtype, second)]
            yield dtype, Op("SQUARED_DIFFERENCE", inputs, [draw.output(dtype, 0, 40)])
        for kind, dtype in product(("MAXIMUM", "MINIMUM"), (*TYPES, "int32")):
            x = draw.input(dtype, first)
            yield dtype, Op(kind, [x, draw.beside(x, second)], [like(x)])
        for kind, dtype in product(("FLOOR_DIV", "FLOOR_MOD"), ("float32", "int32", "int16", "int8")):
            x, y = draw.input(dtype, first, -99, 99), draw.input(dtype, second, -9, 9)
            x, y = (replace(side, scale=None, zero=0) for side in (x, y))
            divisor = replace(y, value=np.where(np.isin(y.value, (0, -1)), 3, y.value).astype(dtype))
            yield dtype, Op(kind, [x, divisor], [like(x)])
        for dtype, low in (("float32", -2), ("int32", 0)):
            inputs = [draw.input(dtype, first, 0.1, 6), draw.input(dtype, second, low, 5)]
            yield dtype, Op("POW", inputs, [Spec(dtype)])
        for kind in ("LOGICAL_AND", "LOGICAL_OR"):
            yield "bool", Op(kind, [draw.input("bool", first), draw.input("bool", second)], [Spec("bool")])
    for dtype, shape in product(("float32", "uint8", "int8"), ((1, 1, 7), (2, 9, 8, 7))):
        slope = replace(draw.input(dtype, shape, -1, 1), constant=True)
        yield dtype, Op("PRELU", [draw.input(dtype, (2, 9, 8, 7)), slope], [draw.output(dtype)])


def _comparisons(draw):
    for kind in COMPARISONS:
        for dtype in ("float32", "int32"):
            x, y = (fed(draw.rng.integers(-2, 3, shape), dtype) for shape in SHAPE_PAIRS[1])
            yield dtype, Op(kind, [x, y], [Spec("bool")])
        for dtype in ("uint8", "int8"):
            column = draw.sweep(dtype)
            column = draw.filled(column, column.value[:, None])
            yield dtype, Op(kind, [column, draw.sweep(dtype)], [Spec("bool")])
    for kind in COMPARISONS:
        x = draw.filled(draw.output("int16"), np.arange(-99, 99))
        yield "int16", Op(kind, [x, draw.filled(x, x.value[:, None])], [Spec("bool")])
    yield "bool", Op("EQUAL", [draw.input("bool", (9,)), draw.input("bool", (4, 1))], [Spec("bool")])


def _conversions(draw):
    for source, target in permutations(("float32", "int32", "int64", "uint8", "int16", "bool"), 2):
        values = np.append(draw.rng.uniform(0 if "uint8" in (source, target) else -99, 99, 20), 0)
        yield f"{source}-{target}", Op("CAST", [fed(values.astype(source))], [Spec(target)])
    for dtype in QUANTIZED:
        yield dtype, Op("DEQUANTIZE", [draw.sweep(dtype)], [Spec("float32")])
        for output in (draw.output(dtype), Spec(dtype, scale=0.5)):
            steps = np.arange(np.iinfo(dtype).min - 9, np.iinfo(dtype).max + 9) - output.zero
            ties = ((steps + 0.5) * np.float32(output.scale)).astype(np.float32)
            near = [np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf), steps * output.scale]
            yield f"float32-{dtype}", Op("QUANTIZE", [fed(near, np.float32)], [output])
    yield "float16", Op("DEQUANTIZE", [draw.input("float16", (3, 5))], [Spec("float32")])
    channels = Spec("int8", (2, 3, 40), scale=[0.01, 0.02, 0.05], zero=[-3, 0, 9], axis=1)
    yield "per-channel", Op("QUANTIZE", [draw.input("float32", channels.shape)], [channels])
    stored = const(draw.input("int8", channels.shape).value, scale=channels.scale, zero=channels.zero, axis=1)
    yield "per-channel", Op("DEQUANTIZE", [stored], [Spec("float32")])
    pairs = [
        *product(("uint8", "int8"), QUANTIZED),
        ("int16", "int8"),
        ("int16", "int16"),
        ("int16", "int32"),
    ]
    for source, target in pairs:
        output = Spec(target, scale=1e-5) if target == "int32" else draw.output(target, -3, 3)
        yield f"{source}-{target}", Op("QUANTIZE", [draw.sweep(source)], [output])
    x = draw.sweep("uint8")
    yield "offset-only", Op("QUANTIZE", [x], [Spec("int8", scale=x.scale, zero=x.zero - 128)])
