"""Operators that rearrange elements in a way that shapes and attributes decide."""

import math
from collections.abc import Sequence

from armpy_core.graph import Tensor
from armpy_core.ops.registry import axis_of, broadcast_shapes, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import axes_of, joined, one_of
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared import indexing
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import (
    PadMode,
    pad_with_own,
    pad_with_value,
    slice_axes,
    tile,
)
from armpy_core.readers.shared.stored_weights import transposed_weights
from armpy_core.readers.shared.values import Ints, ints_of

_OWN_PAD_MODES: dict[str, PadMode] = {"edge": "edge", "reflect": "reflect", "wrap": "wrap"}


@operator("Identity")
@operator("OptionalGetElement")
def identity(b: Lowering, x: Tensor) -> Tensor:
    return x


@operator("Reshape")
def _reshape(b: Lowering, x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    sizes = ints_of(b, shape)
    if not allowzero:
        require(0 not in sizes[x.ndim :], f"{sizes} copies a size that {x.info} does not have")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if -1 in sizes and 0 in sizes:
        # An empty batch: the other axes still say what -1 stands for.
        rest = math.prod(size for size in sizes if size > 0)
        sizes[sizes.index(-1)] = math.prod(size for size in x.shape if size) // rest
    return b.reshape(x, shape=sizes)


@operator("Flatten")
def flatten(b: Lowering, x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.ndim <= axis <= x.ndim, f"axis {axis} is outside {x.info}")
    return b.reshape(x, shape=(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def _squeeze(b: Lowering, x: Tensor, axes: Ints | None = None) -> Tensor:
    chosen = (
        [axis for axis, size in enumerate(x.shape) if size == 1] if axes is None else axes_of(b, axes, x.ndim)
    )
    require(all(x.shape[axis] == 1 for axis in chosen), f"axes {chosen} of {x.info} are not all of size 1")
    return drop_axes(b, x, chosen)


@operator("Unsqueeze")
def _unsqueeze(b: Lowering, x: Tensor, axes: Ints) -> Tensor:
    new = ints_of(b, axes)
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.ndim + len(new)) for axis in new):
        shape.insert(axis, 1)
    return b.reshape(x, shape=shape)


@operator("Transpose")
def _transpose(b: Lowering, x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    perm = tuple(perm or range(x.ndim)[::-1])
    return transposed_weights(b, x) if perm == (1, 0) else b.transpose(x, perm=perm)


@operator("Expand")
def _expand(b: Lowering, x: Tensor, shape: Tensor) -> Tensor:
    return b.broadcast(x, shape=broadcast_shapes(x.shape, tuple(ints_of(b, shape))))


@operator("Tile", since=6)
def _tile(b: Lowering, x: Tensor, repeats: Tensor) -> Tensor:
    return tile(b, x, ints_of(b, repeats))


@operator("Concat")
def _concat(b: Lowering, first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    # Exporters begin a cache with an empty tensor whose other sizes mean nothing.
    parts = [x for x in (first, *rest) if x.size] or [first, *rest]
    return joined(b, parts, axis)


@operator("Split")
def _split(
    b: Lowering,
    x: Tensor,
    split: Ints | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
    wanted: Sequence[bool],
) -> list[Tensor]:
    total, count = x.shape[axis_of(axis, x.ndim)], len(wanted)
    each = -(-total // count)
    sizes = (
        [min(each, max(0, total - i * each)) for i in range(count)] if split is None else ints_of(b, split)
    )
    require(len(sizes) == count and num_outputs in (0, count), "there is not one output for each part")
    return indexing.split(b, x, sizes, axis)


@operator("Slice")
def _slice(
    b: Lowering, x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    firsts, stops = ints_of(b, starts), ints_of(b, ends)
    chosen = range(len(firsts)) if axes is None else ints_of(b, axes)
    strides = [1] * len(firsts) if steps is None else ints_of(b, steps)
    require(
        len(firsts) == len(stops) == len(chosen) == len(strides),
        "starts, ends, axes and steps differ in length",
    )
    slices = {}
    for axis, first, stop, step in zip(chosen, firsts, stops, strides, strict=True):
        # Python would make a backward slice from before the front empty; ONNX starts it at element 0.
        slices[axis] = slice(max(first, -x.shape[axis_of(axis, x.ndim)]), stop, step)
    return slice_axes(b, x, slices)


@operator("Pad", since=2)
def _pad(
    b: Lowering,
    x: Tensor,
    pads: Ints,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    amounts, chosen = ints_of(b, pads), axes_of(b, axes, x.ndim)
    require(len(amounts) == 2 * len(chosen), "each axis needs two pads")
    grown, crop = [(0, 0)] * x.ndim, {}
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        grown[axis] = (max(before, 0), max(after, 0))
        require(x.shape[axis] + before + after >= 0, "the pads remove more than there is")
        crop[axis] = (max(-before, 0), max(-after, 0))
    if one_of(mode, ("constant", *_OWN_PAD_MODES)) != "constant":
        return pad_with_own(b, _crop(b, x, crop), grown, _OWN_PAD_MODES[mode])
    if isinstance(value, Tensor):
        return _crop(b, pad_with_value(b, x, grown, value) if value.size else b.pad(x, pads=grown), crop)
    return _crop(b, b.pad(x, pads=grown, value=0 if value is None else value), crop)


def _crop(b: Lowering, x: Tensor, amounts: dict[int, tuple[int, int]]) -> Tensor:
    return slice_axes(
        b, x, {axis: slice(first, x.shape[axis] - last) for axis, (first, last) in amounts.items()}
    )


@operator("DepthToSpace")
def _depth_to_space(b: Lowering, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if one_of(mode, ("DCR", "CRD")) == "DCR":
        parts, perm = (blocksize, blocksize, channels), (0, 3, 4, 1, 5, 2)
    else:
        parts, perm = (channels, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    y = b.transpose(b.reshape(x, shape=(batch, *parts, height, width)), perm=perm)
    return b.reshape(y, shape=(batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def _space_to_depth(b: Lowering, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    perm = (0, 3, 5, 1, 2, 4) if one_of(mode, ("DCR", "CRD")) == "DCR" else (0, 1, 3, 5, 2, 4)
    y = b.transpose(b.reshape(x, shape=(batch, channels, rows, blocksize, columns, blocksize)), perm=perm)
    return b.reshape(y, shape=(batch, channels * blocksize**2, rows, columns))
