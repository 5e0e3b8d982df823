"""Weights that are sparse, have fewer than 8 bits, or are quantized in blocks."""

from dataclasses import replace

import numpy as np
from tflite_reader.writer import Op, Spec, Table, const

INT4, INT2, UINT4 = 17, 19, 20
VECTORS = {"Int32Vector": np.int32, "Uint16Vector": np.uint16, "Uint8Vector": np.uint8}


def cases(draw):
    yield from _sparse_cases(draw)
    yield from _packed_cases(draw)


def sparse(spec, compressed, blocks=None, order=None, vector="Int32Vector"):
    """`blocks` maps an axis to its size of block, and `compressed` has the levels that leave out zeros."""
    blocks, rank = blocks or {}, len(spec.shape)
    tiled = spec.value.reshape(
        [n for i, size in enumerate(spec.shape) for n in (size // blocks.get(i, 1), blocks.get(i, 1))]
    )
    sizes = [*tiled.shape[::2], *blocks.values()]
    order = order or range(len(sizes))
    rows = (
        tiled.transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)).reshape(sizes).transpose(order)[None]
    )
    levels = []
    for level in range(len(sizes)):
        if level not in compressed:
            levels.append(Table("DimensionMetadata", DenseSize=rows.shape[1]))
            rows = rows.reshape(-1, *rows.shape[2:])
            continue
        kept = rows.any(axis=tuple(range(2, rows.ndim)))
        lists = {"Segments": np.append(0, kept.sum(1).cumsum()), "Indices": kept.nonzero()[1]}
        fields = {
            f"Array{name}": Table(vector, Values=x.astype(VECTORS[vector])) for name, x in lists.items()
        }
        kinds = {f"Array{name}Type": 1 + list(VECTORS).index(vector) for name in lists}
        levels.append(Table("DimensionMetadata", Format=1, **fields, **kinds))
        rows = rows[kept]
    block_map = np.int32(list(blocks)) if blocks else None
    table = Table(
        "SparsityParameters", TraversalOrder=np.int32(order), BlockMap=block_map, DimMetadata=levels
    )
    return replace(spec, value=rows, fields={"Sparsity": table})


def pruned(draw, dtype, shape, run=4):
    """Most runs of neighbours are zero."""
    spec = draw.weights("float32" if dtype == "float16" else dtype, shape)
    kept = (draw.rng.random((*shape[:-1], shape[-1] // run)) < 0.3).repeat(run, -1)
    return replace(spec, dtype=dtype, value=np.where(kept, spec.value, 0).astype(dtype))


def _sparse_cases(draw):
    formats = [
        ("float32", (6, 8), {"compressed": {1}}),
        ("float32", (6, 8), {"compressed": {0, 1}, "order": (1, 0), "vector": "Uint16Vector"}),
        ("float16", (8, 1, 1, 12), {"compressed": {3}, "vector": "Uint8Vector"}),
        ("int8", (6, 16), {"compressed": {1}, "blocks": {1: 4}}),
        ("float32", (4, 3, 8), {"compressed": {2}, "blocks": {0: 2, 2: 4}}),
    ]
    for dtype, shape, layout in formats:
        weights = sparse(pruned(draw, dtype, shape), **layout)
        yield dtype, Op("DENSIFY", [weights], [Spec(dtype, shape, weights.scale)])
    for blocks in (None, {1: 4}):
        inputs = [draw.input("float32", (3, 16)), sparse(pruned(draw, "float32", (5, 16)), {1}, blocks), None]
        yield "sparse", Op("FULLY_CONNECTED", inputs, [Spec("float32")], Table("FullyConnectedOptions"))


def packed(draw, kind, shape, axis=None, **rest):
    """Random bytes, which hold weights of this type."""
    count = -(-np.prod(shape) // (4 if kind == INT2 else 2))
    scale = draw.rng.uniform(0.05, 0.1, () if axis is None else shape[axis])
    stored = const(draw.rng.integers(0, 256, count), np.uint8, scale=scale, axis=axis or 0)
    return replace(stored, shape=shape, fields={"Type": kind}, **rest)


def in_blocks(draw, shape, size):
    scales = const(draw.rng.uniform(0.02, 0.2, (shape[0], shape[1] // size)), np.float16)
    return packed(draw, INT4, shape, scale=None, blocks=(scales, size))


def _packed_cases(draw):
    sliding = {"StrideH": 1, "StrideW": 1}
    layers = [
        ("FULLY_CONNECTED", Table("FullyConnectedOptions"), (4, 5), (3, 5), 0),
        ("CONV_2D", Table("Conv2DOptions", **sliding), (1, 5, 5, 3), (5, 3, 3, 3), 0),
        ("DEPTHWISE_CONV_2D", Table("DepthwiseConv2DOptions", **sliding), (1, 5, 5, 3), (1, 3, 3, 3), 3),
    ]
    for kind, options, shape, extents, axis in layers:
        for dtype in ("int8", "int16", "float32")[: 3 if kind == "FULLY_CONNECTED" else 1]:
            x, weights = draw.input(dtype, shape), packed(draw, INT4, extents, axis)
            inputs = [x, weights, draw.bias(x, weights, extents[axis])]
            label = "int4-dynamic-range" if dtype == "float32" else f"int4-{dtype}"
            yield label, Op(kind, inputs, [draw.output(dtype)], options)
    options = Table("FullyConnectedOptions")
    for label, kind in (("int4", INT4), ("int2", INT2)):
        inputs = [draw.input("int8", (4, 5)), packed(draw, kind, (3, 5)), None]
        yield label, Op("FULLY_CONNECTED", inputs, [draw.output("int8")], options)
    inputs = [draw.input("float32", (3, 64)), in_blocks(draw, (8, 64), 32), None]
    yield "blocks-dynamic-range", Op("FULLY_CONNECTED", inputs, [Spec("float32")], options)
    for label, kind in (("int4", INT4), ("int2", INT2), ("uint4", UINT4)):
        yield label, Op("DEQUANTIZE", [packed(draw, kind, (3, 5), 0)], [Spec("float32")])
