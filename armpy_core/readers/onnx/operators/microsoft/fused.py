"""Products and activations with their neighbours fused in."""

from collections.abc import Sequence
from typing import Any

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import channels_first, channels_last, widened
from armpy_core.readers.onnx.operators.convolution import conv
from armpy_core.readers.onnx.operators.linear import matmul
from armpy_core.readers.onnx.operators.registry import lowering_of, operator
from armpy_core.readers.shared.indexing import move_axis, split

# The standard operators that may be fused, and the attributes that a list of parameters stands for.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def plus(b: Lowering, x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else b.add(x, addend)


def _activated(b: Lowering, x: Tensor, activation: str, attributes: dict[str, float]) -> Any:
    if activation and activation not in _ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {activation!r} is not supported")
    return lowering_of(activation)(b, x, **attributes) if activation else x


@operator("com.microsoft.FusedConv", passes_to=conv)
def _fused_conv(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Any:
    y = plus(b, conv(b, x, weights, bias, **attributes), residual)
    parameters = zip(_ACTIVATIONS.get(activation, ()), activation_params, strict=False)
    return _activated(b, y, activation, dict(parameters))


@operator("com.microsoft.NhwcConv", passes_to=conv)
def _nhwc_conv(
    b: Lowering, x: Tensor, weights: Tensor, bias: Tensor | None = None, **attributes: Any
) -> Tensor:
    return channels_last(b, conv(b, channels_first(b, x), channels_first(b, weights), bias, **attributes))


@operator("com.microsoft.FusedGemm")
def _fused_gemm(
    b: Lowering,
    x: Tensor,
    y: Tensor,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    product = lowering_of("Gemm")(b, x, y, addend, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    names = _ACTIVATIONS.get(activation, ())
    parameters = {name: value for name, value in given.items() if name in names and value is not None}
    return _activated(b, product, activation, parameters)


@operator("com.microsoft.FusedMatMul")
@operator("com.microsoft.TransposeMatMul")
def _fused_matmul(
    b: Lowering,
    x: Tensor,
    y: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(operand: Tensor, batch_last: int, transposed: int) -> Tensor:
        operand = move_axis(b, operand, 0, -2) if batch_last else operand
        return move_axis(b, operand, -2, -1) if transposed and operand.ndim > 1 else operand

    product = matmul(b, arranged(x, transBatchA, transA), arranged(y, transBatchB, transB))
    return product if alpha == 1 else b.mul(product, alpha)


@operator("com.microsoft.BiasGelu")
def _bias_gelu(b: Lowering, x: Tensor, bias: Tensor) -> Tensor:
    return b.gelu(b.add(x, bias))


@operator("com.microsoft.FastGelu")
def _fast_gelu(b: Lowering, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return b.gelu(plus(b, x, bias), approximate=True)


@operator("com.microsoft.GemmFastGelu")
def _gemm_fast_gelu(b: Lowering, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return _fast_gelu(b, matmul(b, x, weights), bias)


@operator("com.microsoft.QuickGelu")
def _quick_gelu(b: Lowering, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    wide = widened(b, x)
    return b.cast(b.mul(wide, b.sigmoid(b.mul(wide, alpha))), dtype=x.dtype)


@operator("com.microsoft.BiasSplitGelu")
def _bias_split_gelu(b: Lowering, x: Tensor, bias: Tensor) -> Tensor:
    values, gates = split(b, b.add(x, bias), [x.shape[-1] // 2] * 2, -1)
    return b.mul(values, b.gelu(gates))


@operator("com.microsoft.BiasAdd")
def _bias_add(b: Lowering, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return b.add(b.add(x, bias), skip)


@operator("com.microsoft.BiasSoftmax")
def _bias_softmax(b: Lowering, x: Tensor, bias: Tensor, *, is_inner_broadcast: int, axis: int = 1) -> Any:
    """The bias broadcasts in the usual way, of which `is_inner_broadcast` is only a description."""
    total = b.add(x, bias)
    require(total.shape == x.shape, "the bias does not broadcast to the data")
    return lowering_of("Softmax", 11)(b, total, axis=axis_of(axis, x.ndim))
