"""The common forms of Attention, as the composite. ONNX's function body serves the rest."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import along, joined
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.indexing import move_axis, positions, repeat


@operator("Attention", since=23)
def _attention(
    b: Lowering,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    wanted: Sequence[bool],
) -> Any:
    unusual = lengths or softcap or softmax_precision or any(wanted[3:]) or v.dtype != q.dtype
    if unusual or max(left_window_size, right_window_size) >= 0:
        return NotImplemented
    packed = q.ndim == 3
    if packed:
        q, k, v = (
            split_heads(b, q, q_num_heads),
            split_heads(b, k, kv_num_heads),
            split_heads(b, v, kv_num_heads),
        )
    k, v = (x if past is None else joined(b, [past, x], 2) for past, x in ((past_key, k), (past_value, v)))
    if mask is not None and (mask.shape[-1:] != k.shape[2:3] or mask.dtype not in (q.dtype, np.bool_)):
        return NotImplemented

    bias = mask if mask is None or mask.dtype == q.dtype else mask_bias(b, mask, q)
    if is_causal:
        newest = b.add(positions(b, q.shape[2]), 0 if past_key is None else past_key.shape[2])
        causal = mask_bias(b, b.less_equal(positions(b, k.shape[2]), along(b, newest, 0, 2)), q)
        bias = causal if bias is None else b.add(bias, causal)
    shared = (repeat(b, x, (1, q.shape[1] // x.shape[1], 1, 1)) for x in (k, v))
    y = b.attention(
        q, *shared, *([bias] if bias else []), scale=q.shape[3] ** -0.5 if scale is None else scale
    )
    if mask is not None:
        # A query that may see no key gives zeros.
        y = b.where(b.equal(b.reduce_max(bias, axes=[-1]), -math.inf), 0, y)
    return [merge_heads(b, y) if packed else y, k, v, None]


def split_heads(b: Lowering, x: Tensor, count: int) -> Tensor:
    """From [batch, length, heads * depth] to [batch, heads, length, depth]."""
    return move_axis(b, b.reshape(x, shape=(*x.shape[:2], count, x.shape[2] // count)), 2, 1)


def merge_heads(b: Lowering, x: Tensor) -> Tensor:
    return b.reshape(move_axis(b, x, 1, 2), shape=(x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def mask_bias(b: Lowering, visible: Tensor, like: Tensor) -> Tensor:
    return b.where(visible, np.zeros((), like.dtype), np.full((), -np.inf, like.dtype))
