"""Resizing, once a format's own rule has said which input positions each output position reads."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.ops import GraphBuilder
from armpy_core.readers.shared.indexing import repeat


def pick(b: GraphBuilder, x: Tensor, positions: Mapping[int, Array]) -> Tensor:
    """On each axis named, take the elements at its positions."""
    repeats = [1] * x.ndim
    for axis, wanted in positions.items():
        factor = len(wanted) // max(1, x.shape[axis])
        if np.array_equal(wanted, np.arange(x.shape[axis]).repeat(factor)):
            repeats[axis] = factor
        else:
            x = b.gather(x, wanted.astype(np.int32), axis=axis)
    return repeat(b, x, repeats)


def blend(b: GraphBuilder, x: Tensor, axis: int, positions: Array, weights: Array) -> Tensor:
    """Along `axis`, result i is the sum over t of `x[positions[i, t]] * weights[i, t]`."""
    column = (len(positions),) + (1,) * (x.ndim - 1 - axis)
    terms = [
        b.mul(b.gather(x, tap.astype(np.int32), axis=axis), weight.astype(x.dtype).reshape(column))
        for tap, weight in zip(positions.T, weights.T, strict=True)
    ]
    return reduce(b.add, terms)
