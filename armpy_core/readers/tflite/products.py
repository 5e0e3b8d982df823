"""What convolutions and matrix products share: the way from inputs and weights of any type to the output."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from tflite import TensorType

from armpy_core.graph import Array, Quantization, Tensor, is_float
from armpy_core.ops import GraphBuilder
from armpy_core.ops.quantized.layers import FIXED_POINT, Layer, fits_a_layer, is_8_bit
from armpy_core.ops.quantized.products import centred_weights, stored_sums
from armpy_core.ops.quantized.stored import centred, quantization_of, zero_of
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.shared.arithmetic import clamp
from armpy_core.readers.tflite.operator import Operator
from armpy_core.readers.tflite.quantized import activate, fused_range

# `product(x, weights, dtype)` sums in `dtype`, or for None in the usual type, and puts channels last.
Product: TypeAlias = Callable[[Tensor, Tensor, np.dtype[Any] | None], Tensor]


def is_dynamic_range(x: Tensor, weights: Tensor) -> bool:
    return is_float(x.dtype) and not is_float(weights.dtype)


def finish_floats(b: GraphBuilder, op: Operator, sums: Tensor, bias: Tensor | None) -> Tensor:
    return activate(b, op, _add_bias(b, sums, bias))


def is_layer(op: Operator, x: Tensor, weights: Tensor) -> bool:
    edges_fit = all(fits_a_layer(info.dtype, info.quantization) for info in (x.info, op.output))
    return edges_fit and is_8_bit(weights.dtype)


def product_layer(
    b: GraphBuilder,
    op: Operator,
    name: str,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    channel_axis: int,
    perm: Sequence[int] = (),
    rounding: str = FIXED_POINT,
    **own: Any,
) -> Tensor:
    """`weights` have their output channels on `channel_axis`, and `perm` gives them the layer's layout."""
    axis = axis_of(channel_axis, weights.ndim)
    scales, zeros = channel_scales(weights, axis), quantization_of(weights.info).zero_point
    inputs = [x, b.transpose(weights, perm=perm) if perm else weights]
    if bias is not None and bias.size:
        require(not is_float(bias.dtype), f"a bias {bias.info} does not fit int32 sums")
        inputs.append(b.cast(b.reshape(bias, shape=[-1]), dtype=np.int32))
    return b.apply(
        name,
        *inputs,
        input_quantizations=[
            x.info.quantization,
            Quantization(scales, zeros, perm.index(axis) if perm else axis),
        ],
        dtype=op.output.dtype,
        quantization=op.output.quantization,
        bounds=fused_range(op),
        rounding=rounding,
        **own,
    )


def quantized_product(
    b: GraphBuilder,
    op: Operator,
    product: Product,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    scales: Array,
    rounding: str = FIXED_POINT,
) -> Tensor:
    """Sum in integers, add the bias, and bring the sums to the output's scale: for what is no layer."""
    narrow_bias = (
        op.options["QuantizedBiasType"] == TensorType.INT32 if bias is None else bias.dtype == np.int32
    )
    wide = x.dtype == np.int16 and not narrow_bias
    steps = centred(b, x, np.int32 if x.dtype.itemsize > 1 and zero_of(x.info) else np.int16)
    factors = centred_weights(b, weights, quantization_of(weights.info))
    sums = product(steps, factors, np.dtype(np.int64 if wide else np.int32))
    quantizations = quantization_of(x.info), Quantization(scales, axis=-1)
    return stored_sums(
        b, Layer(quantizations, op.output, fused_range(op), rounding), _add_bias(b, sums, bias)
    )


def channel_scales(weights: Tensor, axis: int) -> Array:
    """One scale, or one for each output channel, which is `axis` of the weights."""
    quantization = quantization_of(weights.info)
    along_channels = quantization.axis in (None, axis_of(axis, weights.ndim))
    require(along_channels, "the weights are quantized along another axis than their output channels")
    return np.array(quantization.scale, np.float32).squeeze()


def dynamic_range_product(
    b: GraphBuilder,
    product: Product,
    x: Tensor,
    weights: Tensor,
    scales: Array,
    axes: Sequence[int],
    asymmetric: bool,
) -> Tensor:
    """Quantize floats to 8 bits by their own range over `axes`, sum in integers, and give floats."""
    require(weights.dtype.itemsize == 1, f"floats cannot be multiplied with weights of {weights.dtype}")
    if asymmetric:
        low = b.minimum(b.reduce_min(x, axes=axes), 0)
        step = b.div(b.sub(b.maximum(b.reduce_max(x, axes=axes), 0), low), 255)
    else:
        step = b.div(b.reduce_max(b.abs(x), axes=axes), 127)
    per_step = b.div(1, b.maximum(step, float(np.finfo(x.dtype).tiny)))
    steps = b.round(b.mul(x, per_step))
    if asymmetric:
        lowest = b.round(b.mul(low, per_step))
        steps = clamp(b, steps, lowest, b.add(lowest, 255))
    # Old files declare these signed weights as uint8.
    signed = b.cast(weights, dtype=np.int8) if weights.dtype == np.uint8 else weights
    sums = product(b.cast(steps, dtype=np.int16), signed, None)
    return b.mul(b.mul(b.cast(sums, dtype=x.dtype), step), scales.astype(x.dtype))


def _add_bias(b: GraphBuilder, sums: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None or not bias.size:
        return sums
    require(bias.size == sums.shape[-1], f"a bias {bias.info} does not fit {sums.shape[-1]} channels")
    require(
        is_float(bias.dtype) == is_float(sums.dtype), f"a bias {bias.info} does not fit {sums.dtype} sums"
    )
    return b.add(sums, b.cast(b.reshape(bias, shape=[-1]), dtype=sums.dtype))
