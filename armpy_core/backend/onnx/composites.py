"""The composites that ONNX has whole. The others are written as their pieces, which its readers know."""

from typing import Any

import numpy as np

from armpy_core.backend.onnx.values import Value, apply, literal
from armpy_core.backend.onnx.writer import Order, Rule, Writer
from armpy_core.graph import Node, Quantization


def dequantized(x: Value, quantization: Quantization, order: Order) -> Value:
    parameters, axis = _parameters(quantization, x.dtype, order)
    return apply("DequantizeLinear", x, *parameters, dtype=np.float32, **axis)


def quantized(x: Value, dtype: np.dtype[Any], quantization: Quantization, order: Order) -> Value:
    parameters, axis = _parameters(quantization, dtype, order)
    return apply("QuantizeLinear", x, *parameters, dtype=dtype, **axis)


def fits_onnx(dtype: np.dtype[Any], quantization: Quantization) -> bool:
    """ONNX stores zero points in the tensor's own type."""
    bounds, zeros = np.iinfo(dtype), quantization.zero_point
    return dtype.itemsize == 1 and bounds.min <= min(zeros) and max(zeros) <= bounds.max


def _parameters(
    quantization: Quantization, dtype: np.dtype[Any], order: Order
) -> tuple[list[Value], dict[str, Any]]:
    scale, zero = np.array(quantization.scale, np.float32), np.array(quantization.zero_point, dtype)
    if quantization.axis is None:
        return [literal(scale[0]), literal(zero[0])], {}
    return [literal(scale), literal(zero)], {"axis": order.index(quantization.axis % len(order))}


def _dequantize(w: Writer, node: Node) -> bool:
    x, order = w.held(node.inputs[0])
    if fits := fits_onnx(x.dtype, **node.attrs):
        w.put(node.output, dequantized(x, **node.attrs, order=order), order)
    return fits


def _softmax(w: Writer, node: Node) -> None:
    x, order = w.held(node.inputs[0])
    w.put(node.output, apply("Softmax", x, axis=order.index(node.attrs["axis"])), order)


def _layer_norm(w: Writer, node: Node) -> bool:
    """Its epsilon and its statistics are float32."""
    (x,) = node.inputs
    if x.dtype == np.float64:
        return False
    ones = literal(np.ones(x.shape[-1], x.dtype))
    w.put(node.output, apply("LayerNormalization", w.get(x), ones, axis=-1, epsilon=node.attrs["epsilon"]))
    return True


RULES: dict[str, Rule] = {
    "dequantize": _dequantize,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
}
