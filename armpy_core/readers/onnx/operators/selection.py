"""Operators that sort or select by value. All but TopK run on the host."""

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.graph.storable import storable
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowered, Lowering, OnHost
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.values import int_of


@operator("NonZero")
def _non_zero(b: Lowering, x: Tensor) -> OnHost:
    return OnHost(_places_of_non_zeros, shape=(x.ndim, None))


@storable
def _places_of_non_zeros(data: Array) -> list[Array]:
    return [np.argwhere(data).T.astype(np.int64)]


@operator("Compress")
def _compress(b: Lowering, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Lowered:
    require(condition.ndim == 1, "the condition needs one axis")
    if not condition.is_constant:
        return OnHost(lambda data, keep: [np.compress(keep, data, axis)])
    x = b.reshape(x, shape=[x.size]) if axis is None else x
    kept = b.constant(np.flatnonzero(condition.value), np.int64)
    b.check_indices(kept, 0, x.shape[axis or 0])
    return b.gather(x, kept, axis=axis or 0)


@operator("TopK")
def _top_k(
    b: Lowering, x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    count = int_of(b, k) if isinstance(k, Tensor) else k
    indices = b.top_k(x, k=count, axis=axis, largest=largest)
    return [b.gather_along(x, indices, axis=axis), indices]


@operator("Unique")
def _unique(b: Lowering, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> OnHost:
    def compute(data: Array) -> list[Array]:
        values, first, inverse, counts = np.unique(data, True, True, True, axis)
        order = np.arange(len(first)) if sorted else np.argsort(first)
        positions = (first[order], np.argsort(order)[inverse.ravel()], counts[order])
        return [values.take(order, axis), *(array.astype(np.int64) for array in positions)]

    return OnHost(compute)
