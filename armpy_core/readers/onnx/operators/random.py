"""Random numbers, drawn on the host in every run.

ONNX names no generator, so values differ between runtimes. With a seed, every run draws the same ones.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.graph.storable import storable
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowered, Lowering, OnHost
from armpy_core.readers.onnx.operators.common import DType, filled
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import scalar_of

_FLOAT32 = np.dtype(np.float32)


def _drawn(seed: float | None, draw: Callable[..., Sequence[Array]], shape: Sequence[int] = ()) -> OnHost:
    """`draw` gets a generator, and then the node's inputs."""
    entropy = None if seed is None else int(seed) % 2**32
    return OnHost(partial(_seeded, entropy, draw), foldable=False, shape=shape)


@storable
def _seeded(entropy: int | None, draw: Callable[..., Sequence[Array]], *inputs: Array) -> Sequence[Array]:
    return draw(np.random.RandomState(entropy), *inputs)


@storable
def _noise(
    is_normal: bool,
    parameters: tuple[float, float],
    dtype: DType,
    shape: Sequence[int] | None,
    generator: np.random.RandomState,
    *like: Array,
) -> list[Array]:
    """Without a `shape` it has that of the input."""
    draw: Callable[..., Array] = generator.normal if is_normal else generator.uniform
    return [np.asarray(draw(*parameters, like[0].shape if shape is None else shape), dtype)]


@operator("RandomNormal")
def _normal(
    b: Lowering,
    *,
    shape: Sequence[int],
    dtype: DType = _FLOAT32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> OnHost:
    require_size(tuple(shape))
    return _drawn(seed, partial(_noise, True, (mean, scale), dtype, shape), shape)


@operator("RandomUniform")
def _uniform(
    b: Lowering,
    *,
    shape: Sequence[int],
    dtype: DType = _FLOAT32,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> OnHost:
    require_size(tuple(shape))
    return _drawn(seed, partial(_noise, False, (low, high), dtype, shape), shape)


@operator("RandomNormalLike")
def _normal_like(
    b: Lowering,
    x: Tensor,
    *,
    dtype: DType | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> OnHost:
    return _drawn(seed, partial(_noise, True, (mean, scale), dtype or x.dtype, None), x.shape)


@operator("RandomUniformLike")
def _uniform_like(
    b: Lowering,
    x: Tensor,
    *,
    dtype: DType | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> OnHost:
    return _drawn(seed, partial(_noise, False, (low, high), dtype or x.dtype, None), x.shape)


@operator("Bernoulli")
def _bernoulli(b: Lowering, x: Tensor, *, dtype: DType | None = None, seed: float | None = None) -> OnHost:
    return _drawn(
        seed, lambda generator, p: [np.asarray(generator.random_sample(p.shape) < p, dtype or p.dtype)]
    )


@operator("Multinomial")
def _multinomial(
    b: Lowering, x: Tensor, *, dtype: DType | None = None, sample_size: int = 1, seed: float | None = None
) -> OnHost:
    require(x.ndim == 2, "the input needs two axes")
    shape = (x.shape[0], sample_size, x.shape[1])
    require_size(shape)
    # The largest of the logits plus Gumbel noise is a sample of their softmax.
    return _drawn(
        seed,
        lambda generator, logits: [
            (logits[:, None] + generator.gumbel(size=shape)).argmax(2).astype(dtype or np.int32)
        ],
    )


@operator("Dropout", since=10)
def _dropout(
    b: Lowering,
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
) -> Lowered:
    training = training_mode is not None and scalar_of(b, training_mode)
    dropped = 0 if not training else 0.5 if ratio is None else scalar_of(b, ratio)
    if not dropped:
        return [x, filled(b, x.shape, True, np.dtype(np.bool_))]
    require(0 < dropped < 1, "the ratio must be at least 0 and less than 1")

    def draw(generator: np.random.RandomState, data: Array, *_: Array | None) -> list[Array]:
        kept = np.asarray(generator.random_sample(data.shape) >= dropped)
        return [np.asarray(data * kept / (1 - dropped), data.dtype), kept]

    return _drawn(seed, draw)


@operator("Dropout", since=7)
def _dropout_with_float_mask(b: Lowering, x: Tensor, *, ratio: float = 0.5) -> list[Tensor]:
    return [x, filled(b, x.shape, 1, x.dtype)]
