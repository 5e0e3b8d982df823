"""Layers that combine quantized tensors: sums, differences, products and concatenation."""

from functools import partial
from typing import Any

import numpy as np

from armpy_core.graph import Shape, Tensor, TensorInfo
from armpy_core.ops.builder import GraphBuilder
from armpy_core.ops.quantized.fixed_point import multiplier, rescale, round_away
from armpy_core.ops.quantized.layers import FIXED_POINT, TIES_EVEN, Layer, Steps, between_floats, define_layer
from armpy_core.ops.quantized.stored import (
    centred,
    every_value,
    label,
    scale32_of,
    scale_of,
    store,
    stored_range,
    zero_of,
)
from armpy_core.ops.registry import OPS, broadcast_shapes


def on_common_scale(b: GraphBuilder, x: Tensor, y: Tensor, spare_bits: int) -> tuple[Tensor, Tensor, float]:
    """Both as int32 multiples of one fine unit, and that unit."""
    common = 2 * max(scale_of(x.info), scale_of(y.info))
    x, y = (
        rescale(b, b.shift_left(centred(b, t), spare_bits), multiplier(scale_of(t.info) / common))
        for t in (x, y)
    )
    return x, y, common / (1 << spare_bits)


def product_steps(b: GraphBuilder, x: Tensor, y: Tensor, output: TensorInfo) -> Tensor:
    """`x * y` in int32 steps of the output's scale."""
    factor = multiplier(scale_of(x.info) * scale_of(y.info) / scale_of(output))
    return rescale(b, b.mul(centred(b, x), centred(b, y)), factor)


def requantized_part(b: GraphBuilder, x: Tensor, output: TensorInfo) -> Tensor:
    """LiteRT brings the parts of a concatenation to its scale in floats, with ties away from zero."""
    if (output.dtype, output.quantization) == (x.dtype, x.info.quantization):
        return x
    ratio = scale32_of(x.info) * (1 / scale32_of(output))
    steps = round_away(every_value(x.dtype).astype(np.float32) * ratio - zero_of(x.info) * ratio)
    table = b.constant(np.clip(steps + zero_of(output), *stored_range(output)), output.dtype)
    return b.gather(label(b, table, output), b.cast(x, dtype=np.int32))


def _sum_in_fixed_point(primitive: str, b: GraphBuilder, layer: Layer, x: Tensor, y: Tensor) -> Tensor:
    x, y = layer.labelled(b, x, y)
    x, y, unit = on_common_scale(b, x, y, spare_bits=20 if x.dtype.itemsize == 1 else 15)
    steps = rescale(b, b.apply(primitive, x, y), multiplier(unit / scale_of(layer.output)))
    return store(b, steps, layer.output, layer.bounds)


def _mul_in_fixed_point(b: GraphBuilder, layer: Layer, x: Tensor, y: Tensor) -> Tensor:
    x, y = layer.labelled(b, x, y)
    return store(b, product_steps(b, x, y, layer.output), layer.output, layer.bounds)


def _concat_in_fixed_point(b: GraphBuilder, layer: Layer, *parts: Tensor, axis: int) -> Tensor:
    requantized = [requantized_part(b, x, layer.output) for x in layer.labelled(b, *parts)]
    return layer.bounded(b, b.apply("concat", *requantized, axis=axis))


def _concat_of_reals(b: GraphBuilder, layer: Layer, *parts: Tensor, axis: int) -> Tensor:
    """Each part is quantized first, so that what waits in memory to be joined is bytes."""
    reals = (b.dequantize(x, quantization=q) for x, q in zip(parts, layer.inputs, strict=True))
    return b.apply("concat", *(layer.quantized(b, real) for real in reals), axis=axis)


def _define_binary(primitive: str, symbol: str, in_fixed_point: Steps) -> None:
    def rule(layer: Layer, x: TensorInfo, y: TensorInfo) -> tuple[Shape, dict[str, Any]]:
        return broadcast_shapes(x.shape, y.shape), {}

    rule.__doc__ = f"`a {symbol} b`. The inputs broadcast."
    in_floats = between_floats(lambda b, x, y: b.apply(primitive, x, y))
    steps = {FIXED_POINT: in_fixed_point, TIES_EVEN: in_floats}
    define_layer(f"quantized_{primitive}", steps, elementwise=True)(rule)


_define_binary("add", "+", partial(_sum_in_fixed_point, "add"))
_define_binary("sub", "-", partial(_sum_in_fixed_point, "sub"))
_define_binary("mul", "*", _mul_in_fixed_point)


@define_layer("quantized_concat", {FIXED_POINT: _concat_in_fixed_point, TIES_EVEN: _concat_of_reals})
def _concat(layer: Layer, *parts: TensorInfo, axis: int) -> tuple[Shape, dict[str, Any]]:
    """Join any number of inputs along `axis`, each brought to the output's scale."""
    joined, own = OPS["concat"].infer(*(TensorInfo(x.shape, layer.output.dtype) for x in parts), axis=axis)
    return joined.shape, own
