"""The com.microsoft operators that ONNX Runtime's quantizer writes beside QLinearConv and QLinearMatMul.

Each dequantizes its inputs, applies a standard operator and quantizes the result: as one layer where it can.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators import common
from armpy_core.readers.onnx.operators.quantization import Dequantized, dequantize, quantize
from armpy_core.readers.onnx.operators.quantized_layers import Target, as_layer
from armpy_core.readers.onnx.operators.quantized_products import gemm_of_integers
from armpy_core.readers.onnx.operators.registry import lowering_of, operator


def _stored(b: Lowering, y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return quantize(b, y, scale, zero, output_dtype=like.dtype)


def _binary(name: str) -> None:
    @operator(f"com.microsoft.QLinear{name}")
    def lower(
        b: Lowering,
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None = None,
        *rest: Any,
    ) -> Tensor:
        other, y_scale, y_zero = rest[:3], rest[3], (*rest, None)[4]
        operands = Dequantized(x, x_scale, x_zero), Dequantized(*other)
        if whole := as_layer(b, name, Target.of(y_scale, y_zero, x.dtype), operands):
            return whole
        y = lowering_of(name)(b, dequantize(b, x, x_scale, x_zero), dequantize(b, *other))
        return _stored(b, y, y_scale, y_zero, x)


def _unary(name: str, formula: Callable[..., Tensor]) -> None:
    @operator(f"com.microsoft.QLinear{name}", passes_to=formula)
    def lower(
        b: Lowering, x: Tensor, x_scale: Tensor, x_zero: Tensor | None = None, *result: Any, **attributes: Any
    ) -> Tensor:
        y_scale, y_zero = result[0], (*result, None)[1]
        target = Target.of(y_scale, y_zero, x.dtype)
        if whole := _unary_layer(b, name, target, Dequantized(x, x_scale, x_zero), **attributes):
            return whole
        return _stored(b, formula(b, dequantize(b, x, x_scale, x_zero), **attributes), y_scale, y_zero, x)


def _unary_layer(
    b: Lowering, name: str, target: Target | None, x: Dequantized, channels_last: int = 0, **attributes: Any
) -> Tensor | None:
    x = x._replace(stored=common.channels_first(b, x.stored)) if channels_last else x
    y = as_layer(b, name, target, [x], **attributes)
    return common.channels_last(b, y) if y and channels_last else y


def _sigmoid(b: Lowering, x: Tensor) -> Any:
    return b.sigmoid(x)


def _leaky_relu(b: Lowering, x: Tensor, *, alpha: float = 0.01) -> Any:
    return lowering_of("LeakyRelu")(b, x, alpha=alpha)


def _softmax(b: Lowering, x: Tensor, *, axis: int = -1, opset: int = 13) -> Any:
    return lowering_of("Softmax", opset)(b, x, axis=axis)


def _global_average_pool(b: Lowering, x: Tensor, *, channels_last: int = 0) -> Any:
    return b.reduce_mean(x, axes=range(1, x.ndim - 1) if channels_last else range(2, x.ndim))


def _average_pool(
    b: Lowering,
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Any:
    y = lowering_of("AveragePool")(
        b,
        common.channels_first(b, x) if channels_last else x,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return common.channels_last(b, y) if channels_last else y


_binary("Add")
_binary("Mul")
_unary("Sigmoid", _sigmoid)
_unary("LeakyRelu", _leaky_relu)
_unary("Softmax", _softmax)
_unary("GlobalAveragePool", _global_average_pool)
_unary("AveragePool", _average_pool)


@operator("com.microsoft.QLinearConcat")
def _concat(b: Lowering, y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    require(triples and len(triples) % 3 == 0, "each part needs a scale and a zero point")
    operands = [Dequantized(triples[i], triples[i + 1], triples[i + 2]) for i in range(0, len(triples), 3)]
    if whole := as_layer(b, "Concat", Target.of(y_scale, y_zero, np.dtype(np.uint8)), operands, axis=axis):
        return whole
    parts = [dequantize(b, x.stored, x.scale, x.zero) for x in operands]
    return common.joined(b, [quantize(b, part, y_scale, y_zero) for part in parts], axis)


@operator("com.microsoft.QGemm")
def _gemm(
    b: Lowering,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    bias: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    addend = bias and b.mul(b.cast(bias, dtype=x_scale.dtype), b.mul(x_scale, w_scale))
    left, right = (
        Dequantized(x, x_scale, x_zero, 0, 0),
        Dequantized(w, w_scale, w_zero, 0 if transB else 1, 0),
    )
    attributes: dict[str, Any] = {"alpha": alpha, "beta": alpha, "transA": transA, "transB": transB}
    target = Target.of(y_scale, y_zero, x.dtype) if y_scale else None
    if whole := as_layer(b, "Gemm", target, [left, right], addend, **attributes):
        return whole
    y = gemm_of_integers(b, left, right, addend, **attributes)
    if y is None:
        raise ModelError("the weights must be 8-bit integers")
    return y if y_scale is None else _stored(b, y, y_scale, y_zero, x)
