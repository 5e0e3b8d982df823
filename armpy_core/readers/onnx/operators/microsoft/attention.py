"""Attention, QAttention and MultiHeadAttention."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.attention import mask_bias, merge_heads, split_heads
from armpy_core.readers.onnx.operators.common import along, joined, stacked
from armpy_core.readers.onnx.operators.microsoft.fused import plus
from armpy_core.readers.onnx.operators.microsoft.quantized import matmul_integer_to_float
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import insert_axis, positions, slice_axes, split


def refuse_any(**features: object) -> None:
    """Each keyword is an input, output or attribute, and its value says whether the node uses it."""
    for name, used in features.items():
        if used:
            raise UnsupportedError(f"attention with {name} is not supported")


def _unstacked(b: Lowering, x: Tensor, axis: int) -> list[Tensor]:
    return [drop_axes(b, part, [axis]) for part in split(b, x, [1] * x.shape[axis], axis)]


def _visible(b: Lowering, mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """Which keys each query may see, to broadcast against [batch, heads, queries, keys]."""
    if mask.ndim == 4:
        return b.less(0, slice_axes(b, mask, {2: slice(keys - queries, keys), 3: slice(keys)}))
    if mask.ndim > 1:
        return b.less(0, insert_axis(b, mask if mask.ndim == 3 else insert_axis(b, mask, 1), 1))
    # Where each sequence ends, and then perhaps where each starts.
    require(mask.size in (batch, 2 * batch, 3 * batch + 2), "the mask does not fit the batch")
    places = b.cast(positions(b, keys), dtype=mask.dtype)
    visible = b.less(places, along(b, slice_axes(b, mask, {0: slice(batch)}), 0, 4))
    if mask.size != 2 * batch:
        return visible
    starts = along(b, slice_axes(b, mask, {0: slice(batch, None)}), 0, 4)
    return b.bit_and(visible, b.less_equal(starts, places))


def _attend(
    b: Lowering,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past_length: int,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Tensor:
    """From [batch, heads, length, depth] to [batch, length, heads * depth]."""
    (batch, _, queries, depth), keys = q.shape, k.shape[2]
    biases = [bias] if bias else []
    if mask is not None:
        hidden = np.maximum(mask_filter_value, np.finfo(q.dtype).min).astype(q.dtype)
        biases.append(b.where(_visible(b, mask, batch, queries, keys), np.zeros((), q.dtype), hidden))
    if unidirectional and queries > 1:
        newest = along(b, b.add(positions(b, queries), past_length), 0, 2)
        biases.append(mask_bias(b, b.less_equal(positions(b, keys), newest), q))
    total = [reduce(b.add, biases)] if biases else []
    return merge_heads(b, b.attention(q, k, v, *total, scale=scale or depth**-0.5))


def _self_attend(
    b: Lowering,
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    num_heads: int,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    """`projected` has queries, keys and values side by side, and `past` stacks keys and values."""
    refuse_any(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = split(b, projected, qkv_hidden_sizes or [projected.shape[2] // 3] * 3, 2)
    q, k, v = (split_heads(b, x, num_heads) for x in parts)
    if past is not None:
        k, v = (joined(b, pair, 2) for pair in zip(_unstacked(b, past, 0), (k, v), strict=True))
    y = _attend(
        b,
        *(q, k, v, mask, bias),
        past_length=k.shape[2] - q.shape[2],
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [y, stacked(b, [k, v], 0) if k.shape == v.shape else None]


@operator("com.microsoft.Attention", passes_to=_self_attend)
def _attention(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    **attributes: Any,
) -> list[Tensor | None]:
    projected = plus(b, b.matmul(x, weights), bias)
    return _self_attend(b, projected, mask, past, attention_bias, num_heads, **attributes)


@operator("com.microsoft.QAttention", passes_to=_self_attend)
def _quantized_attention(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    **attributes: Any,
) -> list[Tensor | None]:
    projected = matmul_integer_to_float(b, x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    return _self_attend(b, projected, mask, past, None, num_heads, **attributes)


@operator("com.microsoft.MultiHeadAttention", passes_to=_attend)
def _multi_head_attention(
    b: Lowering,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    wanted: Sequence[bool],
    **attributes: Any,
) -> list[Tensor]:
    refuse_any(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    refuse_any(qk=any(wanted[3:]))
    # Keys and values of four axes are those of an earlier run: they have their heads and their bias.
    parts: list[Tensor] = []
    for x in filter(None, (query, key, value)):
        if x.ndim == 5:
            parts += [
                b.reshape(y, shape=(*x.shape[:2], x.shape[2] * x.shape[4])) for y in _unstacked(b, x, 3)
            ]
        else:
            parts.append(x)
    require(len(parts) == 3, "attention needs queries, keys and values")
    width = parts[0].shape[2]
    biases = split(b, bias, [width, width, bias.size - 2 * width], 0) if bias else [None] * 3
    q, k, v = (
        x if x.ndim == 4 else split_heads(b, plus(b, x, own), num_heads)
        for x, own in zip(parts, biases, strict=True)
    )
    k, v = (joined(b, [past, x], 2) if past else x for past, x in ((past_key, k), (past_value, v)))
    past_length = past_key.shape[2] if past_key else 0
    return [_attend(b, q, k, v, mask, attention_bias, past_length, **attributes), k, v]
