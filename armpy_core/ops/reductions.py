"""Primitives that combine elements along axes. Reduced axes stay, with size 1.

float16 accumulates in float32, here and in every other operator that sums.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armpy_core.graph import Array, Shape, TensorInfo
from armpy_core.ops.registry import OPS, Inferred, Op, axis_of, define, require


def _accumulator(x: Array) -> np.dtype[Any]:
    return np.dtype(np.float32) if x.dtype == np.float16 else x.dtype


def extremes(dtype: np.dtype[Any]) -> tuple[float, float]:
    return (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _sum(x: Array, axes: Shape) -> Array:
    return np.asarray(np.add.reduce(x, axes, _accumulator(x), keepdims=True))


def _define(name: str, kinds: str, evaluate: Callable[[Array, Shape], Any], summary: str) -> None:
    def infer(x: TensorInfo, *, axes: Sequence[int]) -> Inferred:
        require(x.dtype.kind in kinds, "not defined for this type")
        axes = tuple(sorted({axis_of(axis, len(x.shape)) for axis in axes}))
        return TensorInfo([1 if i in axes else size for i, size in enumerate(x.shape)], x.dtype), {
            "axes": axes
        }

    OPS[name] = Op(name, summary, infer, lambda x, axes: np.asarray(evaluate(x, axes), x.dtype))


_define("reduce_sum", "fiu", _sum, "The sum over `axes`.")
_define(
    "reduce_mean",
    "f",
    lambda x, axes: _sum(x, axes) / math.prod(x.shape[axis] for axis in axes),
    "The mean over `axes`.",
)
_define(
    "reduce_prod",
    "fiu",
    lambda x, axes: np.prod(x, axes, _accumulator(x), keepdims=True),
    "The product over `axes`.",
)
_define(
    "reduce_max",
    "fiu",
    lambda x, axes: np.max(x, axes, keepdims=True, initial=extremes(x.dtype)[0]),
    "The largest over `axes`: NaN if any is, and the type's lowest value if there is none.",
)
_define(
    "reduce_min",
    "fiu",
    lambda x, axes: np.min(x, axes, keepdims=True, initial=extremes(x.dtype)[1]),
    "The smallest over `axes`: NaN if any is, and the type's highest value if there is none.",
)


@define("argmax", lambda x, axis: np.argmax(x, axis, keepdims=True).astype(np.int64))
@define("argmin", lambda x, axis: np.argmin(x, axis, keepdims=True).astype(np.int64))
def _position(x: TensorInfo, *, axis: int) -> Inferred:
    """The int64 position along `axis` of the first extreme element, or of the first NaN."""
    axis = axis_of(axis, len(x.shape))
    require(x.dtype.kind in "fiu", "not defined for this type")
    require(x.shape[axis], "the axis is empty")
    return TensorInfo((*x.shape[:axis], 1, *x.shape[axis + 1 :]), np.int64), {"axis": axis}


@define("cumsum", lambda x, axis: np.cumsum(x, axis, _accumulator(x)).astype(x.dtype, copy=False))
def _cumsum(x: TensorInfo, *, axis: int) -> Inferred:
    """The running sum along `axis`."""
    require(x.dtype.kind in "fiu", "not defined for this type")
    return TensorInfo(x.shape, x.dtype), {"axis": axis_of(axis, len(x.shape))}
