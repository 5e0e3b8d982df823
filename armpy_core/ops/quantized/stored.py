"""Taking quantized tensors apart, and putting results back."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from armpy_core.errors import ModelError, UnsupportedError
from armpy_core.graph import Array, Quantization, Tensor, TensorInfo
from armpy_core.ops.builder import GraphBuilder
from armpy_core.ops.formulas import clamp
from armpy_core.ops.quantized.fixed_point import multiplier, rescale, round_away
from armpy_core.ops.registry import require

Bounds = tuple[int | None, int | None]

UNBOUNDED: Bounds = (None, None)


def quantization_of(info: TensorInfo) -> Quantization:
    if info.quantization is None:
        raise ModelError(f"a tensor {info} has no scale and zero point, and needs them here")
    return info.quantization


def scale_of(info: TensorInfo) -> float:
    return _per_tensor(info).scale[0]


def scale32_of(info: TensorInfo) -> np.float32:
    """For the formulas that LiteRT works out in float32, whose rounding shows in the results."""
    return np.float32(scale_of(info))


def zero_of(info: TensorInfo) -> int:
    return _per_tensor(info).zero_point[0]


def _per_tensor(info: TensorInfo) -> Quantization:
    quantization = quantization_of(info)
    if quantization.axis is not None:
        raise UnsupportedError("per-channel quantization of anything but weights")
    return quantization


def centred(b: GraphBuilder, x: Tensor, dtype: DTypeLike = np.int32) -> Tensor:
    """`x - zero_point`, in a type wide enough for it."""
    # Bytes go by way of int16, which products read, so that all readers of a tensor share one centred form.
    zero, wide = zero_of(x.info), b.cast(x, dtype=np.int16 if x.dtype.itemsize == 1 else dtype)
    return b.cast(b.sub(wide, zero) if zero else wide, dtype=dtype)


def to_scale(b: GraphBuilder, steps: Tensor, source: TensorInfo, target: TensorInfo) -> Tensor:
    ratio = scale_of(source) / scale_of(target)
    return steps if ratio == 1 else rescale(b, steps, multiplier(ratio))


def store(
    b: GraphBuilder, steps: Tensor, output: TensorInfo, bounds: tuple[int, int] | None = None
) -> Tensor:
    """Add the zero point to int32 steps of the output's scale, and clamp to stored bounds, or to its type."""
    zero = zero_of(output)
    # Added last, the zero point cancels with the next operator's `centred`.
    steps = clamp(b, steps, *(bound - zero for bound in bounds or stored_range(output)))
    return label(b, b.add(steps, zero) if zero else steps, output)


def label(b: GraphBuilder, x: Tensor, info: TensorInfo) -> Tensor:
    return b.cast(x, dtype=info.dtype, quantization=info.quantization)


def stored_range(output: TensorInfo, bounds: Bounds = UNBOUNDED) -> tuple[int, int]:
    """Real bounds as stored values, within the range of the type."""
    require(output.dtype.kind in "iu", f"the output must be quantized, not {output.dtype}")
    lowest, highest = np.iinfo(output.dtype).min, np.iinfo(output.dtype).max

    def stored(real: int) -> int:
        zero = zero_of(output)
        return zero + int(round_away(np.clip(real / scale32_of(output), lowest - zero, highest - zero)))

    low, high = bounds
    return lowest if low is None else stored(low), highest if high is None else stored(high)


def every_value(dtype: np.dtype[Any]) -> Array:
    """All values of a narrow integer type, as int32. Negative ones come last, where `gather` seeks them."""
    require(dtype.kind in "iu" and dtype.itemsize <= 2, f"not defined for {dtype}")
    return np.arange(1 << 8 * dtype.itemsize).astype(dtype).astype(np.int32)
