"""Normalizations, most of them of a sum: of a residual connection, or of BERT's embeddings."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import filled, widened
from armpy_core.readers.onnx.operators.microsoft.fused import plus
from armpy_core.readers.onnx.operators.registry import lowering_of, operator
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import move_axis, slice_axes


def _layer_norm(
    b: Lowering, x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float, wanted: Sequence[bool] = ()
) -> Any:
    return lowering_of("LayerNormalization")(b, x, gamma, beta, epsilon=epsilon, wanted=wanted)


def _wide_sum(b: Lowering, x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    """ONNX Runtime normalizes a sum of float16 before rounding it, so one above 65504 does no harm."""
    return b.add(plus(b, widened(b, x), bias and widened(b, bias)), widened(b, skip))


@operator("com.microsoft.SkipLayerNormalization")
def _skip_layer_normalization(
    b: Lowering,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    wanted: Sequence[bool],
) -> list[Tensor]:
    total = _wide_sum(b, x, skip, bias)
    y, *statistics = _layer_norm(b, total, widened(b, gamma), beta and widened(b, beta), epsilon, wanted[:3])
    return [b.cast(y, dtype=x.dtype), *statistics, b.cast(total, dtype=x.dtype)]


@operator("SimplifiedLayerNormalization")
def _simplified_layer_normalization(
    b: Lowering, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    """ONNX Runtime puts it in the standard domain, where it became RMSNormalization."""
    wide = widened(b, x)
    mean_square = b.reduce_mean(b.mul(wide, wide), axes=range(axis_of(axis, x.ndim), x.ndim))
    y = lowering_of("RMSNormalization")(b, x, scale, axis=axis, epsilon=epsilon)
    return [y, b.cast(b.rsqrt(b.add(mean_square, epsilon)), dtype=np.float32)]


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified_layer_normalization(
    b: Lowering, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _wide_sum(b, x, skip, bias)
    y, inverse_root = _simplified_layer_normalization(b, total, gamma, epsilon=epsilon)
    mean = filled(b, inverse_root.shape, 0, inverse_root.dtype)
    return [y, mean, inverse_root, b.cast(total, dtype=x.dtype)]


def _rows(b: Lowering, table: Tensor, ids: Tensor) -> Tensor:
    # The optimizer narrows the ids to int32. Checking the caller's own saves storing and fetching those.
    if (cast := b.made_by(ids, "cast")) and cast.inputs[0].dtype == np.int64:
        ids = cast.inputs[0]
    b.check_indices(ids, 0, table.shape[0])
    return b.gather(table, ids, axis=0)


def _first_rows(b: Lowering, table: Tensor, count: int) -> Tensor:
    require(count <= table.shape[0], f"the model has embeddings for only {table.shape[0]} positions")
    return slice_axes(b, table, {0: slice(count)})


def _lengths(b: Lowering, ids: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return filled(b, ids.shape[:1], 0, np.dtype(np.int32))
    return drop_axes(b, b.reduce_sum(b.cast(b.equal(mask, 1), dtype=np.int32), axes=[1]), [1])


@operator("com.microsoft.EmbedLayerNormalization")
def _embed_layer_normalization(
    b: Lowering,
    ids: Tensor,
    segment_ids: Tensor | None = None,
    *rest: Any,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    words, positions, segments, gamma, beta = rest[:5]
    mask, position_ids = (*rest[5:], None, None)[:2]
    places = _rows(b, positions, position_ids) if position_ids else _first_rows(b, positions, ids.shape[1])
    total = plus(b, b.add(_rows(b, words, ids), places), segment_ids and _rows(b, segments, segment_ids))
    return [_layer_norm(b, total, gamma, beta, epsilon)[0], _lengths(b, ids, mask), total]


@operator("com.microsoft.QEmbedLayerNormalization")
def _quantized_embed_layer_normalization(
    b: Lowering, ids: Tensor, segment_ids: Tensor | None = None, *tables: Any, epsilon: float = 1e-12
) -> list[Tensor]:
    """After five tables come the mask, their scales and their zero points. Only the rows read are widened."""
    require(len(tables) == 16, "each table needs a scale and a zero point")
    (words, positions, segments, *affine), mask = tables[:5], tables[5]
    parts: list[Tensor | None] = [_rows(b, words, ids), _first_rows(b, positions, ids.shape[1])]
    parts += [segment_ids and _rows(b, segments, segment_ids), *affine]
    *terms, gamma, beta = (
        lowering_of("DequantizeLinear")(b, part, scale, zero)
        for part, scale, zero in zip(parts, tables[6:11], tables[11:], strict=True)
        if part
    )
    return [_layer_norm(b, reduce(b.add, terms), gamma, beta, epsilon)[0], _lengths(b, ids, mask)]


@operator("com.microsoft.GroupNorm")
def _group_norm(
    b: Lowering,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    """The activation is SiLU, or none."""
    image = widened(b, move_axis(b, x, -1, 1) if channels_last else x)
    affine = (widened(b, parameter) for parameter in (gamma, beta))
    y = lowering_of("GroupNormalization")(b, image, *affine, num_groups=groups, epsilon=epsilon)
    y = b.cast(b.mul(y, b.sigmoid(y)) if activation else y, dtype=x.dtype)
    return move_axis(b, y, 1, -1) if channels_last else y


@operator("com.microsoft.SkipGroupNorm", passes_to=_group_norm)
def _skip_group_norm(
    b: Lowering,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    **attributes: Any,
) -> list[Tensor]:
    require(attributes.get("channels_last", 1), "the channels must come last")
    skip = b.reshape(skip, shape=(skip.shape[0], 1, 1, skip.shape[1])) if skip.ndim == 2 else skip
    total = b.add(plus(b, x, bias), skip)
    return [_group_norm(b, total, gamma, beta, activation=activation, groups=groups, **attributes), total]
