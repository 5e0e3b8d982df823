"""Activation functions. Most have function bodies in ONNX, but not in the opsets that most models use."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import as_float, one_of
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.arithmetic import clamp, leaky_relu


def _in_float(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Round to the input's type once, at the end."""

    @wraps(formula)
    def lower(b: Lowering, x: Tensor, **attributes: Any) -> Tensor:
        return b.cast(formula(b, as_float(b, x), **attributes), dtype=x.dtype)

    return lower


@operator("Relu")
def _relu(b: Lowering, x: Tensor) -> Tensor:
    return b.maximum(x, 0)


@operator("LeakyRelu")
def _leaky_relu(b: Lowering, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return leaky_relu(b, x, alpha)


@operator("PRelu", since=7)
def _prelu(b: Lowering, x: Tensor, slope: Tensor) -> Tensor:
    return leaky_relu(b, x, slope)


@operator("ThresholdedRelu")
def _thresholded_relu(b: Lowering, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return b.where(b.less(alpha, x), x, 0)


@operator("Elu")
@_in_float
def _elu(b: Lowering, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return b.where(b.less(x, 0), b.mul(b.expm1(x), alpha), x)


@operator("Selu")
@_in_float
def _selu(
    b: Lowering, x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return b.mul(_elu(b, x, alpha=alpha), gamma)


@operator("Celu")
@_in_float
def _celu(b: Lowering, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return b.where(b.less(x, 0), b.mul(b.expm1(b.div(x, alpha)), alpha), x)


@operator("HardSigmoid")
@_in_float
def _hard_sigmoid(b: Lowering, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clamp(b, b.add(b.mul(x, alpha), beta), 0, 1)


@operator("HardSwish")
@_in_float
def _hard_swish(b: Lowering, x: Tensor) -> Tensor:
    return b.mul(x, _hard_sigmoid(b, x, alpha=1 / 6))


@operator("Softplus")
@_in_float
def _softplus(b: Lowering, x: Tensor) -> Tensor:
    # log(1 + exp(x)) would overflow.
    return b.add(b.maximum(x, 0), b.log1p(b.exp(b.neg(b.abs(x)))))


@operator("Softsign")
@_in_float
def _softsign(b: Lowering, x: Tensor) -> Tensor:
    return b.div(x, b.add(b.abs(x), 1))


@operator("Mish")
@_in_float
def _mish(b: Lowering, x: Tensor) -> Tensor:
    return b.mul(x, b.tanh(_softplus(b, x)))


@operator("Shrink")
@_in_float
def _shrink(b: Lowering, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    above = b.where(b.less(lambd, x), b.sub(x, bias), np.zeros((), x.dtype))
    return b.where(b.less(x, -lambd), b.add(x, bias), above)


@operator("Gelu")
def _gelu(b: Lowering, x: Tensor, *, approximate: str = "none") -> Tensor:
    return b.gelu(x, approximate=one_of(approximate, ("none", "tanh")) == "tanh")
