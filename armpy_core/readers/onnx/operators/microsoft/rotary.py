"""Rotary position embeddings."""

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.attention import merge_heads, split_heads
from armpy_core.readers.onnx.operators.common import along, joined, widened
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.indexing import insert_axis, positions, slice_axes


def rotated(
    b: Lowering, x: Tensor, places: Tensor | int, cosines: Tensor, sines: Tensor, interleaved: int
) -> Tensor:
    """Turn pairs of features of [batch, heads, length, depth] by the angles of `places` [batch, length].

    An int is the first of consecutive places. The tables have a row for each position and a column for each
    pair. Further features stay as they are.
    """
    pairs = cosines.shape[1]
    require(cosines.shape == sines.shape and 2 * pairs <= x.shape[3], "the tables of angles do not fit")
    if isinstance(places, Tensor):
        require(places.ndim == 2 and places.shape[1] == x.shape[2], "each token needs a position")
    turning = slice_axes(b, x, {3: slice(2 * pairs)})
    axis = 4 if interleaved else 3  # Of the two features of a pair.
    paired = b.reshape(
        widened(b, turning), shape=(*x.shape[:3], *((pairs, 2) if interleaved else (2, pairs)))
    )

    def rows(table: Tensor) -> Tensor:
        if isinstance(places, Tensor):
            return b.gather(table, insert_axis(b, places, 1), axis=0)
        part = b.slice(table, starts=(places, 0), steps=(1, 1), shape=(x.shape[2], pairs))
        return b.reshape(part, shape=(1, 1, *part.shape))

    cosine, sine = (insert_axis(b, widened(b, rows(table)), axis) for table in (cosines, sines))
    partners = slice_axes(b, paired, {axis: slice(None, None, -1)})
    signs = along(b, np.array([-1, 1], paired.dtype), axis, 5)
    y = b.add(b.mul(paired, cosine), b.mul(b.mul(partners, signs), sine))
    y = b.cast(b.reshape(y, shape=turning.shape), dtype=x.dtype)
    # An empty rest would be a constant, whose shape ties the plan to this length.
    return y if 2 * pairs == x.shape[3] else joined(b, [y, slice_axes(b, x, {3: slice(2 * pairs, None)})], 3)


def consecutive(b: Lowering, first: Tensor, length: int) -> Tensor:
    """[batch, length]: the positions from each of `first` on."""
    return b.add(along(b, first, 0, 2), b.cast(positions(b, length), dtype=first.dtype))


@operator("com.microsoft.RotaryEmbedding")
def _rotary_embedding(
    b: Lowering,
    x: Tensor,
    places: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """ONNX Runtime reads `scale`, and does nothing with it."""
    if is_packed_batching:
        raise UnsupportedError("RotaryEmbedding with is_packed_batching is not supported")
    require(num_heads or not rotary_embedding_dim or x.ndim != 3, "rotary_embedding_dim needs num_heads")
    count = num_heads or x.shape[-1] // (2 * cosines.shape[1])
    heads = split_heads(b, x, count) if x.ndim == 3 else x
    if places.ndim < 2:
        require(places.size == 1, "there must be one first position, or one for each token")
        places = consecutive(b, places, heads.shape[2])
    b.check_indices(places, 0, cosines.shape[0])
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    require(pairs <= cosines.shape[1], f"the tables of angles must have a column for each of {pairs} pairs")
    cosines, sines = (slice_axes(b, table, {1: slice(pairs)}) for table in (cosines, sines))
    y = rotated(b, heads, places, cosines, sines, interleaved)
    return merge_heads(b, y) if x.ndim == 3 else y
