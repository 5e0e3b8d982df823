"""The elementwise primitives. Each is a function of values that broadcast."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from armpy_core.backend.onnx import functions, integers
from armpy_core.backend.onnx.values import Value, apply, where, widened
from armpy_core.backend.onnx.writer import Rule, Writer
from armpy_core.graph import Node, Quantization, is_float

_SAME_NAME = (
    *("exp", "log", "sqrt", "floor", "ceil", "round", "erf", "sigmoid", "abs", "add", "sub", "mul"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
)


def _same_name(name: str, *inputs: Value) -> Value:
    if inputs[0].dtype == np.float64 and name in functions.IN_FLOAT64:
        return functions.IN_FLOAT64[name](*inputs)
    return apply(name.capitalize(), *inputs)


def _scalar(x: Value) -> float | None:
    return x.array.item() if x.array is not None and not x.array.ndim else None


def _extreme(op: str, a: Value, b: Value) -> Value:
    """Compilers fuse Relu and Clip into the layer before, and seldom Max and Min."""
    if not is_float(a.dtype):
        return apply(op, widened(a), widened(b)) if a.dtype.itemsize == 2 else apply(op, a, b)
    if op == "Max" and _scalar(b) == 0:
        return apply("Relu", a)
    if op == "Min" and a.op == "Relu" and 0 < (_scalar(b) or 0) < np.inf:
        return apply("Clip", a.inputs[0], 0, b)
    return apply(op, a, b)


def _by_kind(of_floats: Callable[..., Value], of_integers: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *inputs: (of_floats if is_float(inputs[0].dtype) else of_integers)(*inputs)


def _bitwise(op: str, a: Value, b: Value) -> Value:
    return apply(op if a.dtype == np.bool_ else f"Bitwise{op}", a, b)


def _cast(x: Value, dtype: np.dtype[Any], quantization: Quantization | None) -> Value:
    if dtype == np.bool_ and x.dtype != np.bool_:
        # Some readers cast to a byte on the way.
        return apply("Not", x.equals(0))
    return integers.saturated(x, dtype) if is_float(x.dtype) and dtype.kind in "iu" else x.to(dtype)


_FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: partial(_same_name, name) for name in _SAME_NAME},
    "log1p": functions.log1p,
    "expm1": functions.expm1,
    "neg": _by_kind(partial(apply, "Neg"), lambda x: 0 - x),
    "sign": lambda x: apply("Sign", widened(x) if is_float(x.dtype) else x),
    "rsqrt": lambda x: 1 / apply("Sqrt", widened(x)),
    "logical_not": partial(apply, "Not"),
    "div": _by_kind(partial(apply, "Div"), integers.divide),
    "rem": _by_kind(partial(apply, "Mod", fmod=1), integers.remainder),
    "pow": _by_kind(partial(apply, "Pow"), integers.power),
    "minimum": partial(_extreme, "Min"),
    "maximum": partial(_extreme, "Max"),
    "equal": Value.equals,
    "less": Value.__lt__,
    "less_equal": partial(apply, "LessOrEqual", dtype=bool),
    "bit_and": partial(_bitwise, "And"),
    "bit_or": partial(_bitwise, "Or"),
    "bit_xor": partial(_bitwise, "Xor"),
    "shift_left": integers.shift_left,
    "shift_right": integers.shift_right,
    "mul_high": integers.mul_high,
    "rounding_shift": integers.rounding_shift,
    "where": where,
    "cast": _cast,
}


def _write(w: Writer, node: Node) -> None:
    inputs, order = w.alike(node.inputs, node.output.ndim)
    w.put(node.output, _FORMULAS[node.op](*inputs, **node.attrs), order)


RULES: dict[str, Rule] = dict.fromkeys(_FORMULAS, _write)
