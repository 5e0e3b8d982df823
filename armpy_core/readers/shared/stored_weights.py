"""Keeps weights packed that a file dequantizes before it multiplies with them or looks rows up.

Dequantizing a constant gives a constant, whose floats are computed only if something reads them. A reader
notes here what it came from, and products and lookups then read the integers in its place.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.graph.tensor import SMALL_BYTES, lazy_constant
from armpy_core.ops import GraphBuilder
from armpy_core.readers.shared.indexing import move_axis

# Kernels read whole words, so a block that spans its row is padded to a multiple of this.
_ROUND_BLOCK = 32


@dataclass(frozen=True)
class _Stored:
    """A matrix of `steps`. Its `scales` and `zeros` are matrices too, with one for each of the `blocks`."""

    steps: Tensor
    scales: Tensor
    zeros: Tensor
    blocks: tuple[int, int]

    @cached_property
    def range(self) -> tuple[int, int]:
        """The lowest step or zero, and the bits that count from there, or 0. Narrow types arrive as bytes."""
        values = self.steps.value, self.zeros.value
        low, high = min(int(x.min()) for x in values), max(int(x.max()) for x in values)
        return low, next((bits for bits in (4, 8) if high - low < 2**bits), 0)

    def fits(self, axis: int) -> bool:
        return (self.scales.shape[axis] == 1 or self.blocks[axis] % 8 == 0) and self.range[1] > 0


_stored: WeakKeyDictionary[Tensor, _Stored] = WeakKeyDictionary()
# Every plan must get the same operands, although the floats, and so the note, may be gone between two plans.
_packed: WeakValueDictionary[tuple[object, ...], Tensor] = WeakValueDictionary()


def note_dequantized(
    b: GraphBuilder, real: Tensor, steps: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, block: int
) -> None:
    """`real` is `(steps - zeros) * scales`: with one scale, or one for each index or `block` of `axis`."""
    is_large_matrix = real.is_constant and real.ndim == 2 and real.info.nbytes > SMALL_BYTES
    if not is_large_matrix or real in _stored or steps.dtype not in (np.int8, np.uint8):
        return
    zeros = zeros or b.constant(0, steps.dtype)
    if zeros.dtype.kind not in "iu" or zeros.size not in (1, scales.size) or scales.dtype.kind != "f":
        return
    blocks = [1, 1] if block and scales.size > 1 else list(real.shape)
    if scales.size > 1:
        blocks[axis] = block or 1
    shape = (-(-real.shape[0] // blocks[0]), -(-real.shape[1] // blocks[1]))
    if scales.size == shape[0] * shape[1] and {real.dtype.name, scales.dtype.name} <= {"float16", "float32"}:
        zeros = b.reshape(zeros, shape=shape if zeros.size > 1 else (1, 1))
        _stored[real] = _Stored(steps, b.reshape(scales, shape=shape), zeros, (blocks[0], blocks[1]))


def transposed_weights(b: GraphBuilder, x: Tensor) -> Tensor:
    """`x.T`. If `x` is noted, so is that."""
    y, stored = b.transpose(x, perm=(1, 0)), _stored.get(x)
    if stored and y not in _stored:
        steps, scales, zeros = (
            b.transpose(each, perm=(1, 0)) for each in (stored.steps, stored.scales, stored.zeros)
        )
        _stored[y] = _Stored(steps, scales, zeros, stored.blocks[::-1])
    return y


def weighted(b: GraphBuilder, x: Tensor, weights: Tensor, transposed: bool = False) -> Tensor:
    """`x @ weights`, or `x @ weights.mT`."""
    stored, axis = _stored.get(weights), int(transposed)
    if not (stored and stored.fits(axis) and (x.dtype, x.shape[-1]) == (weights.dtype, weights.shape[axis])):
        return b.matmul(x, move_axis(b, weights, -2, -1) if transposed else weights)
    return b.block_matmul(x, *_operands(stored, axis), bits=stored.range[1])


def lookup(b: GraphBuilder, table: Tensor, indices: Tensor, axis: int) -> Tensor:
    """A gather, which dequantizes only the rows that it takes."""
    stored = _stored.get(table)
    is_by_rows = stored and stored.blocks[0] in (1, table.shape[0]) and table.shape[1] % stored.blocks[1] == 0
    if not (stored and is_by_rows and axis in (0, -2)):
        return b.gather(table, indices, axis=axis)

    def rows(x: Tensor) -> Tensor:
        x = b.gather(x, indices, axis=0) if x.shape[0] > 1 else x
        return b.cast(b.reshape(x, shape=(*x.shape, 1)), dtype=np.float32)

    blocks = (table.shape[1] // stored.blocks[1], stored.blocks[1])
    steps = b.reshape(b.gather(stored.steps, indices, axis=0), shape=(*indices.shape, *blocks))
    real = b.mul(b.sub(b.cast(steps, dtype=np.float32), rows(stored.zeros)), rows(stored.scales))
    return b.reshape(b.cast(real, dtype=table.dtype), shape=(*indices.shape, table.shape[1]))


def _operands(stored: _Stored, axis: int) -> tuple[Tensor, ...]:
    inner, columns = stored.steps.shape[axis], stored.steps.shape[1 - axis]
    blocks, (low, bits) = stored.scales.shape[axis], stored.range
    block = stored.blocks[axis] if blocks > 1 else -(-inner // _ROUND_BLOCK) * _ROUND_BLOCK
    all_steps, other_block = stored.steps, stored.blocks[1 - axis]
    middle = 2 ** (bits - 1)

    def shared(role: str, info: TensorInfo, load: Callable[[], Array]) -> Tensor:
        made = lazy_constant(info, load)
        # Small constants are shared already, and remembering one would keep the steps alive with it.
        return _packed.setdefault((stored, axis, role), made) if info.nbytes > SMALL_BYTES else made

    def by_column(x: Tensor) -> Array:
        return x.value if axis else x.value.T

    def from_lowest(values: Array) -> Array:
        return np.asarray(values.astype(np.uint8) - np.uint8(low % 256))

    def steps() -> Array:
        numbers = np.pad(from_lowest(by_column(all_steps)), ((0, 0), (0, blocks * block - inner)))
        packed = numbers if bits == 8 else numbers[:, ::2] | numbers[:, 1::2] << 4
        return packed.reshape(columns, blocks, -1)

    def for_each_block(x: Tensor, is_zero: bool) -> Tensor:
        def load() -> Array:
            values = np.repeat(by_column(x), other_block if x.size > 1 else 1, 0)[:columns]
            return np.broadcast_to(from_lowest(values) if is_zero else values, (columns, blocks))

        info = TensorInfo((columns, blocks), np.uint8 if is_zero else x.dtype)
        return shared("zeros" if is_zero else "scales", info, load)

    packed = shared("steps", TensorInfo((columns, blocks, block * bits // 8), np.uint8), steps)
    zeros = [] if (stored.zeros.value == low + middle).all() else [for_each_block(stored.zeros, True)]
    return packed, for_each_block(stored.scales, False), *zeros
