"""Operators that a backend may take whole, and that otherwise decompose into primitives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from armpy_core.graph import Quantization, Tensor, TensorInfo
from armpy_core.graph.types import broadcast_parameters
from armpy_core.ops.registry import Inferred, axis_of, broadcast_shapes, define, require

if TYPE_CHECKING:
    from armpy_core.ops.builder import GraphBuilder

_ACTIVATION_BOUNDS = {None: (None, None), "relu": (0, None), "relu6": (0, 6)}


def _in_float32(decompose: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keep the steps between a float16 input and output in float32."""

    @wraps(decompose)
    def widened(b: GraphBuilder, *inputs: Tensor, **attrs: Any) -> Tensor:
        if inputs[0].dtype != np.float16:
            return decompose(b, *inputs, **attrs)
        wide = (x if x.dtype == np.bool_ else b.cast(x, dtype=np.float32) for x in inputs)
        return b.cast(decompose(b, *wide, **attrs), dtype=np.float16)

    return widened


def _same_floats(*inputs: TensorInfo) -> TensorInfo:
    require(
        all(x.dtype == inputs[0].dtype and x.dtype.kind == "f" for x in inputs), "needs floats of one type"
    )
    return TensorInfo(inputs[0].shape, inputs[0].dtype)


@_in_float32
def _batch_norm_steps(
    b: GraphBuilder, x: Tensor, *parameters: Tensor, axis: int, epsilon: float, activation: str | None
) -> Tensor:
    shape = (x.shape[axis],) + (1,) * (x.ndim - 1 - axis)
    mean, variance, gamma, beta = (b.reshape(parameter, shape=shape) for parameter in parameters)
    scale = b.div(gamma, b.sqrt(b.add(variance, epsilon)))
    # Subtracting first keeps the digits of data that lies far from zero.
    return activate(b, b.add(b.mul(b.sub(x, mean), scale), beta), activation)


def activate(b: GraphBuilder, y: Tensor, activation: str | None) -> Tensor:
    low, high = _ACTIVATION_BOUNDS[activation]
    y = y if low is None else b.maximum(y, low)
    return y if high is None else b.minimum(y, high)


@define("batch_norm", decompose=_batch_norm_steps)
def _batch_norm(
    x: TensorInfo,
    mean: TensorInfo,
    variance: TensorInfo,
    gamma: TensorInfo,
    beta: TensorInfo,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    activation: str | None = None,
) -> Inferred:
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, with one parameter for each index of
    `axis`, and then the activation: None, relu or relu6.
    """
    axis = axis_of(axis, len(x.shape))
    require(all(p.shape == (x.shape[axis],) for p in (mean, variance, gamma, beta)), "one value a channel")
    require(activation in _ACTIVATION_BOUNDS, "the activation must be None, 'relu' or 'relu6'")
    attrs = {"axis": axis, "epsilon": float(epsilon), "activation": activation}
    return _same_floats(x, mean, variance, gamma, beta), attrs


@_in_float32
def _layer_norm_steps(b: GraphBuilder, x: Tensor, *, epsilon: float) -> Tensor:
    centred = b.sub(x, b.reduce_mean(x, axes=[-1]))
    return b.div(centred, b.sqrt(b.add(b.reduce_mean(b.mul(centred, centred), axes=[-1]), epsilon)))


@define("layer_norm", decompose=_layer_norm_steps)
def _layer_norm(x: TensorInfo, *, epsilon: float = 1e-5) -> Inferred:
    """`(x - mean) / sqrt(variance + epsilon)` over the last axis. Scale and bias are nodes of their own."""
    require(x.shape, "needs an axis")
    return _same_floats(x), {"epsilon": float(epsilon)}


@_in_float32
def _softmax_steps(b: GraphBuilder, x: Tensor, *, axis: int) -> Tensor:
    powers = b.exp(b.sub(x, b.reduce_max(x, axes=[axis])))
    return b.div(powers, b.reduce_sum(powers, axes=[axis]))


@define("softmax", decompose=_softmax_steps)
def _softmax(x: TensorInfo, *, axis: int = -1) -> Inferred:
    """`exp(x) / sum(exp(x))` along `axis`."""
    return _same_floats(x), {"axis": axis_of(axis, len(x.shape))}


@_in_float32
def _gelu_steps(b: GraphBuilder, x: Tensor, *, approximate: bool) -> Tensor:
    if approximate:
        cubic = b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715))
        curve = b.tanh(b.mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = b.erf(b.mul(x, math.sqrt(0.5)))
    return b.mul(b.mul(x, 0.5), b.add(curve, 1))


@define("gelu", decompose=_gelu_steps, elementwise=True)
def _gelu(x: TensorInfo, *, approximate: bool = False) -> Inferred:
    """`x / 2 * (1 + erf(x / sqrt(2)))`, or its usual approximation by tanh."""
    return _same_floats(x), {"approximate": bool(approximate)}


@_in_float32
def _attention_steps(
    b: GraphBuilder, q: Tensor, k: Tensor, v: Tensor, *mask: Tensor, scale: float, nan_as_zero: bool
) -> Tensor:
    return _weighted(b, _scores(b, q, k, mask, scale), v, nan_as_zero)


def _scores(
    b: GraphBuilder, q: Tensor, k: Tensor, mask: tuple[Tensor, ...], scale: float, cap: float = 0
) -> Tensor:
    product = b.matmul(q, b.transpose(k, perm=[*range(k.ndim - 2), -1, -2]))
    scores = b.mul(b.tanh(b.mul(product, scale / cap)), cap) if cap else b.mul(product, scale)
    return b.add(scores, *mask) if mask else scores


def _weighted(b: GraphBuilder, scores: Tensor, v: Tensor, nan_as_zero: bool) -> Tensor:
    weights = b.softmax(scores)
    return b.matmul(b.where(b.equal(weights, weights), weights, 0) if nan_as_zero else weights, v)


@define("attention", decompose=_attention_steps)
def _attention(
    q: TensorInfo, k: TensorInfo, v: TensorInfo, *mask: TensorInfo, scale: float, nan_as_zero: bool = False
) -> Inferred:
    """`softmax(q @ k.mT * scale + mask) @ v`. q, k and v share their leading axes; the mask is optional,
    and broadcasts. With `nan_as_zero`, a softmax of NaN, as when every key is masked out, counts as zeros.
    """
    require(len(q.shape) == len(k.shape) == len(v.shape) >= 2 and len(mask) < 2, "wrong rank or inputs")
    require(q.shape[:-2] == k.shape[:-2] and q.shape[-1] == k.shape[-1], "the queries and keys do not fit")
    require(k.shape[:-1] == v.shape[:-1], "the keys and values do not fit")
    scores = (*q.shape[:-1], k.shape[-2])
    require(broadcast_shapes(scores, *(x.shape for x in mask)) == scores, "the mask does not fit")
    output = TensorInfo((*q.shape[:-1], v.shape[-1]), _same_floats(q, k, v, *mask).dtype)
    return output, {"scale": float(scale), "nan_as_zero": bool(nan_as_zero)}


@_in_float32
def _selective_attention_steps(
    b: GraphBuilder, *inputs: Tensor, scale: float, cap: float, nan_as_zero: bool
) -> Tensor:
    q, k, v, keep, fill = inputs[:5]
    return _weighted(b, b.where(keep, _scores(b, q, k, inputs[5:], scale, cap), fill), v, nan_as_zero)


@define("selective_attention", decompose=_selective_attention_steps, since=2)
def _selective_attention(
    q: TensorInfo,
    k: TensorInfo,
    v: TensorInfo,
    keep: TensorInfo,
    fill: TensorInfo,
    *mask: TensorInfo,
    scale: float,
    cap: float = 0.0,
    nan_as_zero: bool = False,
) -> Inferred:
    """As `attention`, of the scores `where(keep, q @ k.mT * scale + mask, fill)`. No mask could stand for
    that: it would let a NaN through, and weigh the keys of a row that keeps none unequally. A `cap`
    other than 0 first turns each scaled product `s` into `cap * tanh(s / cap)`.
    """
    _attention(q, k, v, fill, scale=scale)
    scores = (*q.shape[:-1], k.shape[-2])
    require(keep.dtype == np.bool_ and broadcast_shapes(scores, keep.shape) == scores, "keep does not fit")
    output, attrs = _attention(q, k, v, *mask, scale=scale, nan_as_zero=nan_as_zero)
    return output, {**attrs, "cap": float(cap)}


def _require_fit(quantization: Quantization | None, stored: TensorInfo) -> None:
    require(stored.dtype.kind in "iu" and quantization, "needs a quantized integer type")
    if quantization and quantization.axis is not None:
        size = stored.shape[axis_of(quantization.axis, len(stored.shape))]
        require(size == len(quantization.scale), "the axis has another size than there are scales")


def _quantize_steps(
    b: GraphBuilder, x: Tensor, *, dtype: np.dtype[Any], quantization: Quantization
) -> Tensor:
    scale, zero_point = broadcast_parameters(quantization, x.ndim)
    steps = b.round(b.div(b.cast(x, dtype=np.float32), scale))
    return b.cast(b.add(steps, zero_point.astype(np.float32)), dtype=dtype, quantization=quantization)


@define("quantize", decompose=_quantize_steps)
def _quantize(x: TensorInfo, *, dtype: DTypeLike, quantization: Quantization) -> Inferred:
    """`round(x / scale) + zero_point`, ties to even, saturated to `dtype`."""
    output = TensorInfo(_same_floats(x).shape, dtype, quantization)
    _require_fit(quantization, output)
    return output, {"dtype": output.dtype, "quantization": quantization}


def _dequantize_steps(b: GraphBuilder, x: Tensor, *, quantization: Quantization) -> Tensor:
    scale, zero_point = broadcast_parameters(quantization, x.ndim)
    return b.mul(b.cast(b.sub(b.cast(x, dtype=np.int32), zero_point), dtype=np.float32), scale)


@define("dequantize", decompose=_dequantize_steps)
def _dequantize(x: TensorInfo, *, quantization: Quantization | None = None) -> Inferred:
    """`(x - zero_point) * scale` as float32. The quantization is by default that of `x`."""
    quantization = quantization or x.quantization
    _require_fit(quantization, x)
    return TensorInfo(x.shape, np.float32), {"quantization": quantization}
