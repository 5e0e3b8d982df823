"""Writing at positions that tensors give, and looking rows up."""

from itertools import product

from tflite_reader.cases.draw import like
from tflite_reader.cases.storage import INT2, INT4, in_blocks, packed
from tflite_reader.writer import Op, Spec, Table, const, fed, ints


def cases(draw):
    for dtype in ("float32", "int32"):
        yield from _segments(draw, dtype)
    for dtype in ("float32", "int8", "int32"):
        yield from _writes(draw, dtype)
    yield "bool", Op("SCATTER_ND", [fed([[1], [3]], "int32"), fed([True, True]), ints([5])], [Spec("bool")])
    for axis, dtype in ((-1, "float32"), (0, "int32"), (1, "bool")):
        inputs = [fed([[0, 3, -1], [4, 2, 2]], "int64"), ints(4), const(5, dtype), fed(0, dtype)]
        yield dtype, Op("ONE_HOT", inputs, [Spec(dtype)], Table("OneHotOptions", Axis=axis))
    yield from _lookups(draw)


def _segments(draw, dtype):
    x = draw.input(dtype, (5, 2, 3))
    yield dtype, Op("SEGMENT_SUM", [x, fed([0, 0, 1, 2, 2], "int32")], [like(x)])
    numbers = ([3, 0, -1, 3, 1], [[0, 1], [1, 1], [4, -2], [0, 0], [4, 1]])
    for kind, segments in product(("SUM", "PROD", "MAX", "MIN"), numbers):
        yield dtype, Op(f"UNSORTED_SEGMENT_{kind}", [x, fed(segments, "int32"), ints(5)], [like(x)])


def _writes(draw, dtype):
    x = draw.input(dtype, (4, 5, 3))
    updates = draw.beside(x, (3, 3))
    yield dtype, Op("SCATTER_ND", [fed([[1, 4], [0, 0], [1, 4]], "int32"), updates, ints(x.shape)], [like(x)])
    for indices, shape, values in (([[0, 1], [2, 3]], (3, 4), (2,)), ([1, 4], (6,), ()), (2, (3,), ())):
        inputs = [fed(indices, "int32"), ints(shape), draw.beside(x, values), draw.beside(x, ())]
        yield dtype, Op("SPARSE_TO_DENSE", inputs, [like(x)], Table("SparseToDenseOptions"))
    for shape, starts in (((1, 5, 3), (2, 0, 0)), ((2, 3, 1), (9, 1, -4)), ((4, 5, 3), (1, 1, 1))):
        yield dtype, Op("DYNAMIC_UPDATE_SLICE", [x, draw.beside(x, shape), fed(starts, "int32")], [like(x)])
    yield dtype, Op("MATRIX_DIAG", [updates], [like(x)])
    for shape in ((2, 3, 5), (2, 5, 3)):
        yield dtype, Op("MATRIX_SET_DIAG", [draw.beside(x, shape), draw.beside(x, (2, 3))], [like(x)])


def _lookups(draw):
    numbers = fed([4, 0, 4, 2], "int32")
    tables = {
        "float32": draw.weights("float32", (5, 2, 3)),
        "int8": draw.weights("int8", (5, 6)),
        "int8-rows": draw.weights("int8", (5, 2, 3), axis=0),
        "int4": packed(draw, INT4, (5, 6), axis=0),
        "int2": packed(draw, INT2, (5, 8)),
        "blocks": in_blocks(draw, (5, 64), 32),
    }
    for label, table in tables.items():
        yield label, Op("EMBEDDING_LOOKUP", [numbers, table], [Spec("float32")])
    yield "stored", Op("EMBEDDING_LOOKUP", [numbers, tables["int8"]], [like(tables["int8"])])
    for combiner in range(3):
        places, weights = fed([[0, 0], [0, 1], [2, 0], [2, 3]], "int32"), draw.input("float32", (4,), 0.5, 2)
        inputs = [numbers, places, ints([3, 4]), weights, tables["float32"]]
        options = Table("EmbeddingLookupSparseOptions", Combiner=combiner)
        yield "float32", Op("EMBEDDING_LOOKUP_SPARSE", inputs, [Spec("float32")], options)
    inputs = [fed([7, -11, 3, 99, 40], "int32"), ints([-11, 0, 7, 12, 40]), tables["float32"]]
    yield "float32", Op("HASHTABLE_LOOKUP", inputs, [Spec("float32"), Spec("uint8")])
