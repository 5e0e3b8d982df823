"""Fourier transforms, which run on the host, and the mel filter bank. The last axis is (real, imaginary)."""

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.graph.tensor import constant
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Lowering, OnHost
from armpy_core.readers.onnx.operators.common import DType, counting
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import scalar_of


def _numbers(x: Array) -> Array:
    require(x.shape[-1] in (1, 2), "the last axis must hold a real or a complex number")
    x = x.astype(np.promote_types(x.dtype, np.float32))
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _pairs(x: Array, dtype: DType) -> Array:
    return np.stack([x.real, x.imag], -1).astype(dtype)


@operator("DFT", since=20)
def _dft(
    b: Lowering,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int = -2,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> OnHost:
    chosen = axis_of(scalar_of(b, axis), x.ndim)
    require(chosen < x.ndim - 1, "the last axis is not one of the signal's")
    size = None if length is None else scalar_of(b, length)
    require_size((*x.shape[:chosen], size or 0, *x.shape[chosen + 1 :]))

    def compute(data: Array, *_: Array | None) -> list[Array]:
        if inverse and onesided:
            return [np.fft.irfft(_numbers(data), size, chosen)[..., None].astype(x.dtype)]
        transform = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
        return [_pairs(transform(_numbers(data), size, chosen), x.dtype)]

    return OnHost(compute)


@operator("DFT")
def _dft_of_axis_1(
    b: Lowering,
    x: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> OnHost:
    return _dft(b, x, length, axis, inverse=inverse, onesided=onesided)


@operator("STFT")
def _stft(
    b: Lowering,
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> OnHost:
    step = scalar_of(b, frame_step)
    length = scalar_of(b, frame_length) if frame_length else window.size if window else signal.shape[1]
    require(step > 0 and 0 < length <= signal.shape[1], "the frames do not fit the signal")
    require_size((signal.size // step, length))

    def compute(data: Array, _: Array, weights: Array | None = None, *rest: Array) -> list[Array]:
        # PyTorch's exporter leaves out the last axis of a real signal.
        samples = _numbers(data[..., None] if data.ndim == 2 else data)
        frames = np.lib.stride_tricks.sliding_window_view(samples, length, axis=1)[:, ::step]
        frames = frames if weights is None else frames * weights
        return [_pairs((np.fft.rfft if onesided else np.fft.fft)(frames), signal.dtype)]

    return OnHost(compute)


@operator("MelWeightMatrix")
def _mel_weight_matrix(
    b: Lowering,
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: DType | None = None,
) -> Tensor:
    count, length, rate, *hertz = (scalar_of(b, x) for x in (bands, dft_length, sample_rate, lowest, highest))
    require_size((length // 2 + 1, count))
    low, high = np.log1p(np.array(hertz) / 700)
    edges = (length + 1) * 700 * np.expm1(low + counting(count + 2) * (high - low) / (count + 2)) // rate
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], counting(length // 2 + 1)[:, None]
    rising = np.where(bins == centre, 1, (bins - left) / np.maximum(1, centre - left))
    falling = (right - bins) / np.maximum(1, right - centre)
    return constant(np.where(bins <= centre, rising, falling).clip(0).astype(output_datatype or np.float32))
