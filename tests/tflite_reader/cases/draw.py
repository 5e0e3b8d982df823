"""Random tensors of every type, described by the real values that they cover."""

from dataclasses import replace

import numpy as np
from tflite_reader.writer import Spec, const

QUANTIZED = ("uint8", "int8", "int16")
TYPES = ("float32", *QUANTIZED)


def like(x):
    """An output of the same type and quantization."""
    return Spec(x.dtype, scale=x.scale, zero=x.zero)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def output(self, dtype, low=-4.0, high=4.0):
        """Its range is moved a little at random, so that scales and zero points are never round."""
        if dtype not in QUANTIZED:
            return Spec(dtype)
        low, high = np.array([min(low, 0), max(high, 0)]) * self.rng.uniform(0.7, 1.3, 2)
        if dtype == "int16":
            return Spec(dtype, scale=max(-low, high) / 32767)
        scale = (high - low) / 255
        return Spec(dtype, scale=scale, zero=np.iinfo(dtype).min + round(-low / scale))

    def input(self, dtype, shape, low=-4.0, high=4.0):
        spec = self.output(dtype, low, high)
        if dtype in QUANTIZED:
            bounds = np.iinfo(dtype)
            first = bounds.min if low < 0 else spec.zero + (low > 0)
            return self.filled(spec, self.rng.integers(first, bounds.max, shape, endpoint=True))
        if dtype == "bool":
            return self.filled(spec, self.rng.random(shape) < 0.5)
        return self.filled(spec, self.rng.uniform(low, high, shape))

    def beside(self, x, shape):
        """Another input, with the type and quantization of `x`."""
        return self.filled(like(x), self.input(np.dtype(x.dtype).name, shape).value)

    def sweep(self, dtype, low=-4.0, high=4.0):
        """For a quantized type, every stored value whose sign is allowed."""
        if dtype not in QUANTIZED:
            return self.input(dtype, (3, 50), low, high)
        spec, bounds = self.output(dtype, low, high), np.iinfo(dtype)
        return self.filled(spec, np.arange(bounds.min if low < 0 else spec.zero, bounds.max + 1))

    def filled(self, spec, values):
        values = np.asarray(values).astype(spec.dtype)
        return replace(spec, shape=values.shape, value=values)

    def weights(self, dtype, shape, axis=None, size=1.0):
        """With `axis`, there is a scale for each of its indices."""
        if dtype in ("float32", "uint8"):
            return replace(self.input(dtype, shape, -size, size), constant=True)
        most = np.iinfo(dtype).max
        scale = self.rng.uniform(0.5, 1.5, () if axis is None else shape[axis]) * size / most
        return const(self.rng.integers(-most, most + 1, shape), dtype, scale=scale, axis=axis or 0)

    def bias(self, x, weights, count, dtype=None):
        real = self.rng.uniform(-1, 1, count)
        if x.scale is None:
            return const(real, np.float32)
        scale = np.float32(x.scale) * np.float32(weights.scale)
        return const(real / scale, dtype or ("int64" if x.dtype == "int16" else "int32"), scale=scale)
