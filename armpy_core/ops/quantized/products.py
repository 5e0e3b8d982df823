"""Quantized convolutions and matrix products: exact sums, which are then brought to the output's scale."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from armpy_core.graph import Array, Quantization, Shape, Tensor, TensorInfo
from armpy_core.graph.types import broadcast_parameters
from armpy_core.ops.builder import GraphBuilder
from armpy_core.ops.heavy import NO_PADS
from armpy_core.ops.quantized.fixed_point import multiplier, rescale, round_product
from armpy_core.ops.quantized.layers import (
    FIXED_POINT,
    TIES_AWAY,
    TIES_EVEN,
    Layer,
    Steps,
    define_layer,
    is_8_bit,
)
from armpy_core.ops.quantized.stored import centred, scale_of, store
from armpy_core.ops.registry import OPS, axis_of, require


def centred_weights(b: GraphBuilder, weights: Tensor, quantization: Quantization) -> Tensor:
    if not any(quantization.zero_point):
        return weights
    dtype = np.int16 if weights.dtype.itemsize == 1 else np.int32
    zeros = broadcast_parameters(quantization, weights.ndim)[1]
    return b.sub(b.cast(weights, dtype=dtype), zeros.astype(dtype))


def stored_sums(b: GraphBuilder, layer: Layer, sums: Tensor) -> Tensor:
    """Integer sums with their channels last, rounded in one of LiteRT's two ways."""
    x, weights = layer.inputs
    factor = np.asarray(x.scale[0] * _scales(weights).astype(np.float64) / scale_of(layer.output))
    if layer.rounding == TIES_AWAY:
        return store(b, round_product(b, sums, factor), layer.output, layer.bounds)
    return store(b, rescale(b, sums, multiplier(factor)), layer.output, layer.bounds)


def _scales(quantization: Quantization) -> Array:
    return np.array(quantization.scale, np.float32).squeeze()


def _steps(
    product: str,
    b: GraphBuilder,
    layer: Layer,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    **own: Any,
) -> Tensor:
    (x,) = layer.labelled(b, x)
    factors = centred_weights(b, weights, layer.inputs[1])
    if layer.rounding == TIES_EVEN and not (factors.is_constant and factors.dtype == np.int8):
        factors = b.cast(factors, dtype=np.int16)
    sums = b.apply(product, centred(b, x, np.int16), factors, dtype=np.int32, **own)
    if bias is not None and bias.dtype == np.int32:
        sums, bias = b.add(sums, bias), None
    if layer.rounding != TIES_EVEN:
        return stored_sums(b, layer, sums)
    real = b.mul(b.cast(sums, dtype=np.float32), _scales(layer.inputs[0]) * _scales(layer.inputs[1]))
    return layer.quantized(b, real if bias is None else b.add(real, bias))


def _by_rounding(product: str) -> dict[str, Steps]:
    return dict.fromkeys((FIXED_POINT, TIES_AWAY, TIES_EVEN), partial(_steps, product))


def _require_parameters(layer: Layer, weights: TensorInfo, axis: int, bias: TensorInfo | None) -> None:
    quantization, rank, channels = layer.inputs[1], len(weights.shape), weights.shape[axis]
    require(is_8_bit(weights.dtype), "the weights need 8 bits")
    if quantization.axis is not None:
        fits = axis_of(quantization.axis, rank) == axis % rank and len(quantization.scale) == channels
        require(fits, "the weights need one scale, or one for each output channel")
    if bias is not None:
        require(bias.shape == (channels,), "each output channel needs one bias")
        is_real = bias.dtype == np.float32 and layer.rounding == TIES_EVEN
        require(is_real or bias.dtype == np.int32, "the bias is int32, or for ties_even also float32")


@define_layer("quantized_conv2d", _by_rounding("conv2d"), has_weights=True)
def _conv2d(
    layer: Layer,
    x: TensorInfo,
    weights: TensorInfo,
    bias: TensorInfo | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[Sequence[int]] = NO_PADS,
    groups: int = 1,
) -> tuple[Shape, dict[str, Any]]:
    """`conv2d` of an image and weights, plus an optional bias. The padding is a real zero."""
    sums, own = OPS["conv2d"].infer(
        x, weights, strides=strides, dilations=dilations, pads=pads, groups=groups
    )
    _require_parameters(layer, weights, 0, bias)
    del own["dtype"]
    return sums.shape, own


@define_layer("quantized_matmul", _by_rounding("matmul"), has_weights=True)
def _matmul(
    layer: Layer, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None
) -> tuple[Shape, dict[str, Any]]:
    """`x @ weights`, plus an optional bias. A fully connected layer has constant weights [in, out]."""
    sums, _ = OPS["matmul"].infer(x, weights)
    _require_parameters(layer, weights, -1, bias)
    return sums.shape, {}
