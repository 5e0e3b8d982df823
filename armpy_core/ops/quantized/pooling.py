"""Quantized pooling and means."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from armpy_core.graph import Shape, Tensor, TensorInfo, is_symbolic, same_size
from armpy_core.ops.builder import GraphBuilder
from armpy_core.ops.heavy import NO_PADS
from armpy_core.ops.quantized.fixed_point import Multiplier, divide_rounding, multiplier, rescale
from armpy_core.ops.quantized.layers import FIXED_POINT, TIES_EVEN, Layer, between_floats, define_layer
from armpy_core.ops.quantized.stored import centred, label, scale_of, store
from armpy_core.ops.registry import OPS, require
from armpy_core.ops.window import Window, window_counts


def sum_steps(b: GraphBuilder, x: Tensor, output: TensorInfo, axes: Shape, divisor: int = 1) -> Tensor:
    """The sum over `axes`, divided, in int32 steps of the output's scale."""
    mantissa, exponent = map(int, multiplier(scale_of(x.info) / scale_of(output)))
    shift = min(divisor.bit_length() - 1, 32, 31 + exponent)
    factor = Multiplier(
        np.array((mantissa << shift) // divisor, np.int32), np.array(exponent - shift, np.int32)
    )
    return rescale(b, b.reduce_sum(centred(b, x), axes=axes), factor)


def _mean_in_fixed_point(b: GraphBuilder, layer: Layer, x: Tensor, *, axes: Shape) -> Tensor:
    (x,), count = layer.labelled(b, x), int(math.prod(x.shape[axis] for axis in axes))
    return store(b, sum_steps(b, x, layer.output, axes, max(1, count)), layer.output, layer.bounds)


def _counts(b: GraphBuilder, x: Tensor, count_pads: bool, window: Shape, **sliding: Any) -> Tensor:
    """How many elements each window holds, as int32 and at least 1."""
    sizes, pads = x.shape[1:3], sliding["pads"]
    if count_pads or same_size(pads, NO_PADS):
        return b.constant(math.prod(window), np.int32)
    if not is_symbolic(sizes):
        return b.constant(np.maximum(window_counts(sizes, Window(window, **sliding)), 1), np.int32)
    ones = b.broadcast(b.constant(1, np.int32), shape=(1, *sizes, 1))
    return b.maximum(b.sum_pool2d(ones, window=window, **sliding), 1)


def rounded_means(b: GraphBuilder, x: Tensor, **own: Any) -> Tensor:
    """The int32 mean of the integers in each window, with ties away from zero."""
    sums = b.sum_pool2d(b.cast(x, dtype=np.int32), **own)
    return divide_rounding(b, sums, _counts(b, x, False, **own))


def _average_in_fixed_point(
    b: GraphBuilder, layer: Layer, x: Tensor, *, count_pads: bool, **own: Any
) -> Tensor:
    return layer.bounded(b, label(b, rounded_means(b, x, **own), layer.output))


def _average_of_reals(b: GraphBuilder, x: Tensor, *, count_pads: bool, **own: Any) -> Tensor:
    return b.mul(b.sum_pool2d(x, **own), b.div(1, b.cast(_counts(b, x, count_pads, **own), dtype=np.float32)))


def _pooled(layer: Layer, x: TensorInfo, **own: Any) -> tuple[Shape, dict[str, Any]]:
    same = (x.dtype, layer.inputs[0]) == (layer.output.dtype, layer.output.quantization)
    require(same or layer.rounding != FIXED_POINT, "in fixed point a pool keeps its type and quantization")
    pooled, own = OPS["max_pool2d"].infer(x, **own)
    return pooled.shape, own


@define_layer(
    "quantized_max_pool2d",
    {
        FIXED_POINT: lambda b, layer, x, **own: layer.bounded(b, b.max_pool2d(x, **own)),
        TIES_EVEN: between_floats(lambda b, x, **own: b.max_pool2d(x, **own)),
    },
)
def _max_pool2d(
    layer: Layer,
    x: TensorInfo,
    *,
    window: Sequence[int],
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[Sequence[int]] = NO_PADS,
) -> tuple[Shape, dict[str, Any]]:
    """The largest of each window of an NHWC image. Padding takes no part."""
    return _pooled(layer, x, window=window, strides=strides, dilations=dilations, pads=pads)


@define_layer(
    "quantized_average_pool2d",
    {FIXED_POINT: _average_in_fixed_point, TIES_EVEN: between_floats(_average_of_reals)},
)
def _average_pool2d(
    layer: Layer,
    x: TensorInfo,
    *,
    window: Sequence[int],
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[Sequence[int]] = NO_PADS,
    count_pads: bool = False,
) -> tuple[Shape, dict[str, Any]]:
    """The mean of each window of an NHWC image. Padding takes no part, or with `count_pads`, which only
    `ties_even` has, counts as real zeros.
    """
    require(not count_pads or layer.rounding == TIES_EVEN, "in fixed point padding is never counted")
    shape, own = _pooled(layer, x, window=window, strides=strides, dilations=dilations, pads=pads)
    return shape, own | {"count_pads": bool(count_pads)}


@define_layer(
    "quantized_mean",
    {
        FIXED_POINT: _mean_in_fixed_point,
        TIES_EVEN: between_floats(lambda b, x, axes: b.reduce_mean(x, axes=axes)),
    },
)
def _mean(layer: Layer, x: TensorInfo, *, axes: Sequence[int]) -> tuple[Shape, dict[str, Any]]:
    """The mean over `axes`, such as a global average pool takes."""
    reduced, own = OPS["reduce_sum"].infer(x, axes=axes)
    return reduced.shape, own
