"""Weights of a few bits, with a scale for each block of them."""

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor
from armpy_core.ops.blocks import unpacked
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import along, widened
from armpy_core.readers.onnx.operators.linear import matmul
from armpy_core.readers.onnx.operators.microsoft.fused import plus
from armpy_core.readers.onnx.operators.quantization import spread
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.indexing import insert_axis, move_axis, slice_axes


def _check_bits(bits: int) -> None:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights of {bits} bits are not supported, only of 2, 4 or 8")


def _unpacked(b: Lowering, packed: Tensor, bits: int, count: int | None = None) -> Tensor:
    """The first `count` numbers of the bytes along the last axis. A byte's low bits come first."""
    _check_bits(bits)
    return slice_axes(b, unpacked(b, packed, bits), {-1: slice(count)})


def _real(b: Lowering, steps: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    steps, zeros = (b.cast(x, dtype=np.float32) for x in (steps, zeros))
    return b.cast(b.mul(b.sub(steps, zeros), widened(b, scales)), dtype=scales.dtype)


@operator("com.microsoft.MatMulNBits")
def _matmul_n_bits(
    b: Lowering,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    block_numbers: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` allows a product in fewer digits, and does not ask for one."""
    if weight_prepacked:
        raise UnsupportedError("these weights are packed for one processor: load the original file")
    _check_bits(bits)
    blocks = -(-K // block_size)
    packed = b.reshape(packed, shape=(N, blocks, block_size * bits // 8))
    if zeros and zeros.dtype == np.uint8:
        zeros = _unpacked(b, b.reshape(zeros, shape=(N, -1)), bits, blocks)
    scales, *given = (b.reshape(each, shape=(N, blocks)) for each in (scales, zeros) if each)
    if not block_numbers:
        require(x.ndim and x.shape[-1] == K, f"the rows of A must have K = {K} elements")
        rows = x if x.ndim > 1 else insert_axis(b, x, 0)
        activation_bits = {2: 16, 3: 16, 4: 8}.get(accuracy_level, 8 * x.dtype.itemsize)
        y = b.block_matmul(rows, packed, scales, *given, bits=bits, activation_bits=activation_bits)
        return plus(b, b.reshape(y, shape=(*x.shape[:-1], N)), bias)
    # Each of the K columns names its block.
    b.check_indices(block_numbers, 0, blocks)
    owners = slice_axes(b, block_numbers, {0: slice(K)})
    zeros = b.gather(given[0], owners, axis=1) if given else b.constant(2 ** (bits - 1))
    steps = slice_axes(b, b.reshape(unpacked(b, packed, bits), shape=(N, -1)), {1: slice(K)})
    weights = _real(b, steps, b.gather(scales, owners, axis=1), zeros)
    return plus(b, matmul(b, x, move_axis(b, weights, 0, 1)), bias)


@operator("com.microsoft.GatherBlockQuantized")
def _gather_block_quantized(
    b: Lowering,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    narrow: bool = False,
) -> Tensor:
    """Only what is gathered is dequantized. An index outside the table gives zeros.

    The table is of bytes that each hold several numbers, unless its own type is a `narrow` one.
    """
    axis, blocked = axis_of(gather_axis, table.ndim), axis_of(quantize_axis, table.ndim)
    require(narrow or bits == 8 or axis < table.ndim - 1, "packed numbers cannot be gathered one by one")
    size = table.shape[axis]
    flat = b.reshape(indices, shape=(indices.size,))
    rows = b.where(b.less(flat, 0), b.add(flat, size), flat)
    steps = b.gather(table, rows, axis=axis)
    steps = steps if narrow else _unpacked(b, steps, bits)

    def for_each_step(parameter: Tensor, packed_count: int | None = None) -> Tensor:
        parameter = b.gather(parameter, b.div(rows, block_size) if axis == blocked else rows, axis=axis)
        parameter = parameter if packed_count is None else _unpacked(b, parameter, bits, packed_count)
        return parameter if axis == blocked else spread(b, parameter, steps, blocked, block_size)

    if zeros:
        zeros = for_each_step(zeros, None if narrow or bits == 8 else scales.shape[-1])
    y = _real(b, steps, for_each_step(scales), zeros or b.constant(0 if narrow else 2 ** (bits - 1)))
    inside = b.bit_and(b.less_equal(0, rows), b.less(rows, size))
    y = b.where(along(b, inside, axis, y.ndim), y, 0)
    return b.reshape(y, shape=(*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :]))


# What the 16 codes of bitsandbytes stand for, by `quant_type`: FP4, and NF4.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_CODES = (
    np.concatenate([_FP4, -_FP4]),
    np.array([
        -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
    ]),
)  # fmt: skip


@operator("com.microsoft.MatMulBnb4")
def _matmul_bnb4(
    b: Lowering,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Blocks run on from one row of the weights to the next, and a byte's high bits come first."""
    require(quant_type in (0, 1), "quant_type must be 0 or 1")
    pairs = _unpacked(b, b.reshape(packed, shape=(packed.size, 1)), 4)
    codes = b.reshape(slice_axes(b, pairs, {1: slice(None, None, -1)}), shape=(pairs.size,))
    steps = b.gather(_CODES[quant_type].astype(np.float32), b.cast(codes, dtype=np.int32))
    steps = slice_axes(b, steps, {0: slice(N * K)})
    real = b.cast(b.mul(steps, spread(b, widened(b, scales), steps, 0, block_size)), dtype=x.dtype)
    weights = b.reshape(real, shape=(N, K))
    return matmul(b, x, move_axis(b, weights, 0, 1) if transB else weights)
