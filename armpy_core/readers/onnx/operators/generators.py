"""Operators that make a tensor from shapes and attributes."""

import math

import numpy as np

from armpy_core.graph import Array, Tensor, derived_size, is_symbolic
from armpy_core.graph.storable import storable
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import DType, along
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.indexing import positions
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import ints_of


@operator("Shape")
def _shape(b: Lowering, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return b.constant(x.shape[start:end], np.int64)


@operator("Size")
def _size(b: Lowering, x: Tensor) -> Tensor:
    return b.constant(x.size, np.int64)


@operator("OptionalHasElement")
def _has_element(b: Lowering, x: Tensor | None = None) -> Tensor:
    return b.constant(x is not None)


@operator("ConstantOfShape")
def _constant_of_shape(b: Lowering, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    sizes = ints_of(b, shape)
    return b.broadcast(np.float32(0) if value is None else b.reshape(value, shape=()), shape=sizes)


@operator("EyeLike")
def _eye_like(b: Lowering, x: Tensor, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    require(x.ndim == 2, "the input needs two axes")
    diagonal = b.equal(along(b, b.add(positions(b, x.shape[0]), k), 0, 2), positions(b, x.shape[1]))
    return b.cast(diagonal, dtype=x.dtype if dtype is None else dtype)


@operator("Range")
def _range(b: Lowering, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    require(
        start.size == limit.size == delta.size == 1, "the start, the limit and the step are one value each"
    )
    first, stop, step = (b.numbers(x)[0] for x in (start, limit, delta))
    require(step, "the step is 0")
    if start.dtype.kind != "f":
        count = -((first - stop) // step)
    elif is_symbolic((first, stop, step)) and step == 1 and first == 0:
        count = stop
    else:
        count = derived_size(_float_count, first, stop, step, start.dtype)
    count = max(count, 0)
    require_size((count,))
    table = b.table((count,), _evenly_spaced, first, step, count, start.dtype)
    if start.dtype == np.int64 and step > 0:
        b.bounds[table] = first, first + (count - 1) * step
    return table


@operator("AffineGrid")
def _affine_grid(b: Lowering, theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    """The standard's own function body loses a batch of 1."""
    require(size.size in (4, 5), "the size is that of an image or of a volume")
    batch, _, *spatial = b.numbers(size)
    rank, count = len(spatial), math.prod(spatial)
    require(theta.shape == (batch, rank, rank + 1) and min(spatial) >= 0, "theta does not fit the size")
    require_size((count, rank + 1))
    points = b.table((count, rank + 1), _unit_points, tuple(spatial), bool(align_corners), theta.dtype)
    moved = b.matmul(points, b.transpose(theta, perm=(0, 2, 1)))
    return b.reshape(moved, shape=(batch, *spatial, rank))


@storable
def _unit_points(spatial: tuple[int, ...], align_corners: bool, dtype: DType) -> Array:
    """For each place its coordinates from -1 to 1, the last axis first, and then a 1."""
    axes = [np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in spatial]
    grids = np.meshgrid(*axes, indexing="ij")
    return np.stack([*grids[::-1], np.ones(spatial)], -1).reshape(-1, len(spatial) + 1).astype(dtype)


@storable
def _float_count(first: float, stop: float, step: float, dtype: DType) -> int:
    # In float64, a float32 range from 0 to 0.3 by 0.1 could get one element more.
    wide = np.promote_types(dtype, np.float32).type
    return math.ceil(float((wide(stop) - wide(first)) / wide(step)))


@storable
def _evenly_spaced(first: float, step: float, count: int, dtype: DType) -> Array:
    return (first + np.arange(count) * step).astype(dtype)
