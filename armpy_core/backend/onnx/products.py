"""Matrix products, convolution and pooling."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from armpy_core.backend.onnx.movement import padded
from armpy_core.backend.onnx.values import Value, apply, is_nan, where
from armpy_core.backend.onnx.writer import NCHW, Rule, Writer
from armpy_core.graph import Node, Shape, Tensor, is_float
from armpy_core.ops import GraphBuilder
from armpy_core.ops.reductions import extremes

_NO_PADS = ((0, 0), (0, 0))


def sliding(window: Sequence[int], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that Conv and the pools share."""
    (top, bottom), (left, right) = attrs["pads"]
    dilations = {} if attrs["dilations"] == (1, 1) else {"dilations": attrs["dilations"]}
    return {
        "kernel_shape": window,
        "strides": attrs["strides"],
        "pads": (top, left, bottom, right),
    } | dilations


def pooled(op: str, x: Value, attrs: Mapping[str, Any], fill: float, **more: Any) -> Value:
    """Of an NCHW image. Readers refuse padding that is as wide as the window."""
    if any(max(pad) >= size for pad, size in zip(attrs["pads"], attrs["window"], strict=True)):
        x, attrs = padded(x, (*_NO_PADS, *attrs["pads"]), fill), {**attrs, "pads": _NO_PADS}
    return apply(op, x, **sliding(attrs["window"], attrs), **more)


def _matmul(w: Writer, node: Node) -> None:
    dtype = node.output.dtype
    common = dtype if is_float(dtype) else np.dtype(f"i{dtype.itemsize}")
    w.put(node.output, apply("MatMul", *(w.get(x).to(common) for x in node.inputs)))


def _conv2d(w: Writer, node: Node) -> None:
    x, weights = node.inputs
    if x.dtype not in (np.float16, np.float32):
        w.spell_out(node, _conv2d_as_matmul)
        return
    attrs = sliding(weights.shape[1:3], node.attrs) | {"group": node.attrs["groups"]}
    w.put(node.output, apply("Conv", w.get(x, NCHW), w.get(weights, NCHW), **attrs), NCHW)


def _max_pool2d(w: Writer, node: Node) -> None:
    x, attrs = node.inputs[0], node.attrs
    lowest = extremes(x.dtype)[0]
    if x.dtype.name not in ("float16", "float32", "int8", "uint8"):
        w.spell_out(node, partial(_pool_by_taps, "maximum", lowest))
        return
    image = w.get(x, NCHW)
    result = pooled("MaxPool", image, attrs, lowest)
    if is_float(x.dtype):
        result = _not_finite_as_defined(image, result, attrs)
    w.put(node.output, result, NCHW)


def _not_finite_as_defined(image: Value, largest: Value, attrs: Mapping[str, Any]) -> Value:
    """Readers pass over a NaN, and may give the lowest finite number for -inf. So a second pool ranks each
    window: 2 if it has a NaN, and otherwise 1 if it has more than -inf.
    """
    ranks = where(is_nan(image), 2, (image > -math.inf).to(image.dtype))
    rank = pooled("MaxPool", ranks, attrs, 0)
    return where(rank > 1, math.nan, where(rank < 1, -math.inf, largest))


def _sum_pool2d(w: Writer, node: Node) -> None:
    x, attrs = node.inputs[0], node.attrs
    if x.dtype not in (np.float16, np.float32) or attrs["dilations"] != (1, 1):
        w.spell_out(node, partial(_pool_by_taps, "add", 0))
        return
    means = pooled("AveragePool", w.get(x, NCHW).to(np.float32), attrs, 0, count_include_pad=1)
    w.put(node.output, means * math.prod(attrs["window"]), NCHW)


def _over_taps(
    b: GraphBuilder,
    x: Tensor,
    fill: float,
    join: Callable[[list[Tensor]], Tensor],
    window: Shape,
    strides: Shape,
    dilations: Shape,
    pads: Sequence[Shape],
) -> Tensor:
    """`join` of what the window's columns see of the image, and then of what its rows see of that."""
    x = b.pad(x, pads=[(0, 0), *pads, (0, 0)], value=fill)
    for axis in (2, 1):
        extent, stride, dilation = window[axis - 1], strides[axis - 1], dilations[axis - 1]
        starts, steps, shape = [0] * 4, [1] * 4, list(x.shape)
        steps[axis], shape[axis] = stride, (x.shape[axis] - (extent - 1) * dilation - 1) // stride + 1
        taps = []
        for starts[axis] in range(0, extent * dilation, dilation):
            taps.append(b.slice(x, starts=starts, steps=steps, shape=shape))
        x = join(taps)
    return x


def _pool_by_taps(op: str, fill: float, b: GraphBuilder, x: Tensor, **attrs: Any) -> Tensor:
    x = b.cast(x, dtype=np.float32) if x.dtype == np.float16 else x
    return _over_taps(b, x, fill, partial(reduce, partial(b.apply, op)), **attrs)


def _conv2d_as_matmul(
    b: GraphBuilder, x: Tensor, weights: Tensor, groups: int, dtype: np.dtype[Any], **attrs: Any
) -> Tensor:
    outputs, height, width, depth = weights.shape
    patches = _over_taps(b, x, 0, lambda taps: b.apply("concat", *taps, axis=3), (height, width), **attrs)
    by_group = b.transpose(b.reshape(patches, shape=[-1, height * width, groups, depth]), perm=[2, 0, 1, 3])
    rows = b.reshape(by_group, shape=[groups, -1, height * width * depth])
    columns = b.transpose(b.reshape(weights, shape=[groups, outputs // groups, -1]), perm=[0, 2, 1])
    sums = b.transpose(b.matmul(rows, columns, dtype=dtype), perm=[1, 0, 2])
    return b.reshape(sums, shape=[*patches.shape[:3], outputs])


RULES: dict[str, Rule] = {
    "matmul": _matmul,
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
    "sum_pool2d": _sum_pool2d,
}
