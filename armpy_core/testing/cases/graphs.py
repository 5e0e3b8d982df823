"""Graphs that tempt a backend to fuse. They go through the core's passes first, as a model does."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from armpy_core.graph import Quantization, Tensor
from armpy_core.passes import simplify
from armpy_core.testing.cases.draft import NOT_FINITE, Case, Draft, between, sprinkled

_Build = TypeVar("_Build", bound=Callable[..., Tensor | Sequence[Tensor]])

_CASES: list[Case] = []
_SAME = ((1, 1), (1, 1))
_ACTIVATIONS: dict[str, Callable[[Draft, Tensor], Tensor]] = {
    "none": lambda b, x: x,
    "relu": lambda b, x: b.maximum(x, 0),
    "relu6": lambda b, x: b.minimum(b.maximum(x, 0), 6),
    "silu": lambda b, x: b.mul(x, b.sigmoid(x)),
    "gelu": lambda b, x: b.gelu(x),
    "prelu": lambda b, x: b.where(b.less(x, 0), b.mul(x, b.weights(x.shape[-1], dtype=x.dtype.name)), x),
}


def cases() -> Iterator[Case]:
    return iter(_CASES)


def _graph(*variants: tuple[Any, ...]) -> Callable[[_Build], _Build]:
    """A case for each tuple of further arguments, named after the function and those."""

    def register(build: _Build) -> _Build:
        def with_arguments(arguments: tuple[Any, ...], b: Draft) -> Tensor | Sequence[Tensor]:
            return build(b, *arguments)

        for arguments in variants or [()]:
            name = "/".join(["graph", build.__name__[1:].replace("_", "-"), *map(str, arguments)])
            _CASES.append(Case(name, partial(with_arguments, arguments), simplify))
        return build

    return register


def _product(b: Draft, kind: str, x: Tensor, outputs: int, bias: bool = True) -> Tensor:
    """A layer whose results are about as large as its inputs."""
    channels, dtype = x.shape[-1], x.dtype.name
    shape = {
        "matmul": (channels, outputs),
        "pointwise": (outputs, 1, 1, channels),
        "3x3": (outputs, 3, 3, channels),
        "depthwise": (outputs, 3, 3, 1),
    }[kind]
    bound = 3 / math.sqrt(math.prod(shape) / outputs)
    weights = b.weights(*shape, dtype=dtype, fill=between(-bound, bound))
    if kind == "matmul":
        y = b.matmul(x, weights)
    else:
        y = b.conv2d(x, weights, groups=channels // shape[3], pads=((shape[1] // 2,) * 2,) * 2)
    return b.add(y, b.weights(outputs, dtype=dtype)) if bias else y


@_graph(
    *[(kind, "relu", "float32") for kind in ("matmul", "pointwise", "3x3", "depthwise")],
    *[("matmul", activation, "float32") for activation in ("none", "gelu")],
    *[("pointwise", activation, "float32") for activation in ("none", "relu6", "silu", "prelu")],
    ("pointwise", "relu", "float16"),
)
def _bias_activation(b: Draft, kind: str, activation: str, dtype: str) -> Tensor:
    return _ACTIVATIONS[activation](b, _product(b, kind, b.data(2, 5, 7, 19, dtype=dtype), 19))


@_graph(("matmul", 33), ("pointwise", 64), ("3x3", 5), ("3x3", 64), ("depthwise", 24))
def _bias_residual_relu(b: Draft, kind: str, channels: int) -> Tensor:
    x, residual = b.data(1, 15, 13, channels), b.data(1, 15, 13, channels)
    return b.maximum(b.add(residual, _product(b, kind, x, channels)), 0)


@_graph()
def _relu_of_nan(b: Draft) -> Tensor:
    return b.maximum(_product(b, "pointwise", b.data(1, 5, 7, 8, fill=NOT_FINITE), 19), 0)


@_graph(("matmul",), ("pointwise",))
def _product_needed_twice(b: Draft, kind: str) -> list[Tensor]:
    y = _product(b, kind, b.data(1, 5, 7, 8), 19)
    return [y, b.maximum(y, 0)]


@_graph(("matmul",), ("pointwise",))
def _bias_of_other_shapes(b: Draft, kind: str) -> Tensor:
    """The square shape hides a mix-up of axes, and the last operand enlarges the result."""
    y = b.sub(b.weights(7, 1), _product(b, kind, b.data(1, 7, 7, 5), 7, bias=False))
    return b.mul(y, b.data(3, 1, 1, 7))


@_graph()
def _sum_of_two_products(b: Draft) -> Tensor:
    x = b.data(1, 7, 9, 16)
    return b.maximum(b.add(_product(b, "3x3", x, 24), _product(b, "pointwise", x, 24)), 0)


@_graph((16, 96), (5, 19))
def _inverted_residual(b: Draft, channels: int, expanded: int) -> Tensor:
    x, relu6 = b.data(1, 9, 11, channels), _ACTIVATIONS["relu6"]
    y = relu6(b, _product(b, "pointwise", x, expanded))
    y = relu6(b, _product(b, "depthwise", y, expanded))
    return b.add(_product(b, "pointwise", y, channels), x)


@_graph()
def _strided_depthwise_pointwise(b: Draft) -> Tensor:
    x = b.pad(b.data(2, 11, 10, 24), pads=((0, 0), (0, 1), (0, 1), (0, 0)))
    y = b.conv2d(x, b.weights(24, 3, 3, 1), b.weights(24), groups=24, strides=(2, 2))
    return b.maximum(_product(b, "pointwise", y, 40), 0)


@_graph((3, 3), (24, 1), (32, 3))
def _nchw_convolution(b: Draft, channels: int, window: int) -> Tensor:
    weights, pads = b.weights(channels + 8, channels, window, window), ((window // 2,) * 2,) * 2
    y = b.conv2d(b.data(2, channels, 9, 11), weights, b.weights(channels + 8), layout="NCHW", pads=pads)
    return b.maximum(y, 0)


@_graph()
def _nchw_batch_norm_residual(b: Draft) -> Tensor:
    x = b.data(1, 8, 7, 9)
    y = b.conv2d(x, b.weights(8, 8, 3, 3), layout="NCHW", pads=_SAME)
    y = b.batch_norm(y, b.weights(8), b.weights(8, fill=between(1, 9)), b.weights(8), b.weights(8), axis=1)
    return b.maximum(b.add(y, x), 0)


@_graph()
def _zero_pad_max_pool(b: Draft) -> Tensor:
    x = b.pad(b.data(1, 6, 6, 5, fill=between(-2, -1)), pads=((0, 0), *_SAME, (0, 0)))
    return b.max_pool2d(x, window=(2, 2), strides=(2, 2))


@_graph()
def _average_pool(b: Draft) -> Tensor:
    sums = b.sum_pool2d(b.maximum(b.data(1, 7, 7, 24), 0), window=(3, 3), strides=(2, 2), pads=_SAME)
    return b.div(sums, b.weights(4, 4, 1, fill=between(4, 9)))


@_graph()
def _squeeze_excite(b: Draft) -> Tensor:
    x = b.data(2, 5, 5, 24)
    return b.mul(x, b.sigmoid(_product(b, "pointwise", b.reduce_mean(x, axes=[1, 2]), 24)))


@_graph()
def _classifier(b: Draft) -> Tensor:
    pooled = b.reshape(b.reduce_mean(b.data(2, 3, 3, 40), axes=[1, 2]), shape=(2, 40))
    return b.softmax(_product(b, "matmul", pooled, 11))


@_graph()
def _detection_heads(b: Draft) -> Tensor:
    heads = [_product(b, "pointwise", b.data(1, size, size, 8), 6) for size in (5, 3)]
    return b.concat(*(b.reshape(head, shape=(1, -1, 2)) for head in heads), axis=1)


@_graph(*[(kind, "int8") for kind in ("matmul", "pointwise", "3x3", "depthwise")], ("pointwise", "uint8"))
def _requantized(b: Draft, kind: str, dtype: str) -> Tensor:
    """A quantized layer as the readers give it. uint8 weights need int16 once their zero point is gone."""
    channels, is_signed = 19, dtype == "int8"
    x = b.sub(b.cast(b.data(2, 5, 7, channels, dtype=dtype), dtype="int16"), -3 if is_signed else 128)
    weights = partial(b.weights, dtype="int8") if is_signed else partial(b.weights, dtype="int16")
    fill = between(-127, 127) if is_signed else between(-140, 115)
    if kind == "matmul":
        y = b.matmul(x, weights(channels, channels, fill=fill))
    else:
        size, depth = 1 if kind == "pointwise" else 3, 1 if kind == "depthwise" else channels
        filters = weights(channels, size, size, depth, fill=fill)
        y = b.conv2d(x, filters, groups=channels // depth, pads=((size // 2,) * 2,) * 2)
    per_channel = partial(b.weights, channels, dtype="int32")
    y = b.mul_high(
        b.add(y, per_channel(fill=between(-9999, 9999))), per_channel(fill=between(2**30, 2**31 - 1))
    )
    y = b.add(b.rounding_shift(y, per_channel(fill=between(7, 10))), 5 if is_signed else 120)
    low, high = (-100, 127) if is_signed else (0, 255)
    return b.cast(b.minimum(b.maximum(y, low), high), dtype=dtype)


@_graph()
def _rescaled_and_rectified(b: Draft) -> Tensor:
    per_channel = partial(b.weights, 37, dtype="int32")
    y = b.mul_high(b.data(9, 37, dtype="int32"), per_channel(fill=between(2**30, 2**31 - 1)))
    return b.maximum(b.rounding_shift(y, per_channel(fill=between(1, 31))), 0)


@_graph((0, 1), (-135, 0), (-135, 1))
def _clamped_into_int8_convolution(b: Draft, low: int, pad: int) -> Tensor:
    wide = b.data(1, 5, 7, 20, dtype="int32", fill=between(-300, 300))
    x = b.cast(b.minimum(b.maximum(wide, low), low + 255), dtype="int16")
    return b.conv2d(x, b.weights(37, 3, 3, 20, dtype="int8"), pads=((pad, pad), (pad, pad)))


@_graph()
def _dequantize_add_quantize(b: Draft) -> Tensor:
    x, y = (b.dequantize(b.data(5, 37, dtype="int8"), quantization=Quantization(s, 3)) for s in (0.02, 0.031))
    return b.quantize(b.add(x, y), dtype="int8", quantization=Quantization(0.043, -7))


@_graph()
def _dynamic_quantization(b: Draft) -> Tensor:
    sums = b.matmul(b.data(9, 40, dtype="uint8"), b.weights(40, 19, dtype="int8"))
    return b.add(b.mul(b.cast(sums, dtype="float32"), b.data(fill=between(1e-4, 2e-4))), b.weights(19))


@_graph(("left",), ("right",), ("result",))
def _transposed_matmul(b: Draft, which: str) -> Tensor:
    def flipped(x: Tensor, name: str) -> Tensor:
        return b.transpose(x, perm=(0, 2, 1)) if name == which else x

    left, right = flipped(b.data(2, 17, 17), "left"), flipped(b.data(2, 17, 17), "right")
    return flipped(b.matmul(left, right), "result")


@_graph()
def _matmul_with_own_transpose(b: Draft) -> Tensor:
    x = b.data(9, 21)
    return b.matmul(x, b.transpose(x, perm=(1, 0)))


@_graph()
def _sibling_matmuls(b: Draft) -> list[Tensor]:
    x = b.data(2, 9, 24)
    return [_product(b, "matmul", x, outputs, bias) for outputs, bias in ((16, True), (5, False), (33, True))]


@_graph((19, 3, 8, "float32"), (64, 2, 32, "float32"), (19, 2, 16, "float16"))
def _self_attention(b: Draft, tokens: int, heads: int, depth: int, dtype: str) -> Tensor:
    x = b.data(2, tokens, heads * depth, dtype=dtype, fill=between(-0.5, 0.5))
    mask = b.data(2, 1, 1, tokens, dtype=dtype, fill=sprinkled(-1e4, share=0.3))
    q, k, v = (
        b.transpose(
            b.reshape(_product(b, "matmul", x, heads * depth), shape=(2, tokens, heads, -1)), perm=perm
        )
        for perm in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    mixed = b.matmul(b.softmax(b.add(b.div(b.matmul(q, k), math.sqrt(depth)), mask)), v)
    return b.reshape(b.transpose(mixed, perm=(0, 2, 1, 3)), shape=x.shape)


@_graph()
def _attention_on_slices(b: Draft) -> Tensor:
    packed = b.transpose(b.data(1, 13, 3, 2, 16), perm=(2, 0, 3, 1, 4))
    parts = (b.slice(packed, starts=(i, 0, 0, 0, 0), shape=(1, 1, 2, 13, 16)) for i in range(3))
    return b.attention(*(b.reshape(part, shape=(1, 2, 13, 16)) for part in parts), scale=0.25)


@_graph((37, "alone"), (384, "alone"), (64, "with-sum"))
def _add_layer_norm_scale_bias(b: Draft, width: int, outputs: str) -> list[Tensor]:
    total = b.add(b.data(2, 5, width), b.data(2, 5, width))
    y = b.add(b.mul(b.layer_norm(total), b.weights(width)), b.weights(width))
    return [y] if outputs == "alone" else [y, total]


@_graph()
def _feed_forward(b: Draft) -> Tensor:
    x = b.data(1, 9, 24)
    return b.layer_norm(b.add(_product(b, "matmul", b.gelu(_product(b, "matmul", x, 48)), 24), x))


@_graph()
def _embeddings(b: Draft) -> Tensor:
    words = b.gather(b.weights(50, 24), b.data(2, 9, dtype="int64", fill=between(-60, 60)))
    return b.layer_norm(b.add(words, b.slice(b.data(1, 16, 24), starts=(0, 0, 0), shape=(1, 9, 24))))


@_graph()
def _masked_softmax(b: Draft) -> Tensor:
    return b.softmax(b.where(b.data(2, 1, 19, dtype="bool"), b.mul(b.data(2, 5, 19), 0.3), -np.inf))


@_graph()
def _normalize(b: Draft) -> Tensor:
    x = b.data(5, 37)
    return b.mul(x, b.rsqrt(b.add(b.reduce_sum(b.mul(x, x), axes=[1]), 1e-6)))


@_graph(("float32",), ("float16",))
def _chain(b: Draft, dtype: str) -> Tensor:
    x = b.data(3, 5, 19, dtype=dtype)
    y = b.tanh(b.add(b.mul(x, b.data(5, 1, dtype=dtype)), b.weights(19, dtype=dtype)))
    return b.sub(b.abs(y), b.mul(y, x))


@_graph()
def _chain_with_three_outputs(b: Draft) -> list[Tensor]:
    small = b.exp(b.data(19))
    large = b.add(small, b.data(5, 19))
    return [small, large, b.less(large, 1)]


@_graph()
def _chain_that_wraps_around(b: Draft) -> Tensor:
    """Each step must wrap in its own type, though the registers are wider."""
    x = b.div(b.mul(b.data(67, dtype="int8"), b.data(67, dtype="int8")), 3)
    return b.cast(b.shift_right(b.add(b.cast(x, dtype="uint8"), 200), 1), dtype="int32")


@_graph()
def _chain_of_casts(b: Draft) -> Tensor:
    x = b.cast(b.cast(b.data(67, fill=between(-300, 300)), dtype="float16"), dtype="float32")
    return b.sub(x, b.cast(b.cast(x, dtype="int8"), dtype="float32"))


@_graph()
def _chain_of_many_inputs(b: Draft) -> Tensor:
    total = b.data(19)
    for _ in range(40):
        total = b.add(total, b.data(19))
    return total


@_graph()
def _slices_in_chain(b: Draft) -> list[Tensor]:
    """The cell of an LSTM."""
    gates = b.add(b.data(3, 76), b.weights(76))
    i, f, g, o = (b.slice(gates, starts=(0, 19 * n), shape=(3, 19)) for n in range(4))
    cell = b.add(b.mul(b.sigmoid(f), b.data(3, 19)), b.mul(b.sigmoid(i), b.tanh(g)))
    return [b.mul(b.sigmoid(o), b.tanh(cell)), cell]


@_graph()
def _concat_in_chain(b: Draft) -> Tensor:
    """A rotary embedding."""
    x = b.data(2, 5, 18)
    first, second = (b.slice(x, starts=(0, 0, start), shape=(2, 5, 9)) for start in (0, 9))
    return b.add(b.mul(x, b.data(5, 18)), b.mul(b.concat(b.neg(second), first, axis=2), b.data(5, 18)))


@_graph()
def _gathers_in_chain(b: Draft) -> Tensor:
    """Nearest-neighbour upsampling."""
    x = b.exp(b.data(1, 3, 4, 5))
    for axis in (1, 2):
        x = b.gather(x, np.arange(2 * x.shape[axis]) // 2, axis=axis)
    return b.add(x, b.data(1, 6, 8, 5))


@_graph()
def _computed_indices(b: Draft) -> Tensor:
    return b.neg(b.gather(b.data(9, 5), b.sub(b.data(7, dtype="int32", fill=between(0, 12)), 2)))


@_graph()
def _transposes_in_chain(b: Draft) -> Tensor:
    x = b.add(b.data(17, 17), b.weights(17))
    return b.sub(b.mul(b.transpose(x, perm=(1, 0)), 2), x)


@_graph()
def _pad_in_chain(b: Draft) -> Tensor:
    """The padding passes through the second function, but not the first."""
    return b.cos(b.pad(b.exp(b.data(5, 7)), pads=((1, 0), (2, 3)), value=0.5))


@_graph()
def _reshapes_in_chain(b: Draft) -> Tensor:
    x = b.reshape(b.add(b.data(6, 35), b.weights(35)), shape=(2, 21, 5))
    return b.sub(b.reshape(b.mul(x, b.data(21, 1)), shape=(15, 14)), b.data(14))


@_graph()
def _channel_shuffle(b: Draft) -> Tensor:
    x = b.reshape(b.concat(b.data(1, 3, 5, 6), b.abs(b.data(1, 3, 5, 6)), axis=3), shape=(1, 3, 5, 2, 6))
    return b.neg(b.reshape(b.transpose(x, perm=(0, 1, 2, 4, 3)), shape=(1, 3, 5, 12)))


@_graph()
def _moves_in_a_row(b: Draft) -> Tensor:
    x = b.slice(
        b.broadcast(b.data(9, 1, 11), shape=(9, 3, 11)), starts=(8, 0, 1), steps=(-2, 1, 3), shape=(4, 3, 4)
    )
    return b.slice(b.reshape(b.transpose(x, perm=(2, 0, 1)), shape=(6, 8)), starts=(1, 2), shape=(5, 5))


@_graph()
def _reshape_between_product_and_bias(b: Draft) -> Tensor:
    y = b.reshape(_product(b, "matmul", b.data(10, 17), 12, bias=False), shape=(2, 15, 4))
    return b.maximum(b.add(y, b.weights(4)), 0)


@_graph()
def _outputs_that_are_views(b: Draft) -> list[Tensor]:
    x = b.data(6, 7)
    y = b.neg(x)
    return [y, b.reshape(y, shape=(42,)), x]
