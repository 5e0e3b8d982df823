"""Layers of common sizes, on which a profile is fitted where there is no model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from armpy_cl.kernels.attention import ATTENTIONS
from armpy_cl.kernels.matmul import PRODUCTS
from armpy_cl.kernels.variants import Family
from armpy_cl.kernels.windows import WINDOWS
from armpy_core import Graph, GraphBuilder
from armpy_core.backend import Tensor


class Samples(NamedTuple):
    """No other family has a kernel in these graphs. `dtype` is that of their sums."""

    family: Family[Any]
    dtype: np.dtype[Any]
    graphs: list[Graph]


def all_samples() -> Iterator[Samples]:
    """Those that matter to most models come first."""
    floats, ints = np.dtype(np.float32), np.dtype(np.int32)
    dense = [
        _convolutions(floats, 28, 128, (256, 1, 1), (256, 3, 2)),
        _convolutions(floats, 12, 384, (1536, 1, 1), (384, 1, 1)),
        _convolutions(floats, 1, 1280, (1000, 1, 1)),
        _of_inputs("matmul", (12, 128, 64), (12, 64, 128)),
    ]
    yield Samples(PRODUCTS, floats, dense)
    yield Samples(WINDOWS, floats, [_convolutions(floats, 56, 144, (0, 3, 1), (0, 3, 2))])
    yield Samples(ATTENTIONS, floats, [_of_inputs("attention", *[(1, 12, 128, 64)] * 3, scale=0.125)])
    quantized = [_convolutions(ints, 56, 32, (144, 1, 1)), _convolutions(ints, 14, 576, (96, 1, 1))]
    yield Samples(PRODUCTS, ints, quantized)
    yield Samples(WINDOWS, ints, [_convolutions(ints, 28, 192, (0, 3, 1))])


def _convolutions(dtype: np.dtype[Any], side: int, channels: int, *layers: tuple[int, int, int]) -> Graph:
    """A layer is its outputs, or 0 if it is depthwise, then the size of its window and its stride."""
    b, random = GraphBuilder(), np.random.default_rng(0)
    x = b.input("x", (1, side, side, channels), dtype)
    for outputs, size, stride in layers:
        groups = 1 if outputs else x.shape[3]
        shape = (outputs or groups, size, size, x.shape[3] // groups)
        if dtype.kind == "f":
            weights = random.standard_normal(shape, np.float32) / np.float32(size * shape[3] ** 0.5)
        else:
            x, weights = _as_quantized(b, x), random.integers(-127, 128, shape, np.int8)
        pads = ((size // 2, size // 2),) * 2
        x = b.maximum(b.conv2d(x, weights, strides=(stride, stride), pads=pads, groups=groups), 0)
    return b.build({"y": x})


def _as_quantized(b: GraphBuilder, x: Tensor) -> Tensor:
    """How a quantized layer ends, so that fusion may keep it in bytes."""
    return b.cast(b.minimum(b.maximum(x, 0), 255), dtype=np.int16)


def _of_inputs(op: str, *shapes: tuple[int, ...], **attrs: Any) -> Graph:
    b = GraphBuilder()
    return b.build({"y": b.apply(op, *(b.input(f"x{i}", shape) for i, shape in enumerate(shapes)), **attrs)})
