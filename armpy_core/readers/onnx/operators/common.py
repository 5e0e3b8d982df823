"""What lowerings of several families need."""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Tensor
from armpy_core.graph.tensor import constant
from armpy_core.ops.registry import axis_of
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.indexing import insert_axis, move_axis
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import Ints, ints_of

DType: TypeAlias = np.dtype[Any]


def axes_of(b: Lowering, axes: Ints | None, rank: int) -> list[int]:
    """Counted from the front. None means all."""
    return list(range(rank)) if axes is None else [axis_of(axis, rank) for axis in ints_of(b, axes)]


def one_of(value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ModelError(f"{value!r} is not one of {', '.join(choices)}")
    return value


def widened(b: Lowering, x: Tensor) -> Tensor:
    """float16 as float32, for formulas of several steps."""
    return b.cast(x, dtype=np.float32) if x.dtype == np.float16 else x


def as_float(b: Lowering, x: Tensor) -> Tensor:
    """At least float32, and wide enough for an integer's digits."""
    return b.cast(x, dtype=np.promote_types(x.dtype, np.float32))


def counting(size: int) -> Array:
    """`np.arange`, for a size that the model chooses."""
    require_size((size,))
    return np.arange(size)


def along(b: Lowering, values: Tensor | Array, axis: int, rank: int) -> Tensor:
    """A list of values, shaped to broadcast along `axis`."""
    values = values if isinstance(values, Tensor) else constant(values)
    return b.reshape(values, shape=(values.size,) + (1,) * (rank - 1 - axis_of(axis, rank)))


def filled(b: Lowering, shape: Sequence[int], value: float, dtype: DType) -> Tensor:
    return b.broadcast(b.constant(value, dtype), shape=shape)


def joined(b: Lowering, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate stored values as they are: `b.concat` would requantize them."""
    return parts[0] if len(parts) == 1 else b.apply("concat", *parts, axis=axis)


def stacked(b: Lowering, parts: Sequence[Tensor], axis: int) -> Tensor:
    return joined(b, [insert_axis(b, x, axis) for x in parts], axis)


def channels_last(b: Lowering, x: Tensor) -> Tensor:
    return move_axis(b, x, 1, -1)


def channels_first(b: Lowering, x: Tensor) -> Tensor:
    return move_axis(b, x, -1, 1)
