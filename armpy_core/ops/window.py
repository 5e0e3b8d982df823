"""The geometry of a window that slides over any number of spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from armpy_core.graph import Array, Shape
from armpy_core.graph.storable import storable
from armpy_core.ops.registry import require

Pads: TypeAlias = tuple[tuple[int, int], ...]


@storable
@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis. `pads` has pairs (before, after)."""

    extents: Shape
    strides: Shape
    dilations: Shape
    pads: Pads

    @staticmethod
    def of(
        extents: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[tuple[int, int]] | None = None,
    ) -> Window:
        """Strides and dilations are 1 and pads 0 unless given."""
        ones = (1,) * len(extents)
        window = Window(
            tuple(extents),
            tuple(strides or ones),
            tuple(dilations or ones),
            tuple(pads or [(0, 0)] * len(ones)),
        )
        complete = len(window.strides) == len(window.dilations) == len(window.pads) == len(ones) > 0
        require(complete, "strides, dilations and pads need one entry for each spatial axis")
        positive = min(*window.extents, *window.strides, *window.dilations) > 0
        require(positive, "windows, strides and dilations must be positive")
        return window

    def __getitem__(self, axes: slice) -> Window:
        return Window(self.extents[axes], self.strides[axes], self.dilations[axes], self.pads[axes])

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def spans(self) -> Shape:
        """The extents once dilated."""
        return tuple(
            (extent - 1) * step + 1 for extent, step in zip(self.extents, self.dilations, strict=True)
        )

    @property
    def sliding(self) -> dict[str, Any]:
        """The attributes that convolutions and pools share."""
        return {"strides": self.strides, "dilations": self.dilations, "pads": self.pads}

    def output_sizes(self, sizes: Sequence[int]) -> Shape:
        return tuple(
            (size + sum(pad) - span) // stride + 1
            for size, pad, span, stride in zip(sizes, self.pads, self.spans, self.strides, strict=True)
        )

    def same(self, sizes: Sequence[int], extra_before: bool = False) -> Window:
        """Padded so that an axis gives ceil(size / stride) results. An odd element goes after."""
        totals = [
            max(0, (-(-size // stride) - 1) * stride + span - size)
            for size, span, stride in zip(sizes, self.spans, self.strides, strict=True)
        ]
        return replace(self, pads=halves(totals, extra_before))

    def positions(self, axis: int, size: int) -> Array:
        """[results, extent]: the input position that each tap reads, outside 0 to size - 1 in the padding."""
        (results,) = self[axis : axis + 1].output_sizes([size])
        starts = np.arange(results) * self.strides[axis] - self.pads[axis][0]
        return np.add.outer(starts, np.arange(self.extents[axis]) * self.dilations[axis])

    def as_2d(self) -> Window:
        """A window of one axis with an idle axis before it."""
        if self.rank == 2:
            return self
        return Window((1, *self.extents), (1, *self.strides), (1, *self.dilations), ((0, 0), *self.pads))


def halves(totals: Sequence[int], extra_before: bool = False) -> Pads:
    """Each total as a pair (before, after)."""
    pairs = [(total // 2, total - total // 2) for total in totals]
    return tuple((larger, smaller) if extra_before else (smaller, larger) for smaller, larger in pairs)


def window_counts(sizes: Shape, window: Window, counted: Pads | None = None) -> Array:
    """How many elements each window holds, shaped to broadcast against the pooled image."""
    factors = []
    for axis, size in enumerate(sizes):
        before, after = counted[axis] if counted else (0, 0)
        stride, dilation = window.strides[axis], window.dilations[axis]
        (results,) = window[axis : axis + 1].output_sizes([size])
        starts = np.arange(results) * stride - window.pads[axis][0]
        first = np.maximum(0, -((starts + before) // dilation))
        last = np.minimum(window.extents[axis] - 1, (size + after - 1 - starts) // dilation)
        counts = np.maximum(0, last - first + 1)
        factors.append(counts[:1] if (counts == counts[:1]).all() else counts)
    product = np.asarray(reduce(np.multiply.outer, factors))
    return product.reshape(()) if product.size == 1 else product[..., None]
