"""Float functions that ONNX lacks, or that its readers have only in float32."""

import math
from collections.abc import Callable

import numpy as np

from armpy_core.backend.onnx.values import Value, apply, is_nan, literal, where, widened


def log1p(x: Value) -> Value:
    """The error of rounding `1 + x` cancels in the quotient."""
    x = widened(x)
    total = x + 1
    corrected = apply("Log", total) * (x / (total - 1))
    return where(total.equals(1) | total.equals(math.inf), x, corrected)


def expm1(x: Value) -> Value:
    """Near zero, where `exp(x) - 1` cancels, it is its series."""
    x = widened(x)
    series = x / 16 + 1
    for power in range(15, 1, -1):
        series = series * (x / power) + 1
    return where(apply("Abs", x) < 0.5, series * x, apply("Exp", x) - 1)


def _odd(of_magnitude: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: of_magnitude(apply("Abs", x)) * apply("Sign", x)


def _cosh(x: Value) -> Value:
    power = apply("Exp", x)
    return (power + 1 / power) / 2


def _angle(sine: Value, cosine: Value, estimate: Value) -> Value:
    """One Newton step, which triples the digits of a float32 estimate."""
    angle = estimate.to(np.float64)
    s, c = apply("Sin", angle), apply("Cos", angle)
    return angle + (sine * c - cosine * s) / (cosine * c + sine * s)


def _atan(x: Value) -> Value:
    bounded = apply("Clip", x, -1e30, 1e30)
    return _angle(bounded, literal(1.0), apply("Atan", x.to(np.float32)))


def _asinh(x: Value) -> Value:
    near = log1p(x + x * x / (apply("Sqrt", x * x + 1) + 1))
    return where(x > 1e100, apply("Log", x) + math.log(2), near)


def _erf(x: Value) -> Value:
    """A series of positive terms. Beyond 6 the function is 1."""
    bounded = apply("Clip", x, -6, 6)
    square = bounded * bounded
    series = literal(1.0)
    for divisor in range(201, 1, -2):
        series = series * square * (2 / divisor) + 1
    return where(is_nan(x), x, series * bounded * apply("Exp", 0 - square) * (2 / math.sqrt(math.pi)))


IN_FLOAT64: dict[str, Callable[[Value], Value]] = {
    "tan": lambda x: apply("Sin", x) / apply("Cos", x),
    "sinh": lambda x: (expm1(x) - expm1(0 - x)) / 2,
    "cosh": _cosh,
    "atan": _atan,
    "asin": lambda x: _atan(x / apply("Sqrt", (1 - x) * (x + 1))),
    "acos": lambda x: _atan(apply("Sqrt", (1 - x) / (x + 1))) * 2,
    "asinh": _odd(_asinh),
    "acosh": lambda x: _asinh(apply("Sqrt", x - 1) * apply("Sqrt", x + 1)),
    "atanh": lambda x: (log1p(x) - log1p(0 - x)) / 2,
    "erf": _erf,
}
