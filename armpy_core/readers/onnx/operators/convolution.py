"""Conv, ConvTranspose and Col2Im."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import mul

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.ops.window import halves
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import channels_first, channels_last, filled
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.onnx.operators.windows import window_of
from armpy_core.readers.shared.convolution import conv_nd
from armpy_core.readers.shared.indexing import move_axis, slice_axes
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.transposed_convolution import conv_transpose
from armpy_core.readers.shared.values import ints_of


@operator("Conv")
def conv(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    require(bias is None or bias.shape == weights.shape[:1], "each output channel needs one bias")
    window = window_of(x.shape[2:], kernel_shape or weights.shape[2:], strides, dilations, pads, auto_pad)
    return channels_first(b, conv_nd(b, channels_last(b, x), channels_last(b, weights), window, group, bias))


@operator("ConvTranspose")
def _conv_transpose(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    sizes = x.shape[2:]
    window = window_of(sizes, kernel_shape or weights.shape[2:], strides, dilations, pads, auto_pad)
    axes = zip(sizes, window.strides, window.spans, output_padding or [0] * len(sizes), strict=True)
    full = [(size - 1) * stride + span + extra for size, stride, span, extra in axes]
    if output_shape or auto_pad.startswith("SAME"):
        # Older exporters include the batch and the channels in output_shape.
        wanted = list(output_shape[-len(sizes) :]) or list(map(mul, sizes, window.strides))
        excess = [max(have - want, 0) for have, want in zip(full, wanted, strict=True)]
        window = replace(window, pads=halves(excess, extra_before=auto_pad != "SAME_UPPER"))
    else:
        wanted = [size - sum(pair) for size, pair in zip(full, window.pads, strict=True)]

    inputs, outputs, *extents = weights.shape
    by_group = b.reshape(weights, shape=(group, inputs // group, outputs, *extents))
    by_output = b.reshape(move_axis(b, by_group, 1, -1), shape=(group * outputs, *extents, inputs // group))
    y = conv_transpose(b, channels_last(b, x), by_output, window, wanted, group)
    return channels_first(b, y if bias is None else b.add(y, bias))


@operator("Col2Im")
def _col2im(
    b: Lowering,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    sizes = tuple(ints_of(b, image_shape))
    window = window_of(sizes, ints_of(b, block_shape), strides, dilations, pads)
    padded = tuple(size + sum(pair) for size, pair in zip(sizes, window.pads, strict=True))
    batch, depth, blocks = x.shape
    taps = math.prod(window.extents)
    require(depth % taps == 0 and blocks == math.prod(window.output_sizes(sizes)), "the columns do not fit")
    require_size(padded)
    planes = batch * depth // taps
    targets = np.zeros((1, 1), np.int64)
    for axis, size in enumerate(sizes):
        here = window.positions(axis, size).T + window.pads[axis][0]
        targets = targets[:, None, :, None] * padded[axis] + here[:, None, :]
        targets = targets.reshape(targets.shape[0] * targets.shape[1], -1)
    columns = move_axis(b, b.reshape(x, shape=(planes, taps * blocks)), 0, 1)
    image = b.scatter(
        filled(b, (math.prod(padded), planes), 0, x.dtype), targets.ravel(), columns, combine="add"
    )
    image = b.reshape(move_axis(b, image, 0, 1), shape=(batch, depth // taps, *padded))
    inside = {2 + axis: slice(pair[0], pair[0] + sizes[axis]) for axis, pair in enumerate(window.pads)}
    return slice_axes(b, image, inside)
