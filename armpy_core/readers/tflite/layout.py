"""Operators that reshape, join, split, pad or rearrange tensors."""

import math

from tflite import MirrorPadMode

from armpy_core.graph import Shape, Tensor, TensorInfo
from armpy_core.ops.quantized.arithmetic import requantized_part
from armpy_core.ops.quantized.stored import zero_of
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import (
    insert_axis,
    pad_with_own,
    pad_with_value,
    slice_axes,
    split,
    tile,
)
from armpy_core.readers.shared.values import int_of, ints_of
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.quantized import activate, fused_bounds, is_quantized, layer


@builtin("RESHAPE")
def _reshape(b: Lowering, op: Operator, x: Tensor, shape: Tensor | None = None) -> Tensor:
    if shape is not None and shape.ndim == 1:
        return b.reshape(x, shape=ints_of(b, shape))
    sizes = op.options["NewShapeAsNumpy"].tolist() if op.options["NewShapeLength"] else []
    # Old converters wrote a scalar's shape as [0].
    return b.reshape(x, shape=() if sizes == [0] else sizes)


@builtin("SQUEEZE")
def _squeeze(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if op.options["SqueezeDimsLength"]:
        return drop_axes(b, x, op.options["SqueezeDimsAsNumpy"].tolist())
    return b.reshape(x, shape=[size for size in x.shape if size != 1])


@builtin("EXPAND_DIMS")
def _expand_dims(b: Lowering, op: Operator, x: Tensor, axis: Tensor) -> Tensor:
    return insert_axis(b, x, int_of(b, axis))


@builtin("TRANSPOSE")
def _transpose(b: Lowering, op: Operator, x: Tensor, perm: Tensor) -> Tensor:
    return b.transpose(x, perm=ints_of(b, perm))


@builtin("BROADCAST_TO")
def _broadcast_to(b: Lowering, op: Operator, x: Tensor, shape: Tensor) -> Tensor:
    return b.broadcast(x, shape=ints_of(b, shape))


@builtin("TILE")
def _tile(b: Lowering, op: Operator, x: Tensor, repeats: Tensor) -> Tensor:
    return tile(b, x, ints_of(b, repeats))


@builtin("CONCATENATION")
def _concatenation(b: Lowering, op: Operator, first: Tensor, *rest: Tensor) -> Tensor:
    parts, axis = [first, *rest], op.options["Axis"]
    if op.output.quantization and all(map(is_quantized, parts)):
        return layer(b, "quantized_concat", parts, op.output, fused_bounds(op), axis=axis)
    return activate(b, op, b.apply("concat", *(_requantized(b, x, op.output) for x in parts), axis=axis))


@builtin("PACK")
def _pack(b: Lowering, op: Operator, first: Tensor, *rest: Tensor) -> Tensor:
    parts = [insert_axis(b, _requantized(b, x, op.output), op.options["Axis"]) for x in (first, *rest)]
    return b.apply("concat", *parts, axis=op.options["Axis"])


def _requantized(b: Lowering, x: Tensor, output: TensorInfo) -> Tensor:
    return requantized_part(b, x, output) if is_quantized(x) and output.quantization else x


@builtin("SPLIT")
def _split(b: Lowering, op: Operator, axis: Tensor, x: Tensor) -> list[Tensor]:
    along, count = axis_of(int_of(b, axis), x.ndim), len(op.outputs)
    return split(b, x, [x.shape[along] // count] * count, along)


@builtin("SPLIT_V")
def _split_v(b: Lowering, op: Operator, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    along, given = axis_of(int_of(b, axis), x.ndim), ints_of(b, sizes)
    rest = x.shape[along] - sum(given) - 1
    return split(b, x, [rest if size == -1 else size for size in given], along)


@builtin("UNPACK")
def _unpack(b: Lowering, op: Operator, x: Tensor) -> list[Tensor]:
    axis = op.options["Axis"]
    return [drop_axes(b, part, [axis]) for part in split(b, x, [1] * len(op.outputs), axis)]


@builtin("PAD", "PADV2")
def _pad(b: Lowering, op: Operator, x: Tensor, pads: Tensor, value: Tensor | None = None) -> Tensor:
    pairs = _pairs(b, pads)
    return b.pad(x, pads=pairs, value=_zero(x)) if value is None else pad_with_value(b, x, pairs, value)


@builtin("MIRROR_PAD")
def _mirror_pad(b: Lowering, op: Operator, x: Tensor, pads: Tensor) -> Tensor:
    reflects = op.options["Mode"] == MirrorPadMode.REFLECT
    return pad_with_own(b, x, _pairs(b, pads), "reflect" if reflects else "symmetric")


def _pairs(b: Lowering, pairs: Tensor) -> list[tuple[int, int]]:
    require(pairs.ndim == 2 and pairs.shape[1] == 2, f"expected a pair for each axis, not {pairs.info}")
    values = ints_of(b, pairs)
    return list(zip(values[::2], values[1::2], strict=True))


def _zero(x: Tensor) -> int:
    return zero_of(x.info) if is_quantized(x) else 0


@builtin("SPACE_TO_DEPTH")
def _space_to_depth(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    (batch, height, width, channels), block = _image_and_block(op, x)
    rows, columns = height // block, width // block
    y = b.transpose(b.reshape(x, shape=(batch, rows, block, columns, block * channels)), perm=(0, 1, 3, 2, 4))
    return b.reshape(y, shape=(batch, rows, columns, block * block * channels))


@builtin("DEPTH_TO_SPACE")
def _depth_to_space(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    (batch, height, width, channels), block = _image_and_block(op, x)
    depth = channels // (block * block)
    y = b.transpose(b.reshape(x, shape=(batch, height, width, block, block * depth)), perm=(0, 1, 3, 2, 4))
    return b.reshape(y, shape=(batch, height * block, width * block, depth))


def _image_and_block(op: Operator, x: Tensor) -> tuple[Shape, int]:
    require(x.ndim == 4 and op.options["BlockSize"] > 0, "needs an image of four axes and a positive block")
    return x.shape, op.options["BlockSize"]


@builtin("SPACE_TO_BATCH_ND")
def _space_to_batch(b: Lowering, op: Operator, x: Tensor, block: Tensor, pads: Tensor) -> Tensor:
    blocks = _blocks(b, x, block)
    rank, rest = len(blocks), x.shape[1 + len(blocks) :]
    x = b.pad(x, pads=[(0, 0), *_pairs(b, pads), *[(0, 0)] * len(rest)], value=_zero(x))
    counts = [size // extent for size, extent in zip(x.shape[1:], blocks, strict=False)]
    tiled = [size for pair in zip(counts, blocks, strict=True) for size in pair]
    y = b.reshape(x, shape=(x.shape[0], *tiled, math.prod(rest)))
    y = b.transpose(y, perm=(*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), -1))
    return b.reshape(y, shape=(x.shape[0] * math.prod(blocks), *counts, *rest))


@builtin("BATCH_TO_SPACE_ND")
def _batch_to_space(b: Lowering, op: Operator, x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    blocks = _blocks(b, x, block)
    rank, batch = len(blocks), x.shape[0] // math.prod(blocks)
    counts, rest = x.shape[1 : 1 + rank], x.shape[1 + rank :]
    y = b.reshape(x, shape=(*blocks, batch, *counts, math.prod(rest)))
    y = b.transpose(y, perm=(rank, *(axis for i in range(rank) for axis in (rank + 1 + i, i)), -1))
    sizes = [count * extent for count, extent in zip(counts, blocks, strict=True)]
    require(crops.size == 2 * rank, "each axis of the block needs one pair of crops")
    kept = {}
    for axis, (size, (before, after)) in enumerate(zip(sizes, _pairs(b, crops), strict=True), start=1):
        require(min(before, after, size - before - after) >= 0, "the crops do not fit")
        kept[axis] = slice(before, size - after)
    return slice_axes(b, b.reshape(y, shape=(batch, *sizes, *rest)), kept)


def _blocks(b: Lowering, x: Tensor, block: Tensor) -> list[int]:
    blocks = ints_of(b, block)
    require(0 < len(blocks) < x.ndim and min(blocks) > 0, f"blocks of {blocks} do not fit {x.info}")
    return blocks
