"""Resize and Upsample. Which positions each result reads, and with what weights, is worked out here once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Tensor, derived_size, is_symbolic, same_size
from armpy_core.graph.storable import storable
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import (
    along,
    as_float,
    axes_of,
    channels_first,
    channels_last,
    counting,
    one_of,
)
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.resampling import blend, pick
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import ints_of

# A coordinate this near to a half is a tie that rounding has moved.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda source: np.ceil(source - 0.5 - _TIE),
    "round_prefer_ceil": lambda source: np.floor(source + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMATIONS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
)


@storable
@dataclass(frozen=True)
class _Axis:
    """`size` times `scale` is `results`, once it is rounded. `crop` is in fractions."""

    size: int
    results: int
    given_scale: np.float32 | None = None
    crop: tuple[float, float] = (0, 1)

    @property
    def scale(self) -> np.float32:
        if self.given_scale is None:
            return np.float32(self.results / self.size if self.size else 1)
        return self.given_scale

    @property
    def changes(self) -> bool:
        return not (
            same_size(self.size, self.results) and self.given_scale in (None, 1) and self.crop == (0, 1)
        )

    def sources(self, transformation: str) -> Array:
        """Each result's coordinate in the input.

        A scale is a fraction rounded to float32, so dividing by it is done in float32 too, as in ONNX
        Runtime. In more digits, 1 divided by the scale 1/3 would be just under 3.
        """
        i: NDArray[np.float64] = counting(self.results).astype(np.float64)
        last = self.size - 1
        if transformation == "asymmetric":
            return (i.astype(np.float32) / self.scale).astype(np.float64)
        if transformation == "align_corners":
            return i * last / max(1, self.results - 1)
        if transformation == "tf_crop_and_resize":
            start, end = self.crop
            if self.results == 1:
                return np.array([(start + end) * last / 2])
            return start * last + i * (end - start) * last / (self.results - 1)
        if transformation == "pytorch_half_pixel" and self.results == 1:
            return np.zeros(1)
        if transformation == "half_pixel_symmetric":
            offset = self.size / 2 * (1 - self.results / (self.scale * self.size))
            return (offset + (i + 0.5) / self.scale - 0.5).astype(np.float32).astype(np.float64)
        centres = (i + 0.5).astype(np.float32) / self.scale
        return (centres if transformation == "tf_half_pixel_for_nn" else centres - 0.5).astype(np.float64)


@operator("Resize", since=11)
def _resize(
    b: Lowering,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transformation = one_of(coordinate_transformation_mode, _TRANSFORMATIONS)
    chosen = axes_of(b, axes, x.ndim)
    plans = _plan(b, [x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    if transformation == "tf_crop_and_resize" and roi is not None and roi.size:
        crops = b.value(roi).reshape(2, len(plans)).T.tolist()
        plans = [replace(plan, crop=tuple(crop)) for plan, crop in zip(plans, crops, strict=True)]
    changed = {axis: plan for axis, plan in zip(chosen, plans, strict=True) if plan.changes}
    require(all(plan.size for plan in changed.values()), "an empty axis cannot be resized")
    # In channels-last order, a resize between two convolutions needs no transposes.
    is_image = x.ndim == 4 and changed.keys() <= {2, 3}
    y = channels_last(b, x) if is_image else x
    changed = {axis - is_image: plan for axis, plan in changed.items()}

    if one_of(mode, ("nearest", "linear", "cubic")) == "nearest":
        nearest = partial(_nearest, transformation, nearest_mode)
        y = pick(b, y, {axis: (plan.results, partial(nearest, plan)) for axis, plan in changed.items()})
    else:
        y, cubic = as_float(b, y), cubic_coeff_a if mode == "cubic" else None
        for axis, plan in changed.items():
            stretch = max(1, 1 / float(plan.scale)) if antialias and plan.results else 1
            y = blend(
                b,
                y,
                axis,
                plan.results,
                partial(_taps, transformation, plan, cubic, stretch, exclude_outside),
            )
        y = b.cast(y if x.dtype.kind == "f" else b.round(y), dtype=x.dtype)
    if transformation == "tf_crop_and_resize":
        for axis, plan in changed.items():
            at = replace(plan, size=int(plan.size), results=int(plan.results)).sources(transformation)
            outside = along(b, (at < 0) | (at > int(plan.size) - 1), axis, y.ndim)
            y = b.where(outside, b.cast(np.float32(extrapolation_value), dtype=y.dtype), y)
    return channels_first(b, y) if is_image else y


@operator("Upsample", since=7)
@operator("Resize", since=10)
def _upsample(b: Lowering, x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    scales = scales if isinstance(scales, Tensor) else b.constant(scales, np.float32)
    mode = "linear" if mode == "bilinear" else mode
    # The specification is silent. ONNX Runtime rounds up on an axis that shrinks, and down on one that grows.
    factors = b.value(scales)
    for part, rounding in ((np.minimum(factors, 1), "ceil"), (np.maximum(factors, 1), "floor")):
        x = _resize(
            b,
            x,
            scales=b.constant(part),
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
        )
    return x


def _plan(
    b: Lowering, before: list[int], scales: Tensor | None, sizes: Tensor | None, policy: str
) -> list[_Axis]:
    if sizes is not None and sizes.size:
        after = ints_of(b, sizes)
        require(len(after) == len(before), "each axis needs one size")
        if one_of(policy, ("stretch", "not_larger", "not_smaller")) == "stretch":
            return [_Axis(size, results) for size, results in zip(before, after, strict=True)]
        scale = (min if policy == "not_larger" else max)(np.divide(after, before).tolist())
        return [_Axis(size, int(size * scale + 0.5), np.float32(scale)) for size in before]
    if scales is None or scales.shape != (len(before),):
        raise ModelError("each axis needs one scale or one size")
    require((b.value(scales) > 0).all(), "scales must be positive")
    factors = b.value(scales).astype(np.float32)
    return [_Axis(size, _scaled(size, scale), scale) for size, scale in zip(before, factors, strict=True)]


@storable
def _scaled(size: int, scale: np.float32) -> int:
    """In float32, as the scales are: 0.7 times 10 is then 7, and not just under it."""
    if is_symbolic(size):
        is_exact = scale.is_integer() and size * int(scale) <= 2**24
        return size * int(scale) if is_exact else derived_size(_scaled, size, scale)
    return int(scale * size)


def _triangle(distance: Array) -> Array:
    return np.asarray(np.maximum(0, 1 - distance))


def _cubic(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@storable
def _nearest(transformation: str, rounding: str, plan: _Axis, size: int, results: int) -> Array:
    sources = replace(plan, size=size, results=results).sources(transformation)
    return _ROUNDINGS[one_of(rounding, _ROUNDINGS)](sources).clip(0, size - 1)


@storable
def _taps(
    transformation: str,
    plan: _Axis,
    cubic: float | None,
    stretch: float,
    exclude_outside: int,
    size: int,
    results: int,
) -> tuple[Array, Array]:
    """Positions and weights, each [results, taps]. Without the `cubic` coefficient they are linear."""
    sources = replace(plan, size=size, results=results).sources(transformation)
    kernel, radius = (_triangle, 1) if cubic is None else (partial(_cubic, a=cubic), 2)
    reach = int(np.ceil(radius * stretch))
    require_size((len(sources), 2 * reach))
    positions = np.floor(sources)[:, None] + np.arange(1 - reach, reach + 1)
    weights = kernel(np.abs(positions - sources[:, None]) / stretch)
    if exclude_outside:
        weights = weights * ((positions >= 0) & (positions < size))
    totals = weights.sum(1, keepdims=True)
    weights = weights / np.where(totals == 0, 1, totals)
    # A weight of 0 would turn an infinity into NaN, so such taps share the work of the heaviest.
    heaviest = weights.argmax(1, keepdims=True)
    shares = (weights == 0) | (np.arange(2 * reach) == heaviest)
    positions = np.where(shares, np.take_along_axis(positions, heaviest, 1), positions)
    weights = np.where(shares, weights.max(1, keepdims=True) / shares.sum(1, keepdims=True), weights)
    return positions.clip(0, size - 1), weights
