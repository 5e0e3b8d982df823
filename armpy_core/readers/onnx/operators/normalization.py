"""Normalizations, and the softmax family."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import axis_of, require
from armpy_core.ops.window import Window, halves
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import along, widened
from armpy_core.readers.onnx.operators.movement import flatten
from armpy_core.readers.onnx.operators.reductions import sum_of_squares
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.arithmetic import log_softmax
from armpy_core.readers.shared.indexing import positions
from armpy_core.readers.shared.pooling import sum_pool


def _moments(b: Lowering, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    x = widened(b, x)
    mean = b.reduce_mean(x, axes=axes)
    centred = b.sub(x, mean)
    return mean, b.reduce_mean(b.mul(centred, centred), axes=axes)


@operator("BatchNormalization", since=7)
def _batch_normalization(
    b: Lowering,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    wanted: Sequence[bool],
) -> list[Tensor]:
    # Without `spatial`, every position has parameters of its own.
    data = x if spatial and x.ndim > 1 else flatten(b, x)
    statistics, running = [mean, variance], []
    # Before opset 14, asking for the running statistics is what says that this is training.
    if training_mode or any(wanted[1:]):
        statistics = list(_moments(b, data, [0, *range(2, data.ndim)]))
        for old, new in zip((mean, variance), statistics, strict=True):
            new = b.cast(b.reshape(new, shape=old.shape), dtype=old.dtype)
            running.append(b.add(b.mul(old, momentum), b.mul(new, 1 - momentum)))
    parameters = [b.reshape(parameter, shape=[parameter.size]) for parameter in (*statistics, gamma, beta)]
    dtype = np.result_type(*(tensor.dtype for tensor in (data, *parameters)))
    y = b.batch_norm(
        *(b.cast(tensor, dtype=dtype) for tensor in (data, *parameters)), axis=1, epsilon=epsilon
    )
    return [b.reshape(b.cast(y, dtype=x.dtype), shape=x.shape), *running]


def _standardize(b: Lowering, x: Tensor, leading: Sequence[int], epsilon: float) -> Tensor:
    """Normalize each part, when `x` is split into parts by leading axes of the given sizes."""
    parts = b.reshape(x, shape=(*leading, x.size // max(1, math.prod(leading))))
    return b.reshape(b.layer_norm(parts, epsilon=epsilon), shape=x.shape)


@operator("LayerNormalization")
def _layer_normalization(
    b: Lowering,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    wanted: Sequence[bool],
) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    y = b.mul(_standardize(b, x, x.shape[:axis], epsilon), scale)
    y = y if bias is None else b.add(y, bias)
    if not any(wanted[1:]):
        return [y, y, y]
    mean, variance = _moments(b, x, range(axis, x.ndim))
    return [y, *(b.cast(stash, dtype=np.float32) for stash in (mean, b.rsqrt(b.add(variance, epsilon))))]


@operator("RMSNormalization")
def _rms_normalization(
    b: Lowering, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = widened(b, x)
    mean_square = b.reduce_mean(b.mul(wide, wide), axes=range(axis_of(axis, x.ndim), x.ndim))
    return b.mul(b.cast(b.div(wide, b.sqrt(b.add(mean_square, epsilon))), dtype=scale.dtype), scale)


@operator("InstanceNormalization", since=6)
def _instance_normalization(
    b: Lowering, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    require(scale.shape == bias.shape == x.shape[1:2], "each channel needs one scale and one bias")
    y = _standardize(b, x, x.shape[:2], epsilon)
    return b.add(b.mul(y, along(b, scale, 1, x.ndim)), along(b, bias, 1, x.ndim))


@operator("GroupNormalization")
def _group_normalization(
    b: Lowering,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """Opset 18 has a scale and a bias for each group, and later ones for each channel."""
    require(num_groups > 0 and x.shape[1] % num_groups == 0, "the groups must divide the channels")
    require(
        scale.shape == bias.shape and scale.size in (num_groups, x.shape[1]), "the scale and bias do not fit"
    )
    y = _standardize(b, x, (x.shape[0], num_groups), epsilon)
    y = b.reshape(y, shape=(x.shape[0], scale.size, math.prod(x.shape[1:]) // scale.size))
    return b.reshape(b.add(b.mul(y, along(b, scale, 1, 3)), along(b, bias, 1, 3)), shape=x.shape)


@operator("LpNormalization")
def _lp_normalization(b: Lowering, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require(p in (1, 2), "p must be 1 or 2")
    wide = widened(b, x)
    norm = b.reduce_sum(b.abs(wide), axes=[axis]) if p == 1 else b.sqrt(sum_of_squares(b, wide, [axis]))
    return b.cast(b.where(b.equal(norm, 0), 0, b.div(wide, norm)), dtype=x.dtype)


@operator("LRN")
def _lrn(
    b: Lowering, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide = widened(b, x)
    squares = b.reshape(b.mul(wide, wide), shape=(*x.shape[:2], math.prod(x.shape[2:])))
    sums = b.reshape(sum_pool(b, squares, Window.of([size], pads=halves([size - 1]))), shape=x.shape)
    return b.cast(b.mul(wide, b.pow(b.add(b.mul(sums, alpha / size), bias), -beta)), dtype=x.dtype)


def _along_axis(name: str, formula: Callable[[Lowering, Tensor, int], Tensor]) -> None:
    @operator(name, since=13)
    def over_one_axis(b: Lowering, x: Tensor, *, axis: int = -1) -> Tensor:
        return b.cast(formula(b, x, axis), dtype=x.dtype)

    @operator(name)
    def over_all_axes_from(b: Lowering, x: Tensor, *, axis: int = 1) -> Tensor:
        rows = b.reshape(x, shape=(*x.shape[: axis_of(axis, x.ndim)], math.prod(x.shape[axis:])))
        return b.reshape(over_one_axis(b, rows), shape=x.shape)


def _hardmax(b: Lowering, x: Tensor, axis: int) -> Tensor:
    if not x.size:
        return x
    return b.equal(b.argmax(x, axis=axis), along(b, positions(b, x.shape[axis]), axis, x.ndim))


_along_axis("Softmax", lambda b, x, axis: b.softmax(x, axis=axis))
_along_axis("LogSoftmax", lambda b, x, axis: log_softmax(b, widened(b, x), axis))
_along_axis("Hardmax", _hardmax)
