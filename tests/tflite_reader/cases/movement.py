"""Operators that move, pick, resize or make elements."""

from itertools import product

import numpy as np
from tflite_reader.cases.draw import TYPES, like
from tflite_reader.writer import Op, Spec, Table, const, fed, ints

# Begin, end, strides and options, for a tensor of [4, 5, 6].
STRIDED_SLICES = [
    ([0, 1, 2], [3, 5, 99], [1, 2, 3], {}),
    ([-1, -2, 9], [0, -99, 1], [-1, -2, -2], {}),
    ([2, 2, 2], [3, 3, 3], [1, -1, 2], {"BeginMask": 0b011, "EndMask": 0b110}),
    ([1, -1, 0], [2, 0, 4], [1, 1, 1], {"ShrinkAxisMask": 0b011}),
    ([1, 2, 3], [2, 3, 4], [1, 1, 1], {"ShrinkAxisMask": 0b111}),
    ([0, 1], [0, 4], [1, 2], {"EllipsisMask": 0b01}),
    ([1, 0, 0, 2], [3, 0, 0, 3], [1, 1, 1, 1], {"NewAxisMask": 0b0010, "EllipsisMask": 0b0100}),
    ([0, 1, 0], [0, 2, 0], [1, 1, 1], {"NewAxisMask": 0b101, "ShrinkAxisMask": 0b010}),
    ([1], [3], [1], {}),
    ([1, 1, 2], [2, 3, 3], [1, 1, 2], {"Offset": True}),
    ([2, 0, 0], [1, 5, 6], [1, 1, 1], {}),
]


def cases(draw):
    for dtype in TYPES:
        for family in (_shapes, _joins, _pads, _blocks, _picks, _resizes):
            for op in family(draw, dtype):
                yield dtype, op
    yield from _single_type(draw)


def _on(x, kind, *others, options=None):
    return Op(kind, [x, *others], [like(x)], options)


def _shapes(draw, dtype):
    x = draw.input(dtype, (2, 1, 3, 1, 4))
    yield _on(x, "RESHAPE", ints([4, -1]))
    yield _on(x, "SQUEEZE", options=Table("SqueezeOptions"))
    yield _on(x, "SQUEEZE", options=Table("SqueezeOptions", SqueezeDims=np.int32([-2])))
    yield _on(x, "EXPAND_DIMS", ints(-1))
    yield _on(x, "TRANSPOSE", ints([4, 0, 3, 2, 1]))
    yield _on(x, "BROADCAST_TO", ints([2, 2, 5, 3, 2, 4]))
    yield _on(x, "TILE", ints([1, 2, 2, 1, 3]))
    yield Op("SHAPE", [x], [Spec("int32")], Table("ShapeOptions", OutType=2))


def _joins(draw, dtype):
    x = draw.input(dtype, (2, 6, 4))
    for axis, shape in ((1, (2, 1, 4)), (-1, (2, 6, 3))):
        yield _on(
            x, "CONCATENATION", draw.beside(x, shape), x, options=Table("ConcatenationOptions", Axis=axis)
        )
        yield _on(x, "PACK", draw.beside(x, x.shape), options=Table("PackOptions", ValuesCount=2, Axis=axis))
        yield Op("SPLIT", [ints(axis), x], [like(x), like(x)], Table("SplitOptions", NumSplits=2))
        parts = [like(x) for _ in range(3)]
        yield Op("SPLIT_V", [x, ints([1, -1, 2]), ints(axis)], parts, Table("SplitVOptions", NumSplits=3))
        parts = [like(x) for _ in range(x.shape[axis])]
        yield Op("UNPACK", [x], parts, Table("UnpackOptions", Num=len(parts), Axis=axis))


def _pads(draw, dtype):
    x, pads = draw.input(dtype, (2, 3, 4, 2)), [[0, 1], [2, 0], [1, 3], [0, 0]]
    value = draw.beside(x, (1,))
    yield _on(x, "PAD", ints(pads))
    yield _on(x, "PADV2", ints(pads), value)
    yield _on(x, "PADV2", const(pads, np.int64), const(value.value, scale=x.scale, zero=x.zero))
    for mode in (0, 1):
        yield _on(x, "MIRROR_PAD", ints(pads), options=Table("MirrorPadOptions", Mode=mode))


def _blocks(draw, dtype):
    x = draw.input(dtype, (6, 4, 6, 8))
    if dtype != "int16":
        yield _on(x, "SPACE_TO_DEPTH", options=Table("SpaceToDepthOptions", BlockSize=2))
        yield _on(x, "DEPTH_TO_SPACE", options=Table("DepthToSpaceOptions", BlockSize=2))
    yield _on(x, "SPACE_TO_BATCH_ND", ints([3, 2]), ints([[2, 0], [1, 1]]))
    yield _on(x, "BATCH_TO_SPACE_ND", ints([3, 2]), ints([[2, 0], [1, 3]]))
    x = draw.input(dtype, (4, 5, 3))
    yield _on(x, "SPACE_TO_BATCH_ND", ints([2]), ints([[0, 1]]))
    yield _on(x, "BATCH_TO_SPACE_ND", ints([2]), ints([[1, 0]]))


def _picks(draw, dtype):
    x = draw.input(dtype, (4, 5, 6))
    yield _on(x, "SLICE", ints([1, 0, 2]), ints([2, -1, 3]))
    for *bounds, options in STRIDED_SLICES if dtype == "float32" else STRIDED_SLICES[:2]:
        yield _on(x, "STRIDED_SLICE", *map(ints, bounds), options=Table("StridedSliceOptions", **options))
    for axes in ([1], [1, 2]):
        yield _on(x, "REVERSE_V2", ints(axes))
    for axis, batch_dims, shape, index_type in [
        (0, 0, (3,), "int32"),
        (-1, 0, (2, 3), "int64"),
        (1, 0, (), "int16"),
        (1, 1, (4, 2), "int32"),
        (2, -2, (4, 2, 3), "int32"),
    ]:
        indices = fed(draw.rng.integers(0, 4, shape), index_type)
        yield _on(x, "GATHER", indices, options=Table("GatherOptions", Axis=axis, BatchDims=batch_dims))
    for shape in ((2, 3, 2), (5, 3)):
        yield _on(x, "GATHER_ND", fed(draw.rng.integers(0, 4, shape), "int32"))
    for kind, condition, other in [
        ("SELECT", x.shape, x.shape),
        ("SELECT", (4,), x.shape),
        ("SELECT_V2", (5, 1), (6,)),
    ]:
        yield Op(kind, [draw.input("bool", condition), x, draw.beside(x, other)], [like(x)])


def _resizes(draw, dtype):
    x = draw.input(dtype, (2, 6, 20, 3))
    modes = [{}, {"AlignCorners": True}, {"HalfPixelCenters": True}]
    for mode, size in product(modes, ([12, 40], [17, 6], [1, 33])):
        yield _on(x, "RESIZE_BILINEAR", ints(size), options=Table("ResizeBilinearOptions", **mode))
        options = Table("ResizeNearestNeighborOptions", **mode)
        if dtype in ("float32", "uint8") or size[0] == 17:
            yield _on(x, "RESIZE_NEAREST_NEIGHBOR", ints(size), options=options)


def _single_type(draw):
    x = draw.input("float32", (2, 3, 4))
    yield "in-options", _on(x, "RESHAPE", options=Table("ReshapeOptions", NewShape=np.int32([-1, 2])))
    one = draw.input("float32", (1, 1))
    yield "old-scalar", _on(one, "RESHAPE", options=Table("ReshapeOptions", NewShape=np.int32([0])))
    yield "scalar", _on(one, "RESHAPE", ints([]))
    yield "fed-shape", _on(x, "RESHAPE", fed([3, 8], "int32"))
    yield "int64", Op("SHAPE", [x], [Spec("int64")], Table("ShapeOptions", OutType=4))
    parts = [draw.sweep("uint8", -reach, reach) for reach in (1, 3, 9)]
    yield "rescaled", Op("CONCATENATION", parts, [draw.output("uint8")], Table("ConcatenationOptions"))
    for dtype in ("float32", "int32", "int8", "bool"):
        value = draw.input(dtype, ())
        yield dtype, Op("FILL", [fed([2, 3], "int32"), value], [like(value)])
    for dtype, *bounds in [
        ("int32", 2, 11, 3),
        ("int32", 5, -4, -2),
        ("int64", 3, 4, 7),
        ("float32", 0.5, 9, 0.3),
    ]:
        yield dtype, Op("RANGE", [fed(bound, dtype) for bound in bounds], [Spec(dtype)])
