"""Sparse weights, which are made dense as they are read.

The format is a tree with a level for each axis, and one more for each axis that is cut into blocks. A dense
level gives every parent all children. A compressed one lists each parent's children, as CSR does.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tflite import DimensionType, SparseIndexVector

from armpy_core.graph import Array, Shape
from armpy_core.ops.registry import require
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.tflite.bindings import array, each, integers, member

_VECTOR_KINDS = {code: kind for kind, code in vars(SparseIndexVector).items() if kind.endswith("Vector")}


def stored_positions(sparsity: Any, shape: Shape) -> Array:
    """For each stored element, its position in the flattened dense tensor."""
    require_size(shape)
    order, blocked = integers(sparsity.TraversalOrderAsNumpy), integers(sparsity.BlockMapAsNumpy)
    levels = list(each(sparsity, "DimMetadata"))
    complete = sorted(order) == list(range(len(shape) + len(blocked))) and len(levels) == len(order)
    require(complete, "the sparse format does not describe each axis once")

    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for axis in blocked:
        block = levels[order.index(len(sizes))].DenseSize()
        require(0 <= axis < len(shape) and block > 0 and sizes[axis] % block == 0, "a block does not fit")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block

    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == DimensionType.DENSE:
            require(level.DenseSize() == sizes[axis], "a dense level has another size than its axis")
            positions = np.add.outer(positions, np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        ends = _vector(level.ArraySegments, level.ArraySegmentsType())
        children = _vector(level.ArrayIndices, level.ArrayIndicesType())
        counts = np.diff(ends)
        fits = ends.size == positions.size + 1 and (ends[0], ends[-1]) == (0, children.size)
        require(fits and ((counts >= 0) & (counts <= sizes[axis])).all(), "the sparse segments do not add up")
        require(((children >= 0) & (children < sizes[axis])).all(), "a sparse index is outside its axis")
        positions = positions.repeat(counts) + children * strides[axis]
    return positions


def _vector(table: Callable[[], Any], kind: int) -> Array:
    require(kind in _VECTOR_KINDS and table() is not None, "a compressed level lacks its indices")
    return array(member(table(), _VECTOR_KINDS[kind]).ValuesAsNumpy).astype(np.int64)
