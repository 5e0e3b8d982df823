"""Products with weights of a few bits, which stay packed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from armpy_core.graph import Tensor, TensorInfo
from armpy_core.ops.registry import Inferred, define, require

if TYPE_CHECKING:
    from armpy_core.ops.builder import GraphBuilder


def unpacked(b: GraphBuilder, packed: Tensor, bits: int) -> Tensor:
    """The numbers in the bytes along the last axis. A byte's low bits come first."""
    if bits == 8:
        return packed
    shifted = b.shift_right(b.reshape(packed, shape=(*packed.shape, 1)), np.arange(0, 8, bits, dtype="u1"))
    shape = (*packed.shape[:-1], packed.shape[-1] * 8 // bits)
    return b.reshape(b.bit_and(shifted, 2**bits - 1), shape=shape)


def _block_matmul_steps(
    b: GraphBuilder, x: Tensor, steps: Tensor, *parameters: Tensor, bits: int, activation_bits: int
) -> Tensor:
    columns, blocks, _ = steps.shape
    scales, *zeros = (b.reshape(b.cast(p, dtype=np.float32), shape=(columns, blocks, 1)) for p in parameters)
    centred = b.sub(b.cast(unpacked(b, steps, bits), dtype=np.float32), *(zeros or [2 ** (bits - 1)]))
    weights = b.reshape(b.mul(centred, scales), shape=(columns, -1))
    if weights.shape[1] > x.shape[-1]:
        weights = b.slice(weights, starts=(0, 0), steps=(1, 1), shape=(columns, x.shape[-1]))
    return b.cast(b.matmul(b.cast(x, dtype=np.float32), b.transpose(weights, perm=(1, 0))), dtype=x.dtype)


@define("block_matmul", decompose=_block_matmul_steps, since=2)
def _block_matmul(
    x: TensorInfo,
    steps: TensorInfo,
    scales: TensorInfo,
    *zeros: TensorInfo,
    bits: int,
    activation_bits: int = 32,
) -> Inferred:
    """`x @ w.T`, where `w = (steps - zeros) * scales`. `steps` is uint8 [columns, blocks, bytes], with
    numbers of 2, 4 or 8 `bits`, the lowest first. The last block may run past the end of a row of `x`.
    `scales` and the optional `zeros`, by default `2 ** (bits - 1)`, are [columns, blocks]. With
    `activation_bits` 16 a backend may multiply in float16, and with 8 also round each block of `x` to int8.
    """
    require(bits in (2, 4, 8) and activation_bits in (8, 16, 32), "wrong number of bits")
    require(len(x.shape) >= 2 and x.dtype in (np.float16, np.float32), "needs rows of float16 or float32")
    require(len(steps.shape) == 3 and steps.dtype == np.uint8 and len(zeros) < 2, "wrong steps or inputs")
    columns, blocks, block = *steps.shape[:2], steps.shape[2] * 8 // bits
    require((blocks - 1) * block < x.shape[-1] <= blocks * block, "the blocks do not cover a row")
    require(all(p.shape == (columns, blocks) for p in (scales, *zeros)), "one scale and zero for each block")
    require(scales.dtype in (np.float16, np.float32), "the scales must be float16 or float32")
    require(all(p.dtype in (np.uint8, scales.dtype) for p in zeros), "zeros are uint8, or as the scales")
    attrs = {"bits": int(bits), "activation_bits": int(activation_bits)}
    return TensorInfo((*x.shape[:-1], columns), x.dtype), attrs
