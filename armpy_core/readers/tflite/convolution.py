"""Convolutions: plain, depthwise, three-dimensional and transposed."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from tflite import Padding

from armpy_core.graph import Tensor, is_float
from armpy_core.ops.registry import require
from armpy_core.ops.window import Window
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.convolution import conv_nd
from armpy_core.readers.shared.sizes import require_size, require_steps
from armpy_core.readers.shared.transposed_convolution import conv_transpose
from armpy_core.readers.shared.values import ints_of
from armpy_core.readers.tflite.file import Options
from armpy_core.readers.tflite.operator import Operator, builtin, custom
from armpy_core.readers.tflite.products import (
    Product,
    channel_scales,
    dynamic_range_product,
    finish_floats,
    is_dynamic_range,
    is_layer,
    product_layer,
    quantized_product,
)


def window_of(op: Operator, sizes: Sequence[int], extents: Sequence[int]) -> Window:
    """The window that the options describe, over an image with these spatial sizes."""
    require(len(sizes) == len(extents), f"the image needs {len(extents) + 2} axes, not {len(sizes) + 2}")
    require(op.options["Padding"] in (Padding.SAME, Padding.VALID), "the padding is neither SAME nor VALID")
    axes = "DHW"[-len(extents) :]
    strides = [op.options[f"Stride{axis}"] for axis in axes]
    window = Window.of(extents, strides, [op.options.get(f"Dilation{axis}Factor", 1) for axis in axes])
    if op.options["Padding"] == Padding.SAME:
        window = window.same(sizes)
        padded = [size + sum(pair) for size, pair in zip(sizes, window.pads, strict=True)]
        require_size(padded, op.output.dtype.itemsize)
    return window


@builtin("CONV_2D")
def _conv_2d(b: Lowering, op: Operator, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    _require_images(x, weights, 4)
    require(weights.shape[3] and x.shape[3] % weights.shape[3] == 0, "the weights are for other channels")
    attrs = _sliding(op, x, weights, groups=x.shape[3] // weights.shape[3])
    if is_layer(op, x, weights):
        return product_layer(b, op, "quantized_conv2d", x, weights, bias, 0, **attrs)

    def product(x: Tensor, weights: Tensor, dtype: np.dtype[Any] | None) -> Tensor:
        return b.conv2d(x, weights, dtype=dtype, **attrs)

    per_channel = is_dynamic_range(x, weights) and np.ptp(channel_scales(weights, 0)) > 0
    return _convolve(b, op, product, x, weights, bias, asymmetric=bool(per_channel))


@builtin("DEPTHWISE_CONV_2D")
def _depthwise(b: Lowering, op: Operator, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    _require_images(x, weights, 4)
    require(weights.shape[0] == 1, "the weights' first axis must have size 1")
    attrs, channels_first = _sliding(op, x, weights, groups=x.shape[3]), (3, 1, 2, 0)
    if is_layer(op, x, weights):
        return product_layer(b, op, "quantized_conv2d", x, weights, bias, 3, channels_first, **attrs)

    def product(x: Tensor, weights: Tensor, dtype: np.dtype[Any] | None) -> Tensor:
        return b.conv2d(x, b.transpose(weights, perm=channels_first), dtype=dtype, **attrs)

    return _convolve(b, op, product, x, weights, bias, channel_axis=3)


@builtin("CONV_3D")
def _conv_3d(b: Lowering, op: Operator, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    _require_images(x, weights, 5)
    require(is_float(x.dtype), "defined for floats alone")
    require_steps(weights.shape[0], nodes_each=4)
    window = window_of(op, x.shape[1:-1], weights.shape[:3])
    return finish_floats(b, op, conv_nd(b, x, b.transpose(weights, perm=(4, 0, 1, 2, 3)), window), bias)


@builtin("CONV_3D_TRANSPOSE")
def _transpose_conv_3d(
    b: Lowering, op: Operator, shape: Tensor, weights: Tensor, x: Tensor, bias: Tensor | None = None
) -> Tensor:
    _require_images(x, weights, 5)
    require(is_float(x.dtype) and shape.size == 5, "needs floats, and five sizes for the output")
    require_steps(weights.shape[0], nodes_each=4)
    sizes = ints_of(b, shape)[1:4]
    window, kernel = window_of(op, sizes, weights.shape[:3]), b.transpose(weights, perm=(3, 0, 1, 2, 4))
    return finish_floats(b, op, conv_transpose(b, x, kernel, window, sizes), bias)


@builtin("TRANSPOSE_CONV")
def _transpose_conv(
    b: Lowering, op: Operator, shape: Tensor, weights: Tensor, x: Tensor, bias: Tensor | None = None
) -> Tensor:
    _require_images(x, weights, 4)
    require(shape.size == 4, "the output's shape needs four sizes")
    return _convolve(b, op, _spreading(b, op, weights, ints_of(b, shape)[1:3]), x, weights, bias)


def _mediapipe_options(raw: bytes) -> Options:
    padding, stride_w, stride_h = struct.unpack_from("<3i", raw)
    return Options(
        Padding={1: Padding.SAME, 2: Padding.VALID}.get(padding), StrideW=stride_w, StrideH=stride_h
    )


@custom("Convolution2DTransposeBias", _mediapipe_options)
def _mediapipe_transpose_conv(b: Lowering, op: Operator, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    _require_images(x, weights, 4)
    window = window_of(op, x.shape[1:3], weights.shape[1:3])
    sizes = [
        size * stride if op.options["Padding"] == Padding.SAME else (size - 1) * stride + extent
        for size, stride, extent in zip(x.shape[1:3], window.strides, window.extents, strict=True)
    ]
    return _convolve(b, op, _spreading(b, op, weights, sizes), x, weights, bias)


def _require_images(x: Tensor, weights: Tensor, rank: int) -> None:
    require(x.ndim == weights.ndim == rank, f"the image {x.info} and weights {weights.info} need {rank} axes")


def _sliding(op: Operator, x: Tensor, weights: Tensor, groups: int) -> dict[str, Any]:
    return window_of(op, x.shape[1:3], weights.shape[1:3]).sliding | {"groups": groups}


def _spreading(b: Lowering, op: Operator, weights: Tensor, sizes: Sequence[int]) -> Product:
    """The transpose of the convolution that the options describe over an image of `sizes`."""
    window = window_of(op, sizes, weights.shape[1:3])

    def product(x: Tensor, weights: Tensor, dtype: np.dtype[Any] | None) -> Tensor:
        # A convolution sums in the type of an input that has 32 bits or more.
        return conv_transpose(b, b.cast(x, dtype=dtype) if dtype == np.int64 else x, weights, window, sizes)

    return product


def _convolve(
    b: Lowering,
    op: Operator,
    product: Product,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    channel_axis: int = 0,
    asymmetric: bool = True,
) -> Tensor:
    if is_float(weights.dtype):
        return finish_floats(b, op, product(x, weights, None), bias)
    scales = channel_scales(weights, channel_axis)
    if is_dynamic_range(x, weights):
        sums = dynamic_range_product(b, product, x, weights, scales, (1, 2, 3), asymmetric)
        return finish_floats(b, op, sums, bias)
    return quantized_product(b, op, product, x, weights, bias, scales)
