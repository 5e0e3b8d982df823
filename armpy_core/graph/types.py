"""What is known about a tensor before it has any memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from armpy_core.errors import ModelError
from armpy_core.graph.size import Size, same_size

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f"


@dataclass(frozen=True, slots=True, init=False)
class Quantization:
    """real = (stored - zero_point) * scale, with one pair in all or one for each index of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int | None

    def __init__(self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None) -> None:
        scales, zeros = np.ravel(np.asarray(scale, np.float32)), np.ravel(np.asarray(zero_point, np.int64))
        if not scales.size or zeros.size not in (1, scales.size):
            raise ModelError(f"a quantization has {scales.size} scales but {zeros.size} zero points")
        if scales.size > 1 and axis is None:
            raise ModelError("a quantization with several scales needs an axis")
        object.__setattr__(self, "scale", tuple(scales.tolist()))
        object.__setattr__(self, "zero_point", tuple(np.broadcast_to(zeros, scales.shape).tolist()))
        object.__setattr__(self, "axis", axis if scales.size > 1 else None)


def broadcast_parameters(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    """The float32 scales and int32 zero points, shaped to broadcast against a tensor of `rank`."""
    axis = quantization.axis
    shape = () if axis is None else (-1,) + (1,) * (rank - 1 - axis % rank)
    scales, zeros = np.array(quantization.scale, np.float32), np.array(quantization.zero_point, np.int32)
    return scales.reshape(shape), zeros.reshape(shape)


@dataclass(frozen=True, slots=True, init=False)
class TensorInfo:
    """Shape, element type and quantization.

    A dimension is an int. One that depends on the inputs is a str in `Network.inputs` and `Network.outputs`,
    and a `Size` in the nodes of a backend that resizes.
    """

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    quantization: Quantization | None

    def __init__(self, shape: Any, dtype: DTypeLike, quantization: Quantization | None = None) -> None:
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "dtype", np.dtype(dtype))
        object.__setattr__(self, "quantization", quantization)

    @property
    def size(self) -> int:
        """The number of elements. The shape must hold no str."""
        size = math.prod(self.shape)
        return size if isinstance(size, Size) else int(size)  # type: ignore[return-value]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def same_type(a: TensorInfo, b: TensorInfo) -> bool:
    """As `==`, but by `same_size`."""
    return a.dtype == b.dtype and a.quantization == b.quantization and same_size(a.shape, b.shape)
