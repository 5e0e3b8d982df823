"""Strided views. One serves for any reshape, transpose, slice or broadcast, and often for a chain."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from armpy_cl.sizes import is_multiple
from armpy_core.backend import Node, same_size

Dims: TypeAlias = tuple[tuple[int, int], ...]

VIEW_OPS = frozenset({"reshape", "transpose", "slice", "broadcast"})


class View(NamedTuple):
    """Maps an index, read as digits of the sizes in `dims`, to `offset` plus each digit times its stride."""

    dims: Dims
    offset: int = 0

    @property
    def is_identity(self) -> bool:
        return not self.offset and (not self.dims or (len(self.dims) == 1 and same_size(self.dims[0][1], 1)))

    def split(self, sizes: Sequence[int]) -> list[Dims] | None:
        """The dims that belong to each of the coordinates with these sizes, if they part cleanly."""
        dims, parts = list(self.dims), []
        for wanted in reversed(sizes):
            part: Dims = ()
            while wanted > 1:
                if not dims:
                    return None
                size, stride = dims.pop()
                if not is_multiple(wanted, size):
                    if not is_multiple(size, wanted):
                        return None
                    dims.append((size // wanted, stride * wanted))
                    size = wanted
                part = ((size, stride), *part)
                wanted //= size
            parts.append(part)
        return parts[::-1]

    def strides(self, sizes: Sequence[int]) -> list[int] | None:
        """One stride for each of the coordinates with these sizes, if that is enough."""
        parts = self.split(sizes)
        if parts is None or any(len(part) > 1 for part in parts):
            return None
        return [part[0][1] if part else 0 for part in parts]

    def then(self, inner: View) -> View | None:
        """The one view that does this and then `inner`, if there is one."""
        if self.is_identity and same_size(*(math.prod(s for s, _ in each.dims) for each in (self, inner))):
            return inner
        sizes = [size for size, _ in inner.dims]
        extents = contiguous_strides(sizes)
        if not 0 <= self.offset < math.prod(sizes):
            return None
        lowest = [_digit(self.offset, extent, size) for extent, size in zip(extents, sizes, strict=True)]
        highest = lowest.copy()
        offset = inner.offset + sum(digit * s for digit, (_, s) in zip(lowest, inner.dims, strict=True))
        pending, dims = list(self.dims), []
        while pending:
            size, stride = pending.pop()
            if stride:
                place = next((i for i, extent in enumerate(extents) if is_multiple(stride, extent)), None)
                if place is None:
                    return None
                step = stride // extents[place]
                if abs(step) * (size - 1) >= sizes[place]:
                    # It runs over into the next digit, so it must be whole rounds of this one.
                    round_size = sizes[place] // abs(step)
                    if (
                        not is_multiple(sizes[place], step)
                        or round_size < 2
                        or not is_multiple(size, round_size)
                    ):
                        return None
                    pending.append((size // round_size, stride * round_size))
                    size = round_size
                (highest if step > 0 else lowest)[place] += step * (size - 1)
                if lowest[place] < 0 or highest[place] >= sizes[place]:
                    return None
                stride = step * inner.dims[place][1]
            dims.append((size, stride))
        return view(reversed(dims), offset)


def _digit(index: int, extent: int, size: int) -> int:
    """`index // extent % size`, in as simple a formula as may be."""
    digit = index // extent if index >= extent else 0
    return digit % size if digit >= size else digit


def view(dims: Iterable[tuple[int, int]], offset: int = 0) -> View:
    """The view with the fewest dims that does the same."""
    merged: list[tuple[int, int]] = []
    for size, stride in dims:
        if size == 1:
            continue
        if merged and same_size(merged[-1][1], size * stride):
            size *= merged.pop()[0]
        merged.append((size, stride))
    return View(tuple(merged), offset)


def identity(size: int) -> View:
    return View(((size, 1),) if size > 1 else ())


def contiguous_strides(shape: Sequence[int]) -> list[int]:
    strides, extent = [], 1
    for size in reversed(shape):
        strides.append(extent)
        extent *= size
    return strides[::-1]


def broadcast_view(source: Sequence[int], shape: Sequence[int]) -> View:
    source = (1,) * (len(shape) - len(source)) + tuple(source)
    strides = [stride * (size > 1) for size, stride in zip(source, contiguous_strides(source), strict=True)]
    return view(zip(shape, strides, strict=True))


def transposed_view(source: Sequence[int], perm: Sequence[int]) -> View:
    strides = contiguous_strides(source)
    return view((source[axis], strides[axis]) for axis in perm)


def digit_view(shape: Sequence[int], axis: int) -> View:
    """Maps an index into `shape` to its coordinate on `axis`."""
    return view((size, int(i == axis)) for i, size in enumerate(shape))


def view_of(node: Node) -> View:
    """From the index into the output of one of `VIEW_OPS` to the index into its input."""
    source, shape = node.inputs[0].shape, node.output.shape
    if node.op == "reshape":
        return identity(node.output.size)
    if node.op == "broadcast":
        return broadcast_view(source, shape)
    if node.op == "transpose":
        return transposed_view(source, node.attrs["perm"])
    strides = contiguous_strides(source)
    offset = sum(start * stride for start, stride in zip(node.attrs["starts"], strides, strict=True))
    return view(zip(shape, map(operator.mul, node.attrs["steps"], strides), strict=True), offset)


def strides_of(index: View, shape: Sequence[int]) -> list[int]:
    """The strides of an operand that fusion has found to have one for each axis."""
    strides = index.strides(shape)
    assert strides is not None
    return strides
