"""A value in a graph, which is either computed in a run or constant."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from armpy_core.graph.types import Array, Quantization, Shape, TensorInfo

SMALL_BYTES = 16 << 10

# Equal small constants are one object, so that every plan finds what a backend made of them.
_small_constants: WeakValueDictionary[tuple[Any, ...], Tensor] = WeakValueDictionary()


class Tensor:
    """Immutable and compared by identity. A constant is the same object in every plan of a network,
    so a backend can keep packed weights in a `WeakKeyDictionary` keyed by it.
    """

    __slots__ = (
        "__weakref__",
        "_load",
        "_recipe",
        "_size",
        "_value",
        "dtype",
        "info",
        "is_constant",
        "shape",
    )

    def __init__(self, info: TensorInfo) -> None:
        self.info = info
        self.shape: Shape = info.shape
        self.dtype: np.dtype[Any] = info.dtype
        self.is_constant = False
        self._size: int | None = None
        self._value: Array | None = None
        self._load: Callable[[], Array] | None = None
        self._recipe: partial[Tensor] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        if self._size is None:
            self._size = math.prod(self.shape)
        return self._size

    @property
    def value(self) -> Array:
        """A constant's data, not to be written and not always contiguous.

        A large one is read or computed anew each time, so that only its packed form stays in memory.
        """
        if self._value is not None:
            return self._value
        if self._load is None:
            raise ValueError("this tensor is not a constant")
        return self._load()

    def __repr__(self) -> str:
        return f"<{'constant' if self.is_constant else 'tensor'} {self.info}>"


def constant(array: Array, quantization: Quantization | None = None) -> Tensor:
    """A constant that holds `array`, which nobody may change afterwards."""
    key = None
    if array.nbytes <= SMALL_BYTES:
        key = (array.shape, array.dtype, quantization, array.tobytes())
        if (known := _small_constants.get(key)) is not None:
            return known
        array = np.frombuffer(key[3], array.dtype).reshape(array.shape)
    tensor = Tensor(TensorInfo(array.shape, array.dtype, quantization))
    tensor.is_constant = True
    tensor._value = array
    if key:
        _small_constants[key] = tensor
    return tensor


def lazy_constant(
    info: TensorInfo, load: Callable[[], Array], recipe: partial[Tensor] | None = None
) -> Tensor:
    """A constant whose data `load` produces whenever it is wanted.

    A stored trace holds its `recipe`, a storable function that gives this very tensor while it lives.
    """
    if info.nbytes <= SMALL_BYTES:
        return constant(load(), info.quantization)
    tensor = Tensor(info)
    tensor.is_constant = True
    tensor._load, tensor._recipe = load, recipe
    return tensor
