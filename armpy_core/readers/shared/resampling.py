"""Resizing. A format gives its own rule for which input positions each output position reads.

A rule is a function of an axis's old and new size, so that it can be applied again at each new size.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from armpy_core.graph import Array, Tensor, derived_size, same_size, typical_size
from armpy_core.graph.storable import storable
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.indexing import repeat, slice_axes

# For each result, its position.
Nearest: TypeAlias = Callable[[int, int], Array]
# Positions and weights, each [results, taps]. The number of taps must not depend on the sizes.
Taps: TypeAlias = Callable[[int, int], tuple[Array, Array]]


def pick(b: Lowering, x: Tensor, rules: Mapping[int, tuple[int, Nearest]]) -> Tensor:
    """On each axis named, take so many elements, by its rule."""
    repeats = [1] * x.ndim
    for axis, (count, rule) in rules.items():
        size = x.shape[axis]
        factor = typical_size(count) // max(1, typical_size(size))
        if same_size(count, factor * size) and derived_size(_OnlyRepeats(rule, factor), size) > 0:
            repeats[axis] = factor
        else:
            x = b.gather(x, b.table((count,), partial(_positions, rule), size, count), axis=axis)
    return repeat(b, x, repeats)


def blend(b: Lowering, x: Tensor, axis: int, count: int, rule: Taps) -> Tensor:
    """Along `axis`, result i is the sum over t of `x[positions[i, t]] * weights[i, t]`."""
    size, column = x.shape[axis], (count,) + (1,) * (x.ndim - 1 - axis)
    taps = rule(typical_size(size), typical_size(count))[0].shape[1]

    def by_tap(part: int, dtype: Any) -> list[Tensor]:
        table = b.table((taps, count), partial(_of_taps, rule, part, np.dtype(dtype)), size, count)
        return [slice_axes(b, table, {0: slice(tap, tap + 1)}) for tap in range(taps)]

    terms = [
        b.mul(b.gather(x, b.reshape(tap, shape=[count]), axis=axis), b.reshape(weight, shape=column))
        for tap, weight in zip(by_tap(0, np.int32), by_tap(1, x.dtype), strict=True)
    ]
    return reduce(b.add, terms)


@storable
@dataclass(eq=False)
class _OnlyRepeats:
    """Whether the rule does so at a size. It keeps its answers, since each new size of the input asks."""

    rule: Nearest
    factor: int
    _answers: dict[int, int] = field(default_factory=dict, init=False)

    def __call__(self, size: int) -> int:
        if size not in self._answers:
            positions = self.rule(size, self.factor * size)
            self._answers[size] = np.array_equal(positions, np.arange(size).repeat(self.factor))
        return self._answers[size]


@storable
def _of_taps(rule: Taps, part: int, dtype: np.dtype[Any], size: int, count: int) -> Array:
    return rule(size, count)[part].T.astype(dtype)


@storable
def _positions(rule: Nearest, size: int, count: int) -> Array:
    return rule(size, count).astype(np.int32)
