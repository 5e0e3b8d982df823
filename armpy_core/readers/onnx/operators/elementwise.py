"""Arithmetic, comparisons, logic and casts."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowered, Lowering, OnHost
from armpy_core.readers.onnx.operators.common import DType, as_float, one_of, widened
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.arithmetic import clamp, floor_mod


def _unary(op: str) -> Callable[..., Tensor]:
    return lambda b, x: b.apply(op, x)


def _binary(op: str, swapped: bool = False) -> Callable[..., Tensor]:
    return (lambda b, x, y: b.apply(op, y, x)) if swapped else (lambda b, x, y: b.apply(op, x, y))


def _variadic(op: str) -> Callable[..., Tensor]:
    return lambda b, first, *rest: reduce(getattr(b, op), rest, first)


for _name in (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Sigmoid"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
):
    operator(_name)(_unary(_name.lower()))
for _name in ("Add", "Sub", "Mul", "Div", "Equal", "Less"):
    operator(_name)(_binary(_name.lower()))
for _name in ("And", "Or", "Xor"):
    operator(_name)(_binary(f"bit_{_name.lower()}"))
    operator(f"Bitwise{_name}")(_binary(f"bit_{_name.lower()}"))

operator("Not")(_unary("logical_not"))
operator("LessOrEqual")(_binary("less_equal"))
operator("Greater")(_binary("less", swapped=True))
operator("GreaterOrEqual")(_binary("less_equal", swapped=True))
operator("Sum")(_variadic("add"))
operator("Min")(_variadic("minimum"))
operator("Max")(_variadic("maximum"))


@operator("Mean")
def _mean(b: Lowering, first: Tensor, *rest: Tensor) -> Tensor:
    total = reduce(b.add, (widened(b, x) for x in (first, *rest)))
    return b.cast(b.div(total, 1 + len(rest)), dtype=first.dtype)


@operator("Erf")
def _erf(b: Lowering, x: Tensor) -> Tensor:
    return b.erf(x) if x.dtype.kind == "f" else b.cast(b.erf(as_float(b, x)), dtype=x.dtype)


@operator("Reciprocal")
def _reciprocal(b: Lowering, x: Tensor) -> Tensor:
    return b.div(1, x)


@operator("Pow")
def _pow(b: Lowering, x: Tensor, exponent: Tensor) -> Tensor:
    base = x
    if exponent.dtype != x.dtype and "f" in (x.dtype.kind, exponent.dtype.kind):
        base = as_float(b, x)
    return b.cast(b.pow(base, b.cast(exponent, dtype=base.dtype)), dtype=x.dtype)


@operator("Mod")
def _mod(b: Lowering, x: Tensor, divisor: Tensor, *, fmod: int = 0) -> Tensor:
    if fmod:
        return b.rem(x, divisor)
    remainder = floor_mod(b, x, divisor)
    if x.dtype.kind != "f":
        return remainder
    return b.where(b.equal(remainder, 0), b.mul(b.sign(divisor), 0), remainder)


@operator("BitwiseNot")
def _bitwise_not(b: Lowering, x: Tensor) -> Tensor:
    return b.bit_xor(x, ~np.zeros((), x.dtype))


@operator("BitShift")
def _bit_shift(b: Lowering, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    return b.apply(f"shift_{one_of(direction, ('LEFT', 'RIGHT')).lower()}", x, count)


@operator("IsNaN")
def _is_nan(b: Lowering, x: Tensor) -> Tensor:
    return b.logical_not(b.equal(x, x))


@operator("IsInf")
def _is_inf(b: Lowering, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    negative, positive = -np.inf if detect_negative else np.nan, np.inf if detect_positive else np.nan
    return b.bit_or(b.equal(x, negative), b.equal(x, positive))


@operator("Where")
def _where(b: Lowering, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    result = b.where(condition, x, y)
    # Exporters guard attention with conditions that turn out to be constant, and would hide its pattern.
    if condition.is_constant and not result.is_constant:
        chosen = condition.value
        if chosen.all() or not chosen.any():
            return b.broadcast(x if chosen.all() else y, shape=result.shape)
    return result


@operator("Clip")
def _clip(
    b: Lowering, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    low, high = (b.reshape(bound, shape=()) if isinstance(bound, Tensor) else bound for bound in (min, max))
    return clamp(b, x, low, high)


@operator("Cast")
def _cast(b: Lowering, x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern float8 alone."""
    # PyTorch casts each quantized tensor to its own type. A node for that would part two layers.
    return x if x.dtype == to else b.cast(x, dtype=to)


@operator("CastLike")
def _cast_like(b: Lowering, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return b.cast(x, dtype=like.dtype)


@operator("BitCast")
def _bit_cast(b: Lowering, x: Tensor, *, to: DType) -> Lowered:
    require(to.itemsize == x.dtype.itemsize, f"{x.dtype} and {to} differ in width")
    if "f" in (x.dtype.kind, to.kind):
        return OnHost(lambda data: [data.view(to)])
    return b.cast(x, dtype=to)
