"""Quantized layers in the QDQ form: a float operator between DequantizeLinear and QuantizeLinear."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from armpy_core.backend.onnx.composites import dequantized, fits_onnx, quantized
from armpy_core.backend.onnx.products import pooled, sliding
from armpy_core.backend.onnx.reductions import reduced
from armpy_core.backend.onnx.values import Value, apply
from armpy_core.backend.onnx.writer import NCHW, Order, Rule, Writer
from armpy_core.graph import Node, Quantization

_GELU_GAIN = math.sqrt(2 / math.pi)
_ACTIVATIONS: dict[str, Callable[[Value, float], Value]] = {
    "identity": lambda x, slope: x,
    "leaky_relu": lambda x, slope: apply("LeakyRelu", x, alpha=slope),
    "elu": lambda x, slope: apply("Elu", x, alpha=slope),
    "sigmoid": lambda x, slope: apply("Sigmoid", x),
    "tanh": lambda x, slope: apply("Tanh", x),
    "hard_sigmoid": lambda x, slope: apply("HardSigmoid", x, alpha=slope, beta=0.5),
    "hard_swish": lambda x, slope: apply("HardSwish", x),
    "gelu": lambda x, slope: x * (apply("Erf", x * math.sqrt(0.5)) + 1) * 0.5,
    "gelu_tanh": lambda x, slope: x * (apply("Tanh", (x + x * x * x * 0.044715) * _GELU_GAIN) + 1) * 0.5,
}


def _reals(node: Node, values: Sequence[Value], order: Order) -> list[Value]:
    pairs = zip(values, node.attrs["input_quantizations"], strict=True)
    return [dequantized(x, quantization, order) for x, quantization in pairs]


def _store(w: Writer, node: Node, real: Value, order: Order) -> bool:
    y, quantization = node.output, node.attrs["quantization"]
    if node.attrs["bounds"] != (np.iinfo(y.dtype).min, np.iinfo(y.dtype).max):
        (scale,), (zero,) = quantization.scale, quantization.zero_point
        real = apply("Clip", real, *((bound - zero) * scale for bound in node.attrs["bounds"]))
    w.put(y, quantized(real, y.dtype, quantization, order), order)
    return True


def _quantize(w: Writer, node: Node) -> bool:
    """ONNX does not say what a NaN becomes."""
    x, order = w.held(node.inputs[0])
    if fits := fits_onnx(**node.attrs):
        w.put(node.output, quantized(x.to(np.float32), **node.attrs, order=order), order)
    return fits


def _bias(w: Writer, node: Node) -> list[Value]:
    """An int32 bias counts in the steps of the sums."""
    x, weights = node.attrs["input_quantizations"]
    steps = Quantization(np.float32(x.scale) * np.float32(weights.scale), 0, axis=0)
    return [dequantized(b, steps, (0,)) if b.dtype == np.int32 else b for b in map(w.get, node.inputs[2:])]


def _has_plain_weights(node: Node) -> bool:
    return fits_onnx(node.inputs[1].dtype, node.attrs["input_quantizations"][1])


def _conv2d(w: Writer, node: Node) -> bool:
    if not _has_plain_weights(node):
        return False
    factors = _reals(node, [w.get(x, NCHW) for x in node.inputs[:2]], NCHW)
    attrs = sliding(node.inputs[1].shape[1:3], node.attrs) | {"group": node.attrs["groups"]}
    return _store(w, node, apply("Conv", *factors, *_bias(w, node), **attrs), NCHW)


def _matmul(w: Writer, node: Node) -> bool:
    if not _has_plain_weights(node):
        return False
    factors = _reals(node, [w.get(x) for x in node.inputs[:2]], tuple(range(node.inputs[1].ndim)))
    bias = _bias(w, node)
    if bias and node.output.ndim == 2:
        return _store(w, node, apply("Gemm", *factors, *bias), ())
    product = apply("MatMul", *factors)
    return _store(w, node, product + bias[0] if bias else product, ())


def _max_pool2d(w: Writer, node: Node) -> bool:
    (x,) = _reals(node, [w.get(node.inputs[0], NCHW)], NCHW)
    return _store(w, node, pooled("MaxPool", x, node.attrs, -np.inf), NCHW)


def _average_pool2d(w: Writer, node: Node) -> bool:
    attrs = node.attrs
    overhangs = any(max(pad) >= size for pad, size in zip(attrs["pads"], attrs["window"], strict=True))
    if overhangs or attrs["dilations"] != (1, 1):
        return False
    (x,) = _reals(node, [w.get(node.inputs[0], NCHW)], NCHW)
    return _store(w, node, pooled("AveragePool", x, attrs, 0, count_include_pad=attrs["count_pads"]), NCHW)


def _in_any_order(formula: Callable[..., Value]) -> Rule:
    """`formula(order, attrs, *reals)` is the layer's meaning."""

    def write(w: Writer, node: Node) -> bool:
        values, order = w.alike(node.inputs, node.output.ndim)
        return _store(w, node, formula(order, node.attrs, *_reals(node, values, order)), order)

    return write


def _binary(op: str, order: Order, attrs: dict[str, Any], a: Value, b: Value) -> Value:
    return apply(op, a, b)


def _activation(order: Order, attrs: dict[str, Any], x: Value) -> Value:
    return _ACTIVATIONS[attrs["function"]](x, attrs["slope"])


def _concat(order: Order, attrs: dict[str, Any], *parts: Value) -> Value:
    return apply("Concat", *parts, axis=order.index(attrs["axis"]))


def _mean(order: Order, attrs: dict[str, Any], x: Value) -> Value:
    axes = sorted(map(order.index, attrs["axes"]))
    return (
        apply("GlobalAveragePool", x) if (axes, len(order)) == ([2, 3], 4) else reduced("ReduceMean", x, axes)
    )


def _softmax(order: Order, attrs: dict[str, Any], x: Value) -> Value:
    return apply("Softmax", x if attrs["beta"] == 1 else x * attrs["beta"], axis=order.index(attrs["axis"]))


RULES: dict[str, Rule] = {
    "quantize": _quantize,
    "quantized_conv2d": _conv2d,
    "quantized_matmul": _matmul,
    "quantized_max_pool2d": _max_pool2d,
    "quantized_average_pool2d": _average_pool2d,
    **{f"quantized_{op.lower()}": _in_any_order(partial(_binary, op)) for op in ("Add", "Sub", "Mul")},
    "quantized_activation": _in_any_order(_activation),
    "quantized_concat": _in_any_order(_concat),
    "quantized_mean": _in_any_order(_mean),
    "quantized_softmax": _in_any_order(_softmax),
}
