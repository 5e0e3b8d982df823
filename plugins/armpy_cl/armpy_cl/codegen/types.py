"""The OpenCL C types that values are stored and computed in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

_STORED = {
    "b1": "uchar", "u1": "uchar", "u2": "ushort", "u4": "uint", "u8": "ulong",
    "i1": "char", "i2": "short", "i4": "int", "i8": "long", "f2": "ushort", "f4": "float", "f8": "double",
}  # fmt: skip


@dataclass(frozen=True)
class CType:
    """`lanes` elements of `dtype`, as they are held in registers.

    float16 is stored as ushort and held as float. All else that is narrower than 32 bits is held as int,
    and true as -1.
    """

    dtype: np.dtype[Any]
    lanes: int
    stored: str
    scalar: str
    name: str

    def __str__(self) -> str:
        return self.name

    @property
    def kind(self) -> str:
        return self.dtype.kind

    @property
    def bits(self) -> int:
        return self.dtype.itemsize * 8

    @property
    def held(self) -> np.dtype[Any]:
        """The NumPy type of one lane."""
        return self.dtype if self.bits >= 32 else np.dtype("f4" if self.kind == "f" else "i4")

    def like(self, scalar: str) -> str:
        """The type with as many lanes of `scalar`."""
        return scalar if self.lanes == 1 else f"{scalar}{self.lanes}"

    def convert(self, value: str, scalar: str | None = None) -> str:
        """`value`, which has as many lanes, converted as by a C cast."""
        target = self.like(scalar or self.scalar)
        return f"({target})({value})" if self.lanes == 1 else f"CONVERT({target}, {value})"

    def widen(self, value: str) -> str:
        """From the type in memory to that in registers."""
        if self.dtype == np.float16:
            return f"from_half{self.lanes}({value})"
        return value if self.stored == self.scalar else self.convert(value)

    def narrow(self, value: str) -> str:
        """From the type in registers to that in memory."""
        if self.dtype == np.float16:
            return f"to_half{self.lanes}({value})"
        return value if self.stored == self.scalar else self.convert(value, self.stored)

    def splat(self, value: object) -> str:
        return f"({self.name})({value})"


def is_known(dtype: np.dtype[Any]) -> bool:
    return f"{dtype.kind}{dtype.itemsize}" in _STORED


@cache
def ctype(dtype: Any, lanes: int = 1) -> CType:
    dtype = np.dtype(dtype)
    stored = _STORED[f"{dtype.kind}{dtype.itemsize}"]
    scalar = stored if dtype.itemsize >= 4 else "float" if dtype.kind == "f" else "int"
    return CType(dtype, lanes, stored, scalar, scalar if lanes == 1 else f"{scalar}{lanes}")


def lowest(dtype: np.dtype[Any]) -> float:
    return -np.inf if dtype.kind == "f" else int(np.iinfo(dtype).min)


def highest(dtype: np.dtype[Any]) -> float:
    return np.inf if dtype.kind == "f" else int(np.iinfo(dtype).max)
