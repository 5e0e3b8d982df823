"""Quantized functions of one element. A change of scale or of type is the function `identity`."""

import math
from typing import Any

import numpy as np

from armpy_core.graph import Array, Shape, Tensor, TensorInfo
from armpy_core.ops.builder import GraphBuilder
from armpy_core.ops.formulas import clamp, leaky_relu
from armpy_core.ops.quantized import tables
from armpy_core.ops.quantized.fixed_point import multiplier, rescale
from armpy_core.ops.quantized.layers import FIXED_POINT, TIES_EVEN, Layer, Steps, between_floats, define_layer
from armpy_core.ops.quantized.stored import centred, every_value, label, scale_of, store, to_scale
from armpy_core.ops.registry import require


def _hard_sigmoid(b: GraphBuilder, x: Tensor, slope: float) -> Tensor:
    return clamp(b, b.add(b.mul(x, slope), 0.5), 0, 1)


def _elu(b: GraphBuilder, x: Tensor, slope: float) -> Tensor:
    return b.where(b.less(x, 0), b.mul(b.expm1(x), slope), x)


_OF_REALS: dict[str, Steps] = {
    "identity": lambda b, x, slope: x,
    "leaky_relu": leaky_relu,
    "elu": _elu,
    "sigmoid": lambda b, x, slope: b.sigmoid(x),
    "tanh": lambda b, x, slope: b.tanh(x),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda b, x, slope: b.mul(x, _hard_sigmoid(b, x, 1 / 6)),
    "gelu": lambda b, x, slope: b.gelu(x),
    "gelu_tanh": lambda b, x, slope: b.gelu(x, approximate=True),
}


def _table(x: TensorInfo, output: TensorInfo, function: str, slope: float) -> Array:
    values = every_value(x.dtype)
    if function == "hard_swish":
        return tables.hard_swish_int8(values, x, output)
    curves: dict[str, tables.Curve] = {
        "sigmoid": tables.sigmoid,
        "tanh": tables.rounded_once(np.tanh),
        "elu": lambda real: tables.elu(real, slope),
        "hard_sigmoid": lambda real: np.clip(real * slope + 0.5, 0, 1),
        "gelu": tables.gelu,
        "gelu_tanh": tables.gelu_tanh,
    }
    return tables.sampled(curves[function], values, x, output)


def _in_fixed_point(b: GraphBuilder, layer: Layer, x: Tensor, *, function: str, slope: float) -> Tensor:
    (x,), output = layer.labelled(b, x), layer.output
    if function == "identity":
        return store(b, to_scale(b, centred(b, x), x.info, output), output, layer.bounds)
    if function == "leaky_relu":
        steps = centred(b, x)
        leaked = rescale(b, steps, multiplier(scale_of(x.info) * slope / scale_of(output)))
        chosen = b.where(b.less(steps, 0), leaked, to_scale(b, steps, x.info, output))
        return store(b, chosen, output, layer.bounds)
    table = b.constant(np.clip(_table(x.info, output, function, slope), *layer.bounds), output.dtype)
    return b.gather(label(b, table, output), b.cast(x, dtype=np.int32))


def _of_reals(b: GraphBuilder, x: Tensor, *, function: str, slope: float) -> Tensor:
    return _OF_REALS[function](b, x, slope)


@define_layer(
    "quantized_activation",
    {FIXED_POINT: _in_fixed_point, TIES_EVEN: between_floats(_of_reals)},
    elementwise=True,
)
def _activation(
    layer: Layer, x: TensorInfo, *, function: str = "identity", slope: float = 0
) -> tuple[Shape, dict[str, Any]]:
    """A `function` of each element: identity, sigmoid, tanh, hard_swish, gelu, its approximation
    gelu_tanh, leaky_relu with `slope` below zero, elu, which is `slope * expm1(x)` there, or hard_sigmoid,
    which is `clip(slope * x + 0.5, 0, 1)`. A ReLU is the identity with `bounds`.
    """
    require(function in _OF_REALS, f"the function must be one of {', '.join(_OF_REALS)}")
    require(math.isfinite(slope), "the slope is not finite")
    return x.shape, {"function": function, "slope": float(slope)}
