"""Dynamic quantization, and the quantized operators in channels-last order."""

from typing import Any

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import widened
from armpy_core.readers.onnx.operators.convolution import conv
from armpy_core.readers.onnx.operators.microsoft.fused import plus
from armpy_core.readers.onnx.operators.pooling import max_pool_with_indices
from armpy_core.readers.onnx.operators.quantization import dequantize, quantize
from armpy_core.readers.onnx.operators.registry import lowering_of, operator
from armpy_core.readers.shared.indexing import move_axis


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    b: Lowering,
    x: Tensor,
    w: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = b.cast(lowering_of("MatMulInteger")(b, x, w, x_zero, w_zero), dtype=np.float32)
    y = b.mul(sums, b.mul(widened(b, x_scale), widened(b, w_scale)))
    return b.cast(plus(b, y, bias and widened(b, bias)), dtype=x_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    b: Lowering,
    x: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    stored, scale, zero = lowering_of("DynamicQuantizeLinear")(b, x)
    return matmul_integer_to_float(b, stored, w, scale, w_scale, zero, w_zero, bias)


@operator("com.microsoft.DynamicQuantizeLSTM")
def _dynamic_quantize_lstm(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    *rest: Any,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
) -> Any:
    """An LSTM on what the quantized input and weights stand for. The hidden state stays in floats, where
    ONNX Runtime rounds it to 8 bits in each step.
    """
    require(len(rest) == 9, "both kinds of weights need a scale and a zero point")

    def real(stored: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        """From [directions, depth, gates] to LSTM's order. Each direction, or each gate, has a scale."""
        scale, zero = (b.reshape(each, shape=(stored.shape[0], -1, 1)) for each in (scale, zero))
        steps = b.cast(move_axis(b, stored, 1, 2), dtype=scale.dtype)
        return b.mul(b.sub(steps, b.cast(zero, dtype=scale.dtype)), scale)

    return lowering_of("LSTM")(
        b,
        dequantize(b, *lowering_of("DynamicQuantizeLinear")(b, x)),
        real(weights, *rest[5:7]),
        real(recurrences, *rest[7:]),
        *rest[:5],
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )


@operator("com.microsoft.QLinearConv", passes_to=conv)
def _qlinear_conv(b: Lowering, x: Tensor, *rest: Tensor, channels_last: int = 0, **attributes: Any) -> Any:
    y = lowering_of("QLinearConv")(b, move_axis(b, x, -1, 1) if channels_last else x, *rest, **attributes)
    return move_axis(b, y, 1, -1) if channels_last else y


@operator("com.microsoft.NhwcMaxPool", passes_to=max_pool_with_indices)
def _nhwc_max_pool(b: Lowering, x: Tensor, *, kernel_shape: Any, **attributes: Any) -> Tensor:
    image = move_axis(b, x, -1, 1)
    y, *_ = max_pool_with_indices(b, image, kernel_shape=kernel_shape, wanted=[True], **attributes)
    return move_axis(b, y, 1, -1)


@operator("com.microsoft.QLinearWhere")
def _qlinear_where(b: Lowering, condition: Tensor, *rest: Tensor) -> Tensor:
    require(len(rest) == 8, "both inputs and the result need a scale and a zero point")
    return b.where(
        condition, *(quantize(b, dequantize(b, *part), *rest[6:]) for part in (rest[:3], rest[3:6]))
    )
