"""For each operator, a function of its input tensors and its attributes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Pair = tuple[int, int]

FUSED_CONVOLUTION = "conv2d_bias_relu"


def conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Pair,
    dilations: Pair,
    pads: tuple[Pair, Pair],
    groups: int,
    dtype: Any,
) -> Tensor:
    (top, bottom), (left, right) = pads
    if (top, left) != (bottom, right):
        x, top, left = _padded(x, pads, 0), 0, 0
    # cuDNN would otherwise round float32 to TF32, which has three digits.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        y = functional.conv2d(_nchw(x), _nchw(weights), bias, strides, (top, left), dilations, groups)
    return _nhwc(y)


def conv2d_bias_relu(x: Tensor, weights: Tensor, bias: Tensor, **attrs: Any) -> Tensor:
    return conv2d(x, weights, bias.view(-1), **attrs).relu_()


def max_pool2d(x: Tensor, window: Pair, strides: Pair, dilations: Pair, pads: tuple[Pair, Pair]) -> Tensor:
    return _nhwc(functional.max_pool2d(_nchw(_padded(x, pads, -math.inf)), window, strides, 0, dilations))


def _padded(x: Tensor, pads: tuple[Pair, Pair], value: float) -> Tensor:
    return functional.pad(x, (0, 0, *pads[1], *pads[0]), value=value)


def _nchw(x: Tensor) -> Tensor:
    """A view, which PyTorch knows as the format `channels_last`."""
    return x.permute(0, 3, 1, 2)


def _nhwc(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


KERNELS: dict[str, Callable[..., Tensor]] = {
    **{op: getattr(torch, op) for op in ("add", "sub", "mul", "div", "maximum", "minimum")},
    **{op: getattr(torch, op) for op in ("exp", "sqrt", "sigmoid", "tanh", "erf")},
    "reshape": lambda x, shape: x.view(shape),
    "transpose": lambda x, perm: x.permute(perm),
    "matmul": lambda a, b, dtype: a @ b,
    "softmax": lambda x, axis: x.softmax(axis),
    "layer_norm": lambda x, epsilon: functional.layer_norm(x, x.shape[-1:], eps=epsilon),
    "conv2d": conv2d,
    "max_pool2d": max_pool2d,
    FUSED_CONVOLUTION: conv2d_bias_relu,
}
