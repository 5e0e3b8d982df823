"""Small operators that belong to no larger family."""

from itertools import product

import numpy as np
from tflite_reader.cases.draw import like
from tflite_reader.writer import Op, Spec, Table, const, fed, ints


def cases(draw):
    yield from _functions(draw)
    yield from _bits(draw)
    yield from _along_axes(draw)
    yield from _images(draw)


def _functions(draw):
    edges = np.float32([0, -0.0, 1, -1, 1e-30, 1e30, np.inf, -np.inf, np.nan])
    for y, x in (np.meshgrid(edges, edges), draw.rng.normal(size=(2, 3, 50))):
        yield "float32", Op("ATAN2", [fed(y, "float32"), fed(x, "float32")], [Spec("float32")])
    for x in (fed(edges), draw.input("int32", (3, 5))):
        yield np.dtype(x.dtype).name, Op("SIGN", [x], [like(x)])
    for dtype in ("float32", "int32", "int64"):
        x = draw.input(dtype, (3, 20))
        yield dtype, Op("ZEROS_LIKE", [x], [like(x)])
        yield (
            dtype,
            Op(
                "BUCKETIZE",
                [x],
                [Spec("int32")],
                Table("BucketizeOptions", Boundaries=np.float32([-2, 0, 0.5, 3])),
            ),
        )
        yield dtype, Op("WHERE", [draw.input(dtype, (3, 4, 2), -2, 2)], [Spec("int64")])
        yield (
            dtype,
            Op(
                "UNIQUE",
                [draw.filled(x, x.value.round().ravel())],
                [like(x), Spec("int32")],
                Table("UniqueOptions"),
            ),
        )
    yield "bool", Op("WHERE", [draw.input("bool", (4, 5))], [Spec("int64")])
    yield "float32", Op("RANK", [draw.input("float32", (2, 1, 3))], [Spec("int32")])
    yield "int32", Op("BROADCAST_ARGS", [fed([5, 1, 3], "int32"), ints([4, 1])], [Spec("int32")])
    for low, high, bits in ((-2.9, 3.3, 8), (0.5, 3, 4), (-3, -1, 16)):
        options = Table("FakeQuantOptions", Min=low, Max=high, NumBits=bits)
        yield "float32", Op("FAKE_QUANT", [draw.input("float32", (3, 50))], [Spec("float32")], options)


def _bits(draw):
    for dtype in ("int8", "uint8", "int16", "int32", "uint32"):
        x = fed(draw.rng.integers(-(2**40), 2**40, (3, 20)).astype(dtype))
        yield dtype, Op("BITWISE_XOR", [x, fed(x.value[0, ::-1].copy())], [like(x)])
        yield dtype, Op("RIGHT_SHIFT", [x, fed(np.arange(-3, 37, 2).astype(dtype))], [like(x)])
    for source, target in (
        ("float32", "int32"),
        ("int32", "uint32"),
        ("float32", "uint8"),
        ("int16", "int32"),
    ):
        yield (
            f"{source}-{target}",
            Op("BITCAST", [fed(draw.rng.normal(0, 99, (3, 2)).astype(source))], [Spec(target)]),
        )


def _along_axes(draw):
    for dtype, exclusive, reverse in product(("float32", "int32"), (False, True), (False, True)):
        x, options = (
            draw.input(dtype, (3, 5, 2)),
            Table("CumsumOptions", Exclusive=exclusive, Reverse=reverse),
        )
        yield dtype, Op("CUMSUM", [x, ints(-2 if reverse else 0)], [like(x)], options)
    for dtype, time, batch in (("float32", 1, 0), ("int32", 0, 2)):
        x, options = (
            draw.input(dtype, (3, 4, 3, 2)),
            Table("ReverseSequenceOptions", SeqDim=time, BatchDim=batch),
        )
        yield dtype, Op("REVERSE_SEQUENCE", [x, fed([3, 0, 2], "int32")], [like(x)], options)


def _images(draw):
    for padding in (0, 1):
        window = {"FilterHeight": 3, "FilterWidth": 2, "StrideH": 2, "StrideW": 1, "Padding": padding}
        x = draw.input("float32", (2, 6, 5, 3))
        yield "float32", Op("L2_POOL_2D", [x], [like(x)], Table("Pool2DOptions", **window))
    for padding, shape, dilation in ((0, (6, 4, 6), 1), (1, (6, 8, 7), 2)):
        options = Table(
            "Conv3DOptions", Padding=padding, StrideD=2, StrideH=1, StrideW=2, DilationHFactor=dilation
        )
        x, weights = draw.input("float32", (2, 3, 4, 3, 4)), draw.weights("float32", (2, 3, 3, 5, 4))
        inputs = [ints([2, *shape, 5]), weights, x, const(draw.rng.normal(size=5), "float32")]
        yield "float32", Op("CONV_3D_TRANSPOSE", inputs, [like(x)], options)
