"""The StableHLO operators that LiteRT runs, and those of TFLite that were made after them."""

import numpy as np
from tflite_reader.cases.draw import like
from tflite_reader.writer import Graph, Op, Spec, Table, const, fed


def cases(draw):
    for kind in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", "AND", "SHIFT_LEFT"):
        dtype = "int32" if kind in ("AND", "SHIFT_LEFT") else "float32"
        inputs = [draw.input(dtype, (3, 5), -99, 99), draw.input(dtype, (3, 5), 0, 9)]
        yield dtype, Op(f"STABLEHLO_{kind}", inputs, [Spec(dtype)])
    yield from _windows(draw)
    yield from _gathers(draw)
    yield from _scatters(draw)


def _table(kind, **fields):
    return Table(kind, **{name: np.int64(x) if isinstance(x, list) else x for name, x in fields.items()})


def _combiner(kind):
    pair, result = [Spec("float32"), Spec("float32")], [Spec("float32")]
    return Graph(pair, [Op(f"STABLEHLO_{kind}", pair, result)], result) if kind else Graph(pair, [], pair[1:])


def _windows(draw):
    x, value = draw.input("float32", (5, 7)), fed(0.5, "float32")
    yield "float32", Op("DILATE", [x, const([3, 2], "int32"), value], [like(x)])
    options = _table(
        "StablehloPadOptions", EdgePaddingLow=[2, -3], EdgePaddingHigh=[-1, 1], InteriorPadding=[0, 2]
    )
    yield "float32", Op("STABLEHLO_PAD", [x, value], [like(x)], options)
    window = [const(values, "int64") for values in ([2, 3], [2, 1], [1, 2])]
    for function in range(1, 7):
        inputs = [x, value] if function < 5 else [draw.input("bool", x.shape), fed(function == 5)]
        options = Table("ReduceWindowOptions", ReduceFunction=function)
        yield f"function-{function}", Op("REDUCE_WINDOW", [*inputs, *window], [like(inputs[0])], options)
    for kind in ("ADD", "MAXIMUM"):
        options = _table(
            "StablehloReduceWindowOptions",
            WindowDimensions=[2, 3],
            WindowStrides=[2, 1],
            BaseDilations=[2, 1],
            WindowDilations=[1, 2],
            Padding=[1, 2, -1, 1],
            BodySubgraphIndex=_combiner(kind),
        )
        yield kind, Op("STABLEHLO_REDUCE_WINDOW", [x, value], [like(x)], options)


def _gathers(draw):
    x = draw.input("float32", (3, 4, 2))
    layouts = [
        ([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [9, 0]]], [2, 3], [0], [1, 0], 2, [1, 2, 2]),
        ([[2], [0], [3]], [0, 2], [1], [1], 1, [3, 1, 2]),
        ([[2, 0, 1], [1, 1, 0]], [1], [0, 2], [0, 2], 0, [1, 4, 1]),
    ]
    for rank, (indices, *values) in zip((4, 3, 2), layouts, strict=True):
        names = ("OffsetDims", "CollapsedSliceDims", "StartIndexMap", "IndexVectorDim", "SliceSizes")
        options = _table("StablehloGatherOptions", **dict(zip(names, values, strict=True)))
        yield (
            "float32",
            Op("STABLEHLO_GATHER", [x, fed(indices, "int64")], [Spec("float32", (1,) * rank)], options),
        )


def _scatters(draw):
    x = draw.input("float32", (3, 4, 2))
    for kind in ("ADD", "MULTIPLY", "MAXIMUM", None):
        indices = [[[0, 2], [1, 0], [2, 1]], [[0, 1], [1, 0], [0, 9]]] if kind else [[[0, 2], [2, 0], [2, 1]]]
        options = _table(
            "StablehloScatterOptions",
            UpdateWindowDims=[2, 3],
            InsertedWindowDims=[0],
            ScatterDimsToOperandDims=[1, 0],
            IndexVectorDim=2,
            UpdateComputationSubgraphIndex=_combiner(kind),
        )
        inputs = [x, fed(indices, "int64"), draw.input("float32", (len(indices), 3, 2, 2))]
        yield kind or "replace", Op("STABLEHLO_SCATTER", inputs, [like(x)], options)
