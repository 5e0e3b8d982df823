"""A sequence as two tensors, which is how it enters and leaves a loop or a branch.

`data` has the numbers of all elements, end to end. `shapes` has a row for each element: its sizes, and then
-1. Appending and counting run on the backends. What has to find an element runs on the host.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armpy_core.errors import InputError
from armpy_core.graph import Array, Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering, OnHost
from armpy_core.readers.onnx.operators.common import joined
from armpy_core.readers.shared.indexing import pad_axis
from armpy_core.readers.shared.sizes import MOST_AXES


def pack(b: Lowering, elements: Sequence[Tensor]) -> list[Tensor]:
    none = [b.constant(np.empty(0, np.float32)), b.constant(np.empty((0, MOST_AXES), np.int64))]
    return _extended(b, *none, elements=elements)


def _extended(b: Lowering, data: Tensor, shapes: Tensor, *, elements: Sequence[Tensor]) -> list[Tensor]:
    # A sequence without elements has no type yet.
    flat = [data] * bool(shapes.shape[0]) + [b.reshape(x, shape=(x.size,)) for x in elements]
    sizes = (b.reshape(b.constant(x.shape, np.int64), shape=(1, x.ndim)) for x in elements)
    rows = [pad_axis(b, row, 1, (0, MOST_AXES - row.size), -1) for row in sizes]
    return [joined(b, flat or [data], 0), joined(b, [shapes, *rows], 0)]


def _unpacked(data: Array, shapes: Array) -> list[Array]:
    elements, start = [], 0
    for row in shapes:
        shape = row[row >= 0].tolist()
        elements.append(data[start : start + math.prod(shape)].reshape(shape))
        start += math.prod(shape)
    return elements


def _packed(elements: Sequence[Array]) -> list[Array]:
    shapes = np.full((len(elements), MOST_AXES), -1, np.int64)
    for row, x in zip(shapes, elements, strict=True):
        row[: x.ndim] = x.shape
    return [np.concatenate([x.ravel() for x in elements] or [np.empty(0, np.float32)], casting="no"), shapes]


def _on_elements(work: Callable[..., list[Array]]) -> OnHost:
    return OnHost(lambda data, shapes, *more: work(_unpacked(data, shapes), *more))


def _index(position: Array | int, length: int, last: int) -> int:
    index = int(np.asarray(position).item())
    if not -length <= index <= last:
        raise InputError(f"position {index} is outside a sequence of {length} elements")
    return index + length if index < 0 else index


def _insert(
    b: Lowering, data: Tensor, shapes: Tensor, x: Tensor, position: Tensor | None = None
) -> list[Tensor] | OnHost:
    def inserted(elements: list[Array], new: Array, at: Array) -> list[Array]:
        elements.insert(_index(at, len(elements), len(elements)), new)
        return _packed(elements)

    return _extended(b, data, shapes, elements=[x]) if position is None else _on_elements(inserted)


def _erase(b: Lowering, data: Tensor, shapes: Tensor, position: Tensor | None = None) -> OnHost:
    def erased(elements: list[Array], at: Array | int = -1) -> list[Array]:
        del elements[_index(at, len(elements), len(elements) - 1)]
        return _packed(elements)

    return _on_elements(erased)


def _at(b: Lowering, data: Tensor, shapes: Tensor, position: Tensor) -> OnHost:
    return _on_elements(lambda elements, at: [elements[_index(at, len(elements), len(elements) - 1)].copy()])


def _length(b: Lowering, data: Tensor, shapes: Tensor) -> Tensor:
    return b.constant(shapes.shape[0], np.int64)


def _concat(b: Lowering, data: Tensor, shapes: Tensor, *, axis: int, new_axis: int = 0) -> OnHost:
    require(shapes.shape[0], "the sequence is empty")
    join: Any = np.stack if new_axis else np.concatenate
    return _on_elements(lambda elements: [join(elements, axis)])


# By operator, lowerings that take the two tensors in place of the sequence, and give two for one.
ON_PACKED: dict[str, Callable[..., Any]] = {
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceAt": _at,
    "SequenceLength": _length,
    "ConcatFromSequence": _concat,
}
