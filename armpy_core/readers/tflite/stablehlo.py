"""The StableHLO operators that LiteRT has kernels for, but for those in `windows` and `branches`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Shape, Tensor
from armpy_core.ops.formulas import clamp
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.indexing import insert_axis, move_axis, positions, split
from armpy_core.readers.tflite.file import FileOperator, Options
from armpy_core.readers.tflite.operator import BUILTIN, Operator, builtin
from armpy_core.readers.tflite.scattering import scatter_where
from armpy_core.readers.tflite.scope import STRUCTURAL, Scope

_COMBINERS = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "add"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "mul"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM"), "maximum"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM"), "minimum"),
    **dict.fromkeys(("LOGICAL_AND", "STABLEHLO_AND"), "bit_and"),
    **dict.fromkeys(("LOGICAL_OR", "STABLEHLO_OR"), "bit_or"),
}


def _elementwise(primitive: str, b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    return b.apply(primitive, x, y)


for _kind in (
    "STABLEHLO_ADD",
    "STABLEHLO_MULTIPLY",
    "STABLEHLO_MAXIMUM",
    "STABLEHLO_MINIMUM",
    "STABLEHLO_AND",
):
    BUILTIN[_kind] = partial(_elementwise, _COMBINERS[_kind])
BUILTIN["STABLEHLO_SHIFT_LEFT"] = partial(_elementwise, "shift_left")


def _with_combiner(option: str, scope: Scope, operator: FileOperator, name: str) -> None:
    """The subgraph that combines two numbers becomes the option `Combine`, which names a primitive."""
    body = scope.translation.file.subgraph(operator.options[option])
    steps = [(step.kind, sorted(step.inputs), step.outputs) for step in body.operators]
    known = (
        combine
        for kind, combine in _COMBINERS.items()
        if steps == [(kind, sorted(body.inputs), body.outputs)]
    )
    combine = "replace" if not steps and body.outputs == body.inputs[1:] else next(known, None)
    if combine is None or any(step.options["FusedActivationFunction"] for step in body.operators):
        raise UnsupportedError(f"{operator.kind} with a subgraph that is not one sum, product or extreme")
    scope.add_lowered(replace(operator, options=Options(operator.options, Combine=combine)), name)


STRUCTURAL["STABLEHLO_SCATTER"] = partial(_with_combiner, "UpdateComputationSubgraphIndex")
STRUCTURAL["STABLEHLO_REDUCE_WINDOW"] = partial(_with_combiner, "BodySubgraphIndex")


def _starts(
    b: Lowering, op: Operator, indices: Tensor, axes: Sequence[int], rank: int
) -> tuple[Shape, list[Tensor]]:
    """The batch's shape, and for each of `rank` axes where the windows start: [*batch, 1 for each axis]."""
    along = op.options["IndexVectorDim"]
    vectors = insert_axis(b, indices, -1) if along == indices.ndim else move_axis(b, indices, along, -1)
    require(indices.dtype.kind in "iu" and set(axes) <= set(range(rank)), "the indices do not fit")
    batch, columns = vectors.shape[:-1], split(b, b.cast(vectors, dtype=np.int64), [1] * len(axes), -1)
    given = {axis: b.reshape(x, shape=(*batch, *[1] * rank)) for axis, x in zip(axes, columns, strict=True)}
    return batch, [given.get(axis) or b.constant(0, np.int64) for axis in range(rank)]


def _coordinates(b: Lowering, starts: Sequence[Tensor], extents: Sequence[int]) -> list[Tensor]:
    """For each axis, the coordinates of every window's elements. They broadcast to [*batch, *extents]."""
    offsets = (
        b.reshape(positions(b, extent), shape=(extent, *[1] * (len(extents) - 1 - axis)))
        for axis, extent in enumerate(extents)
    )
    return list(map(b.add, starts, offsets))


def _flat(b: Lowering, coordinates: Sequence[Tensor], sizes: Shape, shape: Shape) -> Tensor:
    flat = b.constant(0, np.int64)
    for coordinate, size in zip(coordinates, sizes, strict=True):
        flat = b.add(b.mul(flat, size), coordinate)
    return b.broadcast(flat, shape=shape)


def _batch_first(window_axes: Sequence[int], rank: int) -> list[int]:
    return [*(axis for axis in range(rank) if axis not in window_axes), *window_axes]


@builtin("STABLEHLO_GATHER")
def _gather(b: Lowering, op: Operator, x: Tensor, indices: Tensor) -> Tensor:
    listed = op.options.integers
    extents, collapsed = listed("SliceSizes"), listed("CollapsedSliceDims")
    spare = [size - extent for size, extent in zip(x.shape, extents, strict=True)]
    require(min(spare, default=0) >= 0, "a slice is larger than the tensor")
    batch, starts = _starts(b, op, indices, listed("StartIndexMap"), x.ndim)
    starts = [clamp(b, start, 0, most) for start, most in zip(starts, spare, strict=True)]
    flat = _flat(b, _coordinates(b, starts, extents), x.shape, (*batch, *extents))
    kept = [extent for axis, extent in enumerate(extents) if axis not in collapsed]
    y = b.reshape(b.gather(b.reshape(x, shape=[x.size]), flat), shape=(*batch, *kept))
    return b.transpose(y, perm=np.argsort(_batch_first(listed("OffsetDims"), y.ndim)))


@builtin("STABLEHLO_SCATTER")
def _scatter(b: Lowering, op: Operator, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """An element that falls outside the tensor is left out."""
    listed = op.options.integers
    batch, starts = _starts(b, op, indices, listed("ScatterDimsToOperandDims"), x.ndim)
    updates = b.transpose(updates, perm=_batch_first(listed("UpdateWindowDims"), updates.ndim))
    extents = list(updates.shape[len(batch) :])
    for axis in sorted(listed("InsertedWindowDims")):
        extents.insert(axis, 1)
    require(updates.shape[: len(batch)] == batch and len(extents) == x.ndim, "the updates do not fit")
    coordinates, valid = _coordinates(b, starts, extents), b.constant(True)
    for coordinate, size in zip(coordinates, x.shape, strict=True):
        valid = b.bit_and(valid, b.bit_and(b.less_equal(0, coordinate), b.less(coordinate, size)))
    flat, elements = _flat(b, coordinates, x.shape, (*batch, *extents)), b.reshape(x, shape=[x.size])
    return b.reshape(scatter_where(b, elements, flat, updates, valid, op.options["Combine"]), shape=x.shape)
