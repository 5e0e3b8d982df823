"""Operators that make a tensor from shapes and attributes."""

import math

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.graph.tensor import constant
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import DType, along, counting
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.values import ints_of, scalar_of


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
    diagonal = b.equal(along(b, counting(x.shape[0]) + k, 0, 2), counting(x.shape[1]))
    return b.cast(diagonal, dtype=x.dtype if dtype is None else dtype)


@operator("Range")
def _range(b: Lowering, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, stop, step = (scalar_of(b, x) for x in (start, limit, delta))
    require(step, "the step is 0")
    if start.dtype.kind == "f":
        # In float64, a float32 range from 0 to 0.3 by 0.1 could get one element more.
        wide = np.promote_types(start.dtype, np.float32).type
        count = math.ceil((wide(stop) - wide(first)) / wide(step))
    else:
        count = -((first - stop) // step)
    return constant((first + counting(max(count, 0)) * step).astype(start.dtype))
