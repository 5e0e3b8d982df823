"""Converts between real values and the integers that a quantized tensor stores."""

import numpy as np
from numpy.typing import ArrayLike

from armpy_core.errors import InputError
from armpy_core.graph import Array, TensorInfo
from armpy_core.graph.types import broadcast_parameters
from armpy_core.ops.arithmetic import cast


def quantize(values: ArrayLike, info: TensorInfo) -> Array:
    """`round(values / scale) + zero_point` in the tensor's type, with ties to even. What lies outside
    the type's range saturates, and NaN becomes the zero point.

    For a tensor that is not quantized, the values are only converted to its type.
    """
    real = _numbers(values, "biuf")
    if info.quantization is None:
        return cast(real, info.dtype)
    scale, zero_point = _parameters(real, info)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(np.rint(real.astype(np.float32) / scale))
    return cast(np.asarray(steps.astype(np.float64) + zero_point), info.dtype)


def dequantize(stored: ArrayLike, info: TensorInfo) -> Array:
    """`(stored - zero_point) * scale` as float32.

    For a tensor that is not quantized, the values are only converted to float32.
    """
    if info.quantization is None:
        return _numbers(stored, "biuf").astype(np.float32)
    integers = _numbers(stored, "iu")
    scale, zero_point = _parameters(integers, info)
    return np.asarray((integers.astype(np.int64) - zero_point).astype(np.float32) * scale)


def _numbers(values: ArrayLike, kinds: str) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in kinds:
        raise InputError(f"expected {'real numbers' if 'f' in kinds else 'integers'}, not {array.dtype}")
    return array


def _parameters(array: Array, info: TensorInfo) -> tuple[Array, Array]:
    assert info.quantization is not None
    axis, channels = info.quantization.axis, len(info.quantization.scale)
    if axis is not None and (array.ndim != len(info.shape) or array.shape[axis] != channels):
        raise InputError(f"{info} has a scale for each index of axis {axis}: {array.shape} does not fit it")
    return broadcast_parameters(info.quantization, array.ndim)
