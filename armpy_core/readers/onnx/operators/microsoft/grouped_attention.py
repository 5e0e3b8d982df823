"""GroupQueryAttention: causal attention over a cache, in which several heads share keys and values."""

from collections.abc import Sequence

from armpy_core.errors import InputError, ModelError, UnsupportedError
from armpy_core.graph import Tensor, typical_size
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.attention import mask_bias, merge_heads, split_heads
from armpy_core.readers.onnx.operators.common import along, filled, joined, widened
from armpy_core.readers.onnx.operators.microsoft.attention import refuse_any
from armpy_core.readers.onnx.operators.microsoft.rotary import consecutive, rotated
from armpy_core.readers.onnx.operators.registry import lowering_of, operator
from armpy_core.readers.shared.arithmetic import clamp
from armpy_core.readers.shared.indexing import (
    insert_axis,
    move_axis,
    pad_axis,
    positions,
    repeat,
    slice_axes,
    split,
)
from armpy_core.readers.shared.values import int_of


@operator("com.microsoft.GroupQueryAttention")
def _group_query_attention(
    b: Lowering,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last_positions: Tensor | None = None,
    total_length: Tensor | None = None,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    wanted: Sequence[bool],
) -> list[Tensor]:
    """Each sequence of the batch has a length of its own, and fills its cache from the start.

    With `sliding_window_cache` ONNX Runtime drops the oldest entries of a full cache. Here it grows instead.
    """
    refuse_any(k_scale=k_scale, v_scale=v_scale, output_qk=any(wanted[3:]), query_seqlens=query_seqlens)
    refuse_any(**{"causal = 0": not causal})
    if not (last_positions and total_length and bool(cosines and sines) >= bool(do_rotary)):
        raise ModelError("the lengths of the sequences, or the tables of angles, are missing")
    require(kv_num_heads > 0 and num_heads % kv_num_heads == 0, "the heads do not form groups")
    counts = (num_heads, kv_num_heads, kv_num_heads)
    if key and value:
        q, k, v = (split_heads(b, x, count) for x, count in zip((query, key, value), counts, strict=True))
    else:
        q, k, v = split(b, split_heads(b, query, sum(counts)), counts, 1)
    require(bool(q_norm_weight) == bool(k_norm_weight), "queries and keys are normalized both, or neither")
    if q_norm_weight and k_norm_weight:
        normalized = lowering_of("RMSNormalization")
        q = normalized(b, q, q_norm_weight, epsilon=qk_norm_epsilon)
        k = normalized(b, k, k_norm_weight, epsilon=qk_norm_epsilon)

    length, total = q.shape[2], int_of(b, total_length)
    earlier = past_key.shape[2] if past_key else 0
    capacity = max(total, earlier)
    refuse_any(**{"a cache that gets no new keys": length and not k.shape[2]})
    require(k.shape[2] == v.shape[2] == length, "each query needs a new key and value")
    require(length <= capacity, "the total length is less than that of the new tokens")
    if do_rotary and cosines and total > cosines.shape[0]:
        raise InputError(f"the model takes at most {cosines.shape[0]} positions, not {typical_size(total)}")
    if earlier + length < total:
        if sliding_window_cache:
            raise UnsupportedError("a sliding_window_cache that has dropped entries is not supported")
        raise InputError(
            f"the total length, or that of the mask, is {typical_size(total)}, but there are only "
            f"{typical_size(earlier)} cached and {typical_size(length)} new tokens"
        )
    # In a first prompt, a shorter sequence is padded at its end, so all start at 0.
    appends = capacity == earlier + length and (not earlier or b.guess(last_positions, capacity - 1))
    if not (appends and earlier):  # A guess is checked already, and each check reads from the device.
        b.check_indices(last_positions, 0, capacity)
    starts = b.constant([earlier]) if appends else b.maximum(b.sub(b.add(last_positions, 1), length), 0)
    places = consecutive(b, starts, length)
    if do_rotary and cosines and sines:
        if position_ids:
            b.check_indices(position_ids, 0, cosines.shape[0])
        turns = position_ids or (earlier if appends else places)
        q, k = (rotated(b, x, turns, cosines, sines, rotary_interleaved) for x in (q, k))
    k, v = (
        b.concat(past, new, axis=2)
        if appends and past and earlier
        else _cached(b, past, new, starts, capacity)
        for past, new in ((past_key, k), (past_value, v))
    )

    bias = mask_bias(b, _visible(b, places, capacity, local_window_size), q)
    if attention_bias:
        bias = b.add(bias, pad_axis(b, attention_bias, 3, (0, capacity - attention_bias.shape[3])))
    if smooth_softmax == 1 and not head_sink:
        head_sink = filled(b, (num_heads,), 0, q.dtype)
    scale, softcap = scale or q.shape[3] ** -0.5, max(softcap, 0.0)
    if softcap or head_sink:
        return [merge_heads(b, _attend_in_steps(b, q, k, v, bias, scale, softcap, head_sink)), k, v]
    sees_all = appends and length == 1 and local_window_size <= 0 and not attention_bias
    return [merge_heads(b, _attend(b, q, k, v, [] if sees_all else [bias], scale)), k, v]


def _cached(b: Lowering, past: Tensor | None, new: Tensor, starts: Tensor, capacity: int) -> Tensor:
    """For each sequence: `past` as far as its start, then `new`, and then zeros."""
    batch, heads, length, depth = new.shape
    if past is None or not past.size:
        return pad_axis(b, new, 2, (0, capacity - length))
    offsets = b.sub(b.cast(positions(b, capacity), dtype=starts.dtype), along(b, starts, 0, 3))
    firsts = b.reshape(b.cast(positions(b, batch * heads), dtype=starts.dtype), shape=(batch, heads, 1))
    rows = b.add(b.mul(firsts, length), clamp(b, offsets, 0, length - 1))
    placed = b.gather(b.reshape(new, shape=(batch * heads * length, depth)), rows, axis=0)
    offsets = insert_axis(b, offsets, 3)
    earlier = pad_axis(b, past, 2, (0, capacity - past.shape[2]))
    return b.where(b.less(offsets, 0), earlier, b.where(b.less(offsets, length), placed, 0))


def _visible(b: Lowering, places: Tensor, capacity: int, window: int) -> Tensor:
    """[batch, 1, length, capacity]. The window counts the query's own position."""
    own = insert_axis(b, insert_axis(b, places, 1), 3)
    ages = b.sub(own, b.cast(positions(b, capacity), dtype=places.dtype))
    return b.bit_and(b.less_equal(0, ages), b.less(ages, window)) if window > 0 else b.less_equal(0, ages)


def _attend(b: Lowering, q: Tensor, k: Tensor, v: Tensor, mask: list[Tensor], scale: float) -> Tensor:
    batch, heads, length, depth = q.shape
    group = heads // k.shape[1]
    if length == 1 and all(bias.shape[1] == 1 for bias in mask):
        # The heads of a group become its queries, so that the cache is read once for all of them.
        grouped = b.reshape(q, shape=(batch, k.shape[1], group, depth))
        return b.reshape(b.attention(grouped, k, v, *mask, scale=scale), shape=q.shape)
    return b.attention(q, *(repeat(b, x, (1, group, 1, 1)) for x in (k, v)), *mask, scale=scale)


def _attend_in_steps(
    b: Lowering, q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float, cap: float, sink: Tensor | None
) -> Tensor:
    """A head's `sink` is the score of one more key, whose value is zero."""
    k, v = (widened(b, repeat(b, x, (1, q.shape[1] // x.shape[1], 1, 1))) for x in (k, v))
    scores = b.mul(b.matmul(widened(b, q), move_axis(b, k, 2, 3)), scale)
    scores = b.add(b.mul(b.tanh(b.div(scores, cap)), cap) if cap else scores, widened(b, bias))
    if sink:
        column = b.broadcast(along(b, widened(b, sink), 1, 4), shape=(*q.shape[:3], 1))
        scores = joined(b, [scores, column], 3)
    weights = slice_axes(b, b.softmax(scores), {3: slice(k.shape[2])})
    return b.cast(b.matmul(weights, v), dtype=q.dtype)
