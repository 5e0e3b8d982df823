"""The OpenCL C expression of each elementwise operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from armpy_cl.codegen.shortcuts import SHORTCUT_OPS
from armpy_cl.codegen.types import CType, ctype
from armpy_core.backend import Node

# Asks for a function of templates/functions.cl.j2 for one type, and gives its name.
Helper = Callable[[str, CType], str]

_BUILT_IN = {name: name for name in ("log", "log1p", "expm1", "sqrt", "rsqrt", "floor", "ceil")}
_BUILT_IN |= {name: name for name in ("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")}
_BUILT_IN |= {"abs": "fabs", "round": "rint", "rem": "fmod"}
_FLOAT_HELPERS = frozenset({"exp", "erf", "tanh", "sigmoid", "div", "sin", "cos", "tan", "pow"})
_INTEGER_HELPERS = frozenset({"div", "rem", "pow", "mul_high", "rounding_shift"})
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"bit_and": "&", "bit_or": "|", "bit_xor": "^"}
_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<="}

ELEMENTWISE_OPS = frozenset(
    {*_BUILT_IN, *_FLOAT_HELPERS, *_INTEGER_HELPERS, *_ARITHMETIC, *_BITWISE, *_COMPARISONS}
    | {
        "neg",
        "sign",
        "logical_not",
        "minimum",
        "maximum",
        "shift_left",
        "shift_right",
        "where",
        "cast",
        "gelu",
    }
)


def formula(node: Node, operands: Sequence[str], lanes: int, helper: Helper) -> str:
    """`operands` are the names of variables."""
    op, t = node.op, ctype(node.inputs[-1].dtype, lanes)
    a, b = operands[0], operands[-1]
    if op == "cast":
        return _cast(a, t, ctype(node.output.dtype, lanes), helper)
    if op in SHORTCUT_OPS:
        return f"{helper(op, t)}({', '.join(operands)})"
    if op == "where":
        return f"{t.convert(a, 'long') if t.bits == 64 else a} ? {operands[1]} : {b}"
    if op in _COMPARISONS:
        return truth(f"{a} {_COMPARISONS[op]} {b}", t)
    if op in _BITWISE:
        return f"{a} {_BITWISE[op]} {b}"
    if op == "logical_not":
        return f"~{a}"
    if op in ("minimum", "maximum"):
        bound = node.inputs[1]
        may_be_nan = t.kind == "f" and not (
            bound.is_constant and bound.size == 1 and not np.isnan(bound.value)
        )
        return extreme(op, a, b, may_be_nan)
    if op == "sign":
        return f"{a} > {t.splat(0)} ? {t.splat(1)} : {a} < {t.splat(0)} ? {t.splat(-1)} : {a}"
    if t.kind != "f":
        return _wrapped(_integer_formula(op, operands, t, helper), t)
    if op in _ARITHMETIC:
        return f"{a} {_ARITHMETIC[op]} {b}"
    if op == "neg":
        return f"-{a}"
    if op == "gelu":
        return f"{helper('gelu_by_tanh' if node.attrs['approximate'] else 'gelu', t)}({a})"
    return f"{helper(op, t) if op in _FLOAT_HELPERS else _BUILT_IN[op]}({', '.join(operands)})"


def extreme(op: str, a: str, b: str, b_may_be_nan: bool) -> str:
    """Unlike fmin and fmax, this hands on a NaN."""
    better = f"{b} {'<' if op == 'minimum' else '>'} {a}"
    return f"({better}) | ({b} != {b}) ? {b} : {a}" if b_may_be_nan else f"{better} ? {b} : {a}"


def truth(comparison: str, compared: CType) -> str:
    """A comparison as ints of -1 and 0. A scalar one gives 1, and one of 64-bit vectors gives longs."""
    if compared.lanes == 1:
        return f"-({comparison})"
    return compared.convert(comparison, "int") if compared.bits == 64 else f"({comparison})"


def _integer_formula(op: str, operands: Sequence[str], t: CType, helper: Helper) -> str:
    a, b = operands[0], operands[-1]
    # Overflow is undefined for signed types, but wraps around for unsigned ones.
    unsigned = t.like("ulong" if t.bits == 64 else "uint")
    ua, ub = f"as_{unsigned}({a})", f"as_{unsigned}({b})"
    if op in _ARITHMETIC:
        return f"as_{t}({ua} {_ARITHMETIC[op]} {ub})"
    if op == "neg":
        return f"as_{t}(-{ua})"
    if op == "abs":
        return f"{a} < {t.splat(0)} ? as_{t}(-{ua}) : {a}"
    within_width = f"{ub} < ({unsigned})({t.bits})"
    if op == "shift_left":
        return f"{within_width} ? as_{t}({ua} << {ub}) : {t.splat(0)}"
    if op == "shift_right":
        return f"{within_width} ? {a} >> {b} : {f'{a} >> {t.bits - 1}' if t.kind == 'i' else t.splat(0)}"
    return f"{helper(op if op in ('mul_high', 'rounding_shift') else f'integer_{op}', t)}({a}, {b})"


def _wrapped(value: str, t: CType) -> str:
    """An int, cut to the width of a narrower type."""
    if t.bits >= 32:
        return value
    return f"({value}) & {2**t.bits - 1}" if t.kind == "u" else f"({value}) << {32 - t.bits} >> {32 - t.bits}"


def _cast(x: str, source: CType, target: CType, helper: Helper) -> str:
    if target.kind == "b":
        return truth(f"{x} != {source.splat(0)}", source)
    if source.kind == "b":
        return target.convert(f"ONE_IF({x})")
    if source.kind == "f" and target.kind != "f":
        return f"{helper(f'saturate_to_{target.dtype}', source)}({x})"
    converted = x if source.scalar == target.scalar else target.convert(x)
    if target.kind == "f":
        rounds = target.bits == 16 and source.dtype != target.dtype
        return target.widen(target.narrow(converted)) if rounds else converted
    return converted if np.can_cast(source.dtype, target.dtype) else _wrapped(converted, target)
