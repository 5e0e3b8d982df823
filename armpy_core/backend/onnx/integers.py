"""Integer arithmetic, with the results that armpy defines and ONNX leaves open."""

from typing import Any

import numpy as np

from armpy_core.backend.onnx.values import Value, apply, is_nan, literal, where, widened


def divide(a: Value, b: Value) -> Value:
    """Division by 0, and of the lowest number by -1, would end the reader's process."""
    if b.array is not None and (b.array > 0).all():
        return a / b
    is_special = b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)
    return where(is_special, a * b, a / where(is_special, 1, b))


def remainder(a: Value, b: Value) -> Value:
    return where(b.equals(0), 0, a - divide(a, b) * b)


def power(a: Value, b: Value) -> Value:
    """By squaring, since Pow goes through floats. Only 1 and -1 have a reciprocal."""
    square, result = a, a * 0 + 1
    known = b.array is not None and b.array.min() >= 0 and int(b.array.max()).bit_length()
    for bit in range(known or 8 * b.dtype.itemsize):
        is_clear = apply("BitwiseAnd", b.to(np.uint64), 1 << bit).equals(0)
        square, result = square * square, where(is_clear, result, result * square)
    return (
        where(b < 0, where(apply("Abs", a).equals(1), result, 0), result) if a.dtype.kind == "i" else result
    )


def _shifted(x: Value, count: Value, direction: str) -> Value:
    """ONNX shifts only unsigned numbers, and only by less than their width."""
    count = count.to(np.uint64)
    moved = apply("BitShift", x.to(np.uint64), count, direction=direction)
    if count.array is not None and (count.array < 64).all():
        return moved.to(x.dtype)
    return where(count < 64, moved, 0).to(x.dtype)


def shift_left(x: Value, count: Value) -> Value:
    return _shifted(x, count, "LEFT")


def shift_right(x: Value, count: Value) -> Value:
    if x.dtype.kind == "u":
        return _shifted(x, count, "RIGHT")
    signs = 0 - (x < 0).to(x.dtype)
    return apply("BitwiseXor", _shifted(apply("BitwiseXor", x, signs), count, "RIGHT"), signs)


def mul_high(a: Value, b: Value) -> Value:
    rounded = a.to(np.int64) * b.to(np.int64) + 2**30
    # Division rounds towards zero, and this must round down.
    high = where(rounded < 0, rounded - (2**31 - 1), rounded) / 2**31
    return where(high.equals(2**31), 2**31 - 1, high).to(np.int32)


def rounding_shift(x: Value, count: Value) -> Value:
    wide = x.to(np.int64)
    divisor = apply("Gather", literal(1 << np.arange(32, dtype=np.int64)), apply("Clip", count, 0, 31))
    return ((wide + apply("Sign", x).to(np.int64) * (divisor / 2)) / divisor).to(np.int32)


def saturated(x: Value, dtype: np.dtype[Any]) -> Value:
    """A float as an integer."""
    x, bounds = widened(x), np.iinfo(dtype)
    if dtype.itemsize < x.dtype.itemsize:
        return apply("Clip", where(is_nan(x), 0, x), bounds.min, bounds.max).to(dtype)
    # The type's largest number is no float, but the next one is.
    too_large = apply("LessOrEqual", float(bounds.max + 1), x, dtype=bool)
    inside = apply("Max", where(too_large | is_nan(x), 0, x), float(bounds.min))
    return where(too_large, bounds.max, inside.to(dtype))


def in_signed_order(x: Value) -> Value:
    """In a type that readers compare, with the order kept."""
    return apply("BitwiseXor", x, 2**63).to(np.int64) if x.dtype == np.uint64 else widened(x)


def from_signed_order(x: Value, dtype: np.dtype[Any]) -> Value:
    return apply("BitwiseXor", x.to(dtype), 2**63) if dtype == np.uint64 else x.to(dtype)
