"""The NumPy meaning of the elementwise primitives that NumPy lacks or leaves undefined."""

import math
from typing import Any

import numpy as np

from armpy_core.graph import Array

_ERF_STEPS = 128
_ERF_TABLE = np.array([math.erf(step / _ERF_STEPS) for step in range(6 * _ERF_STEPS + 1)])


def erf(x: Array) -> Array:
    """A Taylor step from the nearest tabulated point: good to 1e-12."""
    magnitude = np.minimum(np.abs(x).astype(np.float64), 6)
    step = np.rint(np.fmin(magnitude, 6) * _ERF_STEPS)
    a = step / _ERF_STEPS
    d = magnitude - a
    series = d * (1 - d * (a - d * ((2 * a * a - 1) / 3 - d * a * (2 * a * a - 3) / 6)))
    slope = 2 / math.sqrt(math.pi) * np.exp(-a * a)
    return np.asarray(np.copysign(_ERF_TABLE[step.astype(np.intp)] + slope * series, x), x.dtype)


def sigmoid(x: Array) -> Array:
    wide = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    return np.asarray(1 / (1 + np.exp(-wide)), x.dtype)


def divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f" and np.any(b == 0.5):
        # Where the exponent is broadcast NumPy takes a square root, which differs from pow for -inf.
        a = np.where(np.isneginf(a) & (b == 0.5), -a, a)
    if a.dtype.kind != "i":
        return np.asarray(np.power(a, b))
    reciprocal = np.where(np.abs(a) == 1, np.where(b & 1, a, 1), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0))).astype(a.dtype)


def cast(x: Array, dtype: np.dtype[Any]) -> Array:
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    bounds = np.iinfo(dtype)
    wide = np.nan_to_num(x.astype(np.float64), nan=0)
    # The largest 64-bit integer is no float64, so the upper bound cannot be clipped to.
    too_large = wide >= float(bounds.max)
    inside = np.where(too_large, 0, np.maximum(wide, float(bounds.min))).astype(dtype)
    return np.where(too_large, dtype.type(bounds.max), inside)


def mul_high(a: Array, b: Array) -> Array:
    product = np.multiply(a, b, dtype=np.int64)
    return np.asarray(np.minimum((product + (1 << 30)) >> 31, 2**31 - 1), np.int32)


def rounding_shift(x: Array, count: Array) -> Array:
    mask = ((np.int64(1) << count) - 1).astype(np.int32)
    return np.asarray((x >> count) + ((x & mask) > (mask >> 1) + (x < 0)), np.int32)
