"""What convolutions and matrix products share: the way from inputs and weights of any type to the output."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from tflite import TensorType

from armpy_core.graph import Array, Tensor, is_float
from armpy_core.graph.types import broadcast_parameters
from armpy_core.ops import GraphBuilder
from armpy_core.ops.quantized.fixed_point import multiplier, rescale
from armpy_core.ops.quantized.stored import centred, quantization_of, scale_of, store, zero_of
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.shared.arithmetic import clamp
from armpy_core.readers.tflite.operator import Operator
from armpy_core.readers.tflite.quantized import activate, fused_bounds

# `product(x, weights, dtype)` sums in `dtype`, or for None in the usual type, and puts channels last.
Product: TypeAlias = Callable[[Tensor, Tensor, np.dtype[Any] | None], Tensor]
Rescale: TypeAlias = Callable[[GraphBuilder, Tensor, Array], Tensor]


def is_dynamic_range(x: Tensor, weights: Tensor) -> bool:
    return is_float(x.dtype) and not is_float(weights.dtype)


def finish_floats(b: GraphBuilder, op: Operator, sums: Tensor, bias: Tensor | None) -> Tensor:
    return activate(b, op, _add_bias(b, sums, bias))


def rescale_fixed(b: GraphBuilder, sums: Tensor, factor: Array) -> Tensor:
    return rescale(b, sums, multiplier(factor))


def quantized_product(
    b: GraphBuilder,
    op: Operator,
    product: Product,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    scales: Array,
    apply_factor: Rescale = rescale_fixed,
) -> Tensor:
    """Sum in integers, add the bias, and bring the sums to the output's scale."""
    narrow_bias = (
        op.options["QuantizedBiasType"] == TensorType.INT32 if bias is None else bias.dtype == np.int32
    )
    wide = x.dtype == np.int16 and not narrow_bias
    steps = centred(b, x, np.int32 if x.dtype.itemsize > 1 and zero_of(x.info) else np.int16)
    sums = product(steps, centred_weights(b, weights), np.dtype(np.int64 if wide else np.int32))
    factor = np.asarray(scale_of(x.info) * scales.astype(np.float64) / scale_of(op.output))
    return store(b, apply_factor(b, _add_bias(b, sums, bias), factor), op.output, fused_bounds(op))


def channel_scales(weights: Tensor, axis: int) -> Array:
    """One scale, or one for each output channel, which is `axis` of the weights."""
    quantization = quantization_of(weights.info)
    along_channels = quantization.axis in (None, axis_of(axis, weights.ndim))
    require(along_channels, "the weights are quantized along another axis than their output channels")
    return np.array(quantization.scale, np.float32).squeeze()


def centred_weights(b: GraphBuilder, weights: Tensor) -> Tensor:
    quantization = quantization_of(weights.info)
    if not any(quantization.zero_point):
        return weights
    dtype = np.int16 if weights.dtype.itemsize == 1 else np.int32
    return b.sub(
        b.cast(weights, dtype=dtype), broadcast_parameters(quantization, weights.ndim)[1].astype(dtype)
    )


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
