"""Fully connected layers and batched matrix products."""

from typing import Any

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor, is_float
from armpy_core.ops import GraphBuilder
from armpy_core.ops.quantized.layers import TIES_AWAY
from armpy_core.ops.quantized.products import centred_weights
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.indexing import move_axis
from armpy_core.readers.shared.stored_weights import weighted
from armpy_core.readers.tflite.operator import Operator, builtin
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


def matrix_product(b: GraphBuilder, transposed: bool) -> Product:
    def product(x: Tensor, weights: Tensor, dtype: np.dtype[Any] | None) -> Tensor:
        if is_float(x.dtype):
            return weighted(b, x, weights, transposed)
        return b.matmul(x, move_axis(b, weights, -2, -1) if transposed else weights, dtype=dtype)

    return product


@builtin("FULLY_CONNECTED")
def _fully_connected(
    b: Lowering, op: Operator, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Tensor:
    if op.options["WeightsFormat"]:
        raise UnsupportedError("FULLY_CONNECTED with shuffled weights")
    require(weights.ndim == 2 and weights.shape[1], f"the weights must be a matrix, not {weights.info}")
    units, depth = weights.shape
    rows, product = b.reshape(x, shape=(-1, depth)), matrix_product(b, transposed=True)
    if is_float(x.dtype):
        y = finish_floats(b, op, _float_product(b, op, product, rows, weights, 0), bias)
    elif is_layer(op, x, weights):
        y = product_layer(b, op, "quantized_matmul", rows, weights, bias, 0, (1, 0), TIES_AWAY)
    else:
        y = quantized_product(b, op, product, rows, weights, bias, channel_scales(weights, 0), TIES_AWAY)
    return b.reshape(y, shape=(*x.shape[:-1], units)) if op.options["KeepNumDims"] else y


@builtin("BATCH_MATMUL")
def _batch_matmul(b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    require(min(x.ndim, y.ndim) >= 2, "both inputs need at least two axes")
    x = move_axis(b, x, -2, -1) if op.options["AdjX"] else x
    product, channel_axis = matrix_product(b, op.options["AdjY"]), -2 if op.options["AdjY"] else -1
    if is_float(x.dtype):
        return _float_product(b, op, product, x, y, channel_axis)
    if op.output.dtype == np.int32:
        x, y = (centred_weights(b, t, q) if (q := t.info.quantization) else t for t in (x, y))
        return product(x, y, op.output.dtype)
    if is_layer(op, x, y):
        perm = (*range(y.ndim - 2), y.ndim - 1, y.ndim - 2) if op.options["AdjY"] else ()
        return product_layer(b, op, "quantized_matmul", x, y, None, channel_axis, perm)
    return quantized_product(b, op, product, x, y, None, channel_scales(y, channel_axis))


def _float_product(
    b: Lowering, op: Operator, product: Product, x: Tensor, weights: Tensor, channel_axis: int
) -> Tensor:
    if not is_dynamic_range(x, weights):
        return product(x, weights, None)
    scales, asymmetric = channel_scales(weights, channel_axis), op.options["AsymmetricQuantizeInputs"]
    return dynamic_range_product(b, product, x, weights, scales, [-1], asymmetric)
