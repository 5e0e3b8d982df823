"""Operators on boxes. How much a pooling reads depends on the boxes, so it runs on the host."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering, OnHost
from armpy_core.readers.onnx.operators.common import counting, one_of
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import int_of


def _selected_boxes(b: Lowering, rows: Tensor, count: Tensor) -> Tensor:
    return b.cast(b.slice(rows, starts=(1, 0), shape=(int_of(b, count), 3)), dtype=np.int64)


@operator("NonMaxSuppression", then=_selected_boxes)
def _non_max_suppression(
    b: Lowering,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> list[Tensor]:
    require(scores.ndim == 3, "the scores need three axes")
    count = min(max(int_of(b, most), 0), scores.shape[2]) if most and most.size else 0
    overlap, least = (
        b.reshape(x, shape=()) if x and x.size else None for x in (iou_threshold, score_threshold)
    )
    thresholds = filter(None, [overlap or b.constant(0, np.float32), least])
    rows = b.non_max_suppression(boxes, scores, *thresholds, most=count, centred=center_point_box)
    return [rows, b.slice(rows, starts=(0, 0), shape=(1, 1))]


@operator("RoiAlign", since=16)
def _roi_align(
    b: Lowering,
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> OnHost:
    require(x.ndim == 4 and rois.shape == (batch_indices.size, 4), "each box needs four numbers and an image")
    half_pixel = one_of(coordinate_transformation_mode, ("half_pixel", "output_half_pixel")) == "half_pixel"
    one_of(mode, ("avg", "max"))
    shape = (rois.shape[0], x.shape[1], output_height, output_width)
    require_size(shape)

    def compute(images: Array, boxes: Array, owners: Array) -> list[Array]:
        require(((owners >= 0) & (owners < len(images))).all(), "a box names an image that is not there")
        y = np.zeros(shape, images.dtype)
        for i, (left, top, right, bottom) in enumerate(boxes * np.float32(spatial_scale) - 0.5 * half_pixel):
            height, width = (size if half_pixel else max(size, 1) for size in (bottom - top, right - left))
            rows, row_weights = _bin_taps(top, height, output_height, sampling_ratio, x.shape[2])
            columns, column_weights = _bin_taps(left, width, output_width, sampling_ratio, x.shape[3])
            require_size((x.shape[1], rows.size, columns.size))
            if rows.size and columns.size:
                terms = images[owners[i]][:, rows][..., columns] * np.multiply.outer(
                    row_weights, column_weights
                )
                # The maximum is of the weighted neighbours, not of the interpolated samples.
                samples = rows.shape[1] * columns.shape[1] // 4
                y[i] = terms.max((2, 4)) if mode == "max" else terms.sum((2, 4)) / samples
        return [y]

    return OnHost(compute)


@operator("RoiAlign", passes_to=_roi_align)
def _roi_align_without_half_pixel(
    b: Lowering, x: Tensor, rois: Tensor, batch_indices: Tensor, **attributes: Any
) -> OnHost:
    return _roi_align(
        b, x, rois, batch_indices, coordinate_transformation_mode="output_half_pixel", **attributes
    )


def _bin_taps(start: float, length: float, bins: int, ratio: int, size: int) -> tuple[Array, Array]:
    """Positions and weights, each [bins, 2 * samples], of the samples that are spread evenly in each bin."""
    samples = ratio if ratio > 0 else max(0, math.ceil(length / bins))
    at = start + (counting(bins * samples).reshape(bins, samples) + 0.5) * length / (bins * max(1, samples))
    inside = (at >= -1) & (at <= size)
    at = at.clip(0, size - 1)
    low = at.astype(np.intp)
    weights = np.hstack([(1 - (at - low)) * inside, (at - low) * inside])
    return np.hstack([low, np.minimum(low + 1, size - 1)]), weights.astype(np.float32)


@operator("MaxRoiPool")
def _max_roi_pool(
    b: Lowering, x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> OnHost:
    require(x.ndim == 4 and rois.shape[1:] == (5,), "each box needs an image and four numbers")
    shape = (rois.shape[0], x.shape[1], *pooled_shape)
    require_size(shape)

    def bins(first: int, last: int, count: int) -> list[slice]:
        edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / count)
        starts, stops = (
            np.maximum(0, first + ends).astype(int) for ends in (np.floor(edges), np.ceil(edges))
        )
        return list(map(slice, starts, stops[1:]))

    def compute(images: Array, boxes: Array) -> list[Array]:
        y = np.zeros(shape, images.dtype)
        for i, box in enumerate(boxes):
            require(0 <= box[0] < len(images), "a box names an image that is not there")
            left, top, right, bottom = (
                int(edge + math.copysign(0.5, edge)) for edge in box[1:] * spatial_scale
            )
            for row, rows in enumerate(bins(top, bottom, shape[2])):
                for column, columns in enumerate(bins(left, right, shape[3])):
                    if (region := images[int(box[0]), :, rows, columns]).size:
                        y[i, :, row, column] = region.max((1, 2))
        return [y]

    return OnHost(compute)
