"""Products of 8-bit tensors. They are summed as integers, and scaling follows as elementwise steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import along, widened
from armpy_core.readers.onnx.operators.convolution import conv
from armpy_core.readers.onnx.operators.linear import gemm_product, matmul, scale_and_add
from armpy_core.readers.onnx.operators.quantization import Dequantized, quantize, spread
from armpy_core.readers.onnx.operators.quantized_layers import Target, as_layer
from armpy_core.readers.onnx.operators.registry import operator


def _per_index(b: Lowering, parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """A product's parameter: one value, a list along `axis`, or already shaped to broadcast."""
    return parameter if parameter.ndim > 1 and parameter.size > 1 else spread(b, parameter, x, axis, 0)


def _centred(b: Lowering, x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """`x - zero`, in the form that backends take into their integer kernels."""
    require(x.dtype in (np.int8, np.uint8), f"expected 8-bit integers, not {x.dtype}")
    if zero is None or (zero.is_constant and not zero.value.any()):
        return x if x.is_constant and x.dtype == np.int8 else b.cast(x, dtype=np.int16)
    return b.sub(b.cast(x, dtype=np.int16), _per_index(b, b.cast(zero, dtype=np.int16), x, axis))


def _real(b: Lowering, sums: Tensor, x_scale: Tensor, w_scale: Tensor, axis: int) -> Tensor:
    """What integer sums stand for. `axis` is that of the weights' scales in the result."""
    rows = _per_index(b, widened(b, x_scale), sums, -2)
    return b.mul(b.cast(sums, dtype=np.float32), b.mul(rows, _per_index(b, widened(b, w_scale), sums, axis)))


@operator("MatMulInteger")
def _matmul_integer(
    b: Lowering, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return matmul(b, _centred(b, x, x_zero, -2), _centred(b, w, w_zero, -1))


@operator("ConvInteger", passes_to=conv)
def _conv_integer(
    b: Lowering,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    return conv(b, _centred(b, x, x_zero, 1), _centred(b, w, w_zero, 0), **attributes)


@operator("QLinearMatMul")
def _qlinear_matmul(
    b: Lowering,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    operands = Dequantized(x, x_scale, x_zero), Dequantized(w, w_scale, w_zero, -1)
    if whole := as_layer(b, "MatMul", Target.of(y_scale, y_zero, x.dtype), operands):
        return whole
    y = _real(b, _matmul_integer(b, x, w, x_zero, w_zero), x_scale, w_scale, -1)
    return quantize(b, y, widened(b, y_scale), y_zero, axis=-2)


@operator("QLinearConv", passes_to=conv)
def _qlinear_conv(
    b: Lowering,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    require(x_scale.size == 1, "the image needs one scale")
    operands = Dequantized(x, x_scale, x_zero), Dequantized(w, w_scale, w_zero, 0)
    if whole := as_layer(b, "Conv", Target.of(y_scale, y_zero, x.dtype), operands, bias, **attributes):
        return whole
    sums = _conv_integer(b, x, w, x_zero, w_zero, bias=bias, **attributes)
    return quantize(b, _real(b, sums, x_scale, w_scale, 1), y_scale, y_zero)


def _conv_of_integers(
    b: Lowering, x: Dequantized, w: Dequantized, bias: Tensor | None = None, **attributes: Any
) -> Tensor | None:
    if not w.varies_only_along(0):
        return None
    y = _real(b, _conv_integer(b, x.stored, w.stored, x.zero, w.zero, **attributes), x.scale, w.scale, 1)
    return y if bias is None else b.add(y, along(b, widened(b, bias), 1, y.ndim))


def _matmul_of_integers(b: Lowering, x: Dequantized, w: Dequantized) -> Tensor | None:
    if not w.varies_only_along(-1 if w.stored.ndim > 1 else None):
        return None
    return _real(b, _matmul_integer(b, x.stored, w.stored, x.zero, w.zero), x.scale, w.scale, -1)


def gemm_of_integers(
    b: Lowering,
    x: Dequantized,
    w: Dequantized,
    addend: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor | None:
    columns = 0 if transB else 1
    if not w.varies_only_along(columns):
        return None
    sums = gemm_product(
        b, _centred(b, x.stored, x.zero, 0), _centred(b, w.stored, w.zero, columns), transA, transB
    )
    return scale_and_add(b, _real(b, sums, x.scale, w.scale, -1), alpha, addend, beta)


# Products whose operands both come from DequantizeLinear, the first with one scale. The result is float32,
# or None if the scales cannot be taken out of the sums.
PRODUCTS_OF_INTEGERS: dict[str, Callable[..., Tensor | None]] = {
    "Conv": _conv_of_integers,
    "MatMul": _matmul_of_integers,
    "Gemm": gemm_of_integers,
}
