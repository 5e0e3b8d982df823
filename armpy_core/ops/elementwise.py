"""Primitives that work element by element. Inputs share one type and broadcast as in NumPy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from armpy_core.graph import Array, Quantization, TensorInfo
from armpy_core.ops import arithmetic
from armpy_core.ops.registry import OPS, Inferred, Op, broadcast_shapes, define, require

FLOAT, NUMBER, INTEGER, BITS, ANY = "f", "fiu", "iu", "biu", "fiub"


def _define(
    name: str, arity: int, kinds: str, evaluate: Callable[..., Array], summary: str, compares: bool = False
) -> None:
    def infer(*inputs: TensorInfo) -> Inferred:
        require(len(inputs) == arity, "wrong number of inputs")
        dtype = inputs[0].dtype
        require(inputs[-1].dtype == dtype, "the inputs differ in type")
        require(dtype.kind in kinds, "not defined for this type")
        require(name not in ("mul_high", "rounding_shift") or dtype == np.int32, "defined for int32 alone")
        return TensorInfo(broadcast_shapes(*(x.shape for x in inputs)), np.bool_ if compares else dtype), {}

    OPS[name] = Op(name, summary, infer, evaluate, elementwise=True)


for _name in ("exp", "log", "log1p", "expm1", "sqrt", "floor", "ceil"):
    _define(_name, 1, FLOAT, getattr(np, _name), f"`np.{_name}`.")
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _define(_name, 1, FLOAT, getattr(np, _name), f"`np.{_name}`.")
    _define(f"a{_name}", 1, FLOAT, getattr(np, f"arc{_name}"), f"`np.arc{_name}`.")

_define("neg", 1, NUMBER, np.negative, "`-x`.")
_define("abs", 1, NUMBER, np.abs, "`np.abs`.")
_define("sign", 1, NUMBER, np.sign, "`np.sign`.")
_define("rsqrt", 1, FLOAT, lambda x: 1 / np.sqrt(x), "`1 / sqrt(x)`.")
_define("erf", 1, FLOAT, arithmetic.erf, "The error function.")
_define("sigmoid", 1, FLOAT, arithmetic.sigmoid, "`1 / (1 + exp(-x))`.")
_define("round", 1, FLOAT, np.rint, "To the nearest integer, ties to even.")
_define("logical_not", 1, "b", np.logical_not, "`not x`.")

_define("add", 2, NUMBER, np.add, "`a + b`. Integers wrap around, here and below.")
_define("sub", 2, NUMBER, np.subtract, "`a - b`.")
_define("mul", 2, NUMBER, np.multiply, "`a * b`.")
_define("div", 2, NUMBER, arithmetic.divide, "`a / b`. Integers round towards zero, and give 0 for b = 0.")
_define("rem", 2, NUMBER, np.fmod, "The remainder with the sign of `a`. Integers give 0 for b = 0.")
_define("pow", 2, NUMBER, arithmetic.power, "`a ** b`. Integers round towards zero.")
_define("minimum", 2, NUMBER, np.minimum, "The smaller one, or NaN if either is.")
_define("maximum", 2, NUMBER, np.maximum, "The larger one, or NaN if either is.")
_define("equal", 2, ANY, np.equal, "`a == b`.", compares=True)
_define("less", 2, NUMBER, np.less, "`a < b`.", compares=True)
_define("less_equal", 2, NUMBER, np.less_equal, "`a <= b`.", compares=True)
_define("bit_and", 2, BITS, np.bitwise_and, "`a & b`, of integers or booleans.")
_define("bit_or", 2, BITS, np.bitwise_or, "`a | b`, of integers or booleans.")
_define("bit_xor", 2, BITS, np.bitwise_xor, "`a ^ b`, of integers or booleans.")
_define("shift_left", 2, INTEGER, np.left_shift, "`a << b`. A count outside the width shifts all bits out.")
_define("shift_right", 2, INTEGER, np.right_shift, "`a >> b`, keeping the sign. Counts as in `shift_left`.")
_define("mul_high", 2, "i", arithmetic.mul_high, "int32 `(a * b + 2**30) >> 31`, saturated.")
_define(
    "rounding_shift", 2, "i", arithmetic.rounding_shift, "int32 `a / 2**b`, ties away from 0; b is 0 to 31."
)


@define("where", np.where, elementwise=True)
def _where(condition: TensorInfo, a: TensorInfo, b: TensorInfo) -> Inferred:
    """`a` where the condition holds, otherwise `b`."""
    require(condition.dtype == np.bool_, "the condition must be boolean")
    require(a.dtype == b.dtype, "the inputs differ in type")
    return TensorInfo(broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype), {}


@define("cast", lambda x, dtype, quantization: arithmetic.cast(x, dtype), elementwise=True)
def _cast(x: TensorInfo, *, dtype: DTypeLike, quantization: Quantization | None = None) -> Inferred:
    """Convert. Floats become integers towards zero, saturated, with NaN as 0; integers wrap around.
    `quantization` only labels the result.
    """
    output = TensorInfo(x.shape, dtype, quantization)
    return output, {"dtype": output.dtype, "quantization": quantization}
