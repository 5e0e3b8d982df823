"""Matrix products."""

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering, OnHost
from armpy_core.readers.onnx.operators.common import as_float
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import move_axis
from armpy_core.readers.shared.stored_weights import weighted


@operator("MatMul")
def matmul(b: Lowering, x: Tensor, y: Tensor) -> Tensor:
    """`np.matmul`, except that narrow integers give int32."""
    left = b.reshape(x, shape=(1, x.size)) if x.ndim == 1 else x
    right = b.reshape(y, shape=(y.size, 1)) if y.ndim == 1 else y
    return drop_axes(b, weighted(b, left, right), [-2] * (x.ndim == 1) + [-1] * (y.ndim == 1))


@operator("Gemm")
def _gemm(
    b: Lowering,
    x: Tensor,
    y: Tensor,
    addend: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = gemm_product(b, x, y, transA, transB)
    return b.cast(scale_and_add(b, product, alpha, addend, beta), dtype=x.dtype)


def gemm_product(b: Lowering, x: Tensor, y: Tensor, transpose_x: int, transpose_y: int) -> Tensor:
    require(x.ndim and y.ndim == 2, "A needs an axis, and B two")
    x = move_axis(b, x, -2, -1) if transpose_x and x.ndim > 1 else x
    if x.ndim > 1:
        return weighted(b, x, y, bool(transpose_y))
    return matmul(b, x, move_axis(b, y, 0, 1) if transpose_y else y)


def scale_and_add(b: Lowering, product: Tensor, alpha: float, addend: Tensor | None, beta: float) -> Tensor:
    if product.dtype.kind != "f" and (alpha % 1 or beta % 1):
        product = as_float(b, product)
    product = product if alpha == 1 else b.mul(product, alpha)
    if addend is None or beta == 0:
        return product
    addend = b.cast(addend, dtype=product.dtype)
    total = b.add(product, addend if beta == 1 else b.mul(addend, beta))
    require(total.shape == product.shape, "C does not broadcast to the product")
    return total


@operator("Det")
def _det(b: Lowering, x: Tensor) -> OnHost:
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "the matrices must be square")
    return OnHost(lambda data: [np.asarray(np.linalg.det(data.astype(np.float64)), data.dtype)])
