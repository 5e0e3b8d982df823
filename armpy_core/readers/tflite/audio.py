"""AudioSpectrogram and Mfcc, the two custom operators for speech that come with LiteRT."""

import math
from functools import partial

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.indexing import insert_axis, move_axis, positions
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import int_of
from armpy_core.readers.tflite.complex_numbers import parts, transform
from armpy_core.readers.tflite.file import flexible_options
from armpy_core.readers.tflite.operator import Operator, custom

_MFCC_OPTIONS = (
    "lower_frequency_limit",
    "upper_frequency_limit",
    "filterbank_channel_count",
    "dct_coefficient_count",
)


@custom("AudioSpectrogram", partial(flexible_options, ints=("window_size", "stride", "magnitude_squared")))
def _spectrogram(b: Lowering, op: Operator, samples: Tensor) -> Tensor:
    """From [samples, channels] to [channels, frames, bins], through a periodic Hann window."""
    size, stride = op.options["window_size"], op.options["stride"]
    require(samples.ndim == 2 and size > 1 and stride > 0, "needs samples by channel, a window and a stride")
    starts = b.mul(positions(b, max((samples.shape[0] - size) // stride + 1, 0)), stride)
    frames = b.gather(
        move_axis(b, samples, 1, 0), b.add(insert_axis(b, starts, 1), positions(b, size)), axis=1
    )
    length = 1 << (size - 1).bit_length()
    windowed = b.mul(frames, np.hanning(size + 1)[:-1].astype(samples.dtype))
    real, imaginary = parts(b, transform(b, windowed, length, length // 2 + 1))
    power = b.add(b.mul(real, real), b.mul(imaginary, imaginary))
    return power if op.options["magnitude_squared"] else b.sqrt(power)


@custom("Mfcc", partial(flexible_options, ints=_MFCC_OPTIONS))
def _mfcc(b: Lowering, op: Operator, power: Tensor, sample_rate: Tensor) -> Tensor:
    """The cosine transform of the logarithms of mel bands."""
    lowest, highest, bands, count = (op.options[name] for name in _MFCC_OPTIONS)
    require(power.ndim == 3 and power.shape[2] > 1, "needs a spectrogram of three axes")
    bins, rate = int(power.shape[2]), int(int_of(b, sample_rate))
    require(
        0 <= lowest < highest <= rate / 2 and 0 < count <= bands, "the frequencies or the counts do not fit"
    )
    require_size((bands, max(bins, count)))
    energies = b.matmul(b.sqrt(power), _mel_bands(bins, rate, lowest, highest, bands).astype(power.dtype))
    cosines = np.cos(np.outer(np.arange(bands) + 0.5, np.arange(count)) * np.pi / bands) * math.sqrt(
        2 / bands
    )
    return b.matmul(b.log(b.maximum(energies, 1e-12)), cosines.astype(power.dtype))


def _mel_bands(bins: int, rate: int, lowest: int, highest: int, bands: int) -> Array:
    """[bins, bands]: triangles that are evenly spaced in mels. The bin nearest to `lowest` takes no part."""
    spacing = rate / 2 / (bins - 1)
    low, high = np.log1p(np.array([lowest, highest]) / 700)
    places = (np.log1p(np.arange(bins) * spacing / 700) - low) / (high - low) * (bands + 1)
    weights = np.maximum(0, 1 - np.abs(np.subtract.outer(places, np.arange(1, bands + 1))))
    weights[: int(1.5 + lowest / spacing)] = 0
    return np.asarray(weights)
