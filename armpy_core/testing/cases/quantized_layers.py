"""Quantized layers, alone and in a row, for each type and rounding rule."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from armpy_core.graph import Quantization, Shape, Tensor
from armpy_core.ops.quantized.layers import FIXED_POINT, TIES_AWAY, TIES_EVEN
from armpy_core.testing.cases.draft import Case, Data, Draft, Fill, between, exactly, single

_SAME_3X3 = ((1, 1), (1, 1))


@dataclass(frozen=True)
class _Scheme:
    dtype: str
    rounding: str

    @property
    def middle(self) -> int:
        return 128 if self.dtype == "uint8" else 0

    def data(self, *shape: int, constant: bool = False) -> Data:
        return Data(shape, self.dtype, between(self.middle - 128, self.middle + 127), constant)

    def scaled(self, scale: float, offset: int = 0) -> Quantization:
        """With its zero point `offset` from the middle of the type."""
        return Quantization(scale, self.middle + offset)

    def case(
        self, op: str, operands: Sequence[Data], inputs: Sequence[Quantization], label: str = "", **attrs: Any
    ) -> Case:
        label = "-".join(filter(None, [self.rounding, label]))
        return single(
            f"quantized_{op}",
            *operands,
            label=label,
            input_quantizations=inputs,
            rounding=self.rounding,
            **attrs,
        )


# As TFLite and ONNX Runtime's quantizer write them.
_SCHEMES = [_Scheme("int8", FIXED_POINT), _Scheme("uint8", FIXED_POINT), _Scheme("int8", TIES_EVEN)]
_UNSIGNED_ONNX = _Scheme("uint8", TIES_EVEN)


def cases() -> Iterator[Case]:
    for scheme in _SCHEMES:
        yield from _convolutions(scheme)
        yield from _arithmetic(scheme)
        yield from _pools(scheme)
        yield from _activations(scheme)
        yield Case(f"graph/quantized-layers/{scheme.dtype}/{scheme.rounding}", partial(_block, scheme))
    for scheme in (*_SCHEMES, _UNSIGNED_ONNX, _Scheme("int8", TIES_AWAY), _Scheme("uint8", TIES_AWAY)):
        yield from _matmuls(scheme)
    for scheme in _SCHEMES:
        yield from _ties(scheme)
        yield from _extremes(scheme)


def _product(
    scheme: _Scheme, op: str, x: Shape, weights: Data, bias: str = "int32", label: str = "", **attrs: Any
) -> Case:
    """Signed weights have a scale for each channel. The output's scale keeps most results inside its type."""
    axis = 0 if op == "conv2d" else len(weights.shape) - 1
    channels = weights.shape[axis]
    terms = math.prod(weights.shape[1:]) if op == "conv2d" else weights.shape[-2]
    by_channel = weights.dtype == "int8" and weights.constant
    of_weights = (
        Quantization(np.linspace(0.004, 0.013, channels), 0, axis)
        if by_channel
        else _Scheme(weights.dtype, "").scaled(0.011, -9)
    )
    fill: Fill = between(-9000, 9000) if bias == "int32" else between(-2, 2)
    operands = [scheme.data(*x), weights, *([Data((channels,), bias, fill, constant=True)] if bias else [])]
    output = scheme.scaled(0.0271 * math.sqrt(terms), -20)
    return scheme.case(
        op, operands, [scheme.scaled(0.0235, 11), of_weights], label, quantization=output, **attrs
    )


def _convolutions(scheme: _Scheme) -> Iterator[Case]:
    conv, weights = partial(_product, scheme, "conv2d"), partial(scheme.data, constant=True)
    relu6 = scheme.middle - 20, scheme.middle + 31
    yield conv((1, 7, 6, 16), weights(24, 1, 1, 16))
    yield conv((2, 9, 8, 3), weights(8, 3, 3, 3), label="strided", strides=(2, 2), pads=((1, 1), (0, 1)))
    yield conv((1, 6, 7, 8), weights(8, 3, 3, 1), label="depthwise", pads=_SAME_3X3, groups=8, bounds=relu6)
    yield conv((1, 9, 9, 6), weights(4, 3, 2, 3), bias="", label="grouped", dilations=(2, 3), groups=2)
    if scheme.rounding == TIES_EVEN:
        mixed = partial(_product, _UNSIGNED_ONNX, "conv2d")
        yield mixed((1, 5, 5, 4), weights(8, 3, 3, 4), bias="float32", pads=_SAME_3X3, bounds=(108, 255))


def _matmuls(scheme: _Scheme) -> Iterator[Case]:
    matmul = partial(_product, scheme, "matmul")
    yield matmul((5, 48), scheme.data(48, 21, constant=True))
    if scheme.rounding != TIES_AWAY:
        yield matmul((2, 3, 7, 9), scheme.data(3, 9, 5), bias="")
    # Every fourth sum lies on a tie, of either sign. Fixed point rounds twice, and so moves others too.
    x = Data((129, 1), scheme.dtype, exactly(np.arange(-64, 65)[:, None] + scheme.middle))
    one = Data((1, 1), scheme.dtype, exactly(scheme.middle + 1), constant=True)
    yield scheme.case("matmul", [x, one], [scheme.scaled(0.5)] * 2, "ties", quantization=scheme.scaled(1))


def _ties(scheme: _Scheme) -> Iterator[Case]:
    """Small values and scales that are powers of two: many results lie on a tie, and none is clamped.

    Random scales meet a tie too seldom to show how a kernel that fuses the requantization rounds.
    """

    def small(*shape: int, reach: int, constant: bool = False) -> Data:
        return Data(shape, scheme.dtype, between(scheme.middle - reach, scheme.middle + reach), constant)

    image, half = small(1, 6, 7, 16, reach=4), scheme.scaled(0.5, 1)
    # Fixed point shifts by 0 to 3 bits, after a product that has ties of its own.
    by_channel = Quantization(2.0 ** -(np.arange(16) % 4), 0, 0) if scheme.dtype == "int8" else None
    scales, bias = [half, by_channel or scheme.scaled(0.25)], Data((16,), "int32", between(-9, 9), True)
    case = partial(scheme.case, quantization=scheme.scaled(1, -3))
    for label, size, depth in [("pointwise", 1, 16), ("3x3", 3, 16), ("depthwise", 3, 1)]:
        operands, pads = [image, small(16, size, size, depth, reach=2, constant=True), bias], (size // 2,) * 2
        yield case("conv2d", operands, scales, f"{label}-ties", pads=(pads, pads), groups=16 // depth)
    operands = [small(9, 16, reach=4), small(16, 16, reach=2, constant=True), bias]
    yield case("matmul", operands, [half, scheme.scaled(0.25)], "ties")
    for op in ("add", "mul"):
        yield case(op, [image, image], [half, scheme.scaled(0.25)], "ties")


def _extremes(scheme: _Scheme) -> Iterator[Case]:
    """What real models have now and then, and hardware may lack."""
    middle, constant = scheme.middle, partial(Data, dtype=scheme.dtype, constant=True)
    # All terms have one sign, so the sums need 26 bits.
    x = Data((3, 1024), scheme.dtype, between(middle - 40, middle + 127))
    operands = [x, constant((1024, 7), fill=between(middle + 10, middle + 127))]
    lowest = scheme.scaled(0.0235, -128)
    yield scheme.case("matmul", operands, [lowest] * 2, "large-sums", quantization=scheme.scaled(89.3, -128))

    x = Data((1, 4, 5, 3), scheme.dtype, between(middle - 4, middle + 4))
    operands = [x, constant((8, 1, 1, 3), fill=between(middle - 3, middle + 3))]
    scales = [scheme.scaled(0.0317, 1), scheme.scaled(0.61)]
    yield scheme.case("conv2d", operands, scales, "factor-above-1", quantization=scheme.scaled(0.0071))

    relu6, weights = (middle - 20, middle + 31), partial(scheme.data, constant=True)
    yield _product(scheme, "matmul", (5, 24), weights(24, 9), label="relu6", bounds=relu6)
    if scheme.rounding == TIES_EVEN:
        uneven = Quantization(np.linspace(0.004, 0.013, 8), middle + 7 * np.arange(-4, 4), 0)
        operands, scales = [scheme.data(1, 5, 4, 6), weights(8, 3, 3, 6)], [scheme.scaled(0.0235, 11), uneven]
        yield scheme.case("conv2d", operands, scales, "zero-points", quantization=scheme.scaled(0.213))


def _arithmetic(scheme: _Scheme) -> Iterator[Case]:
    inputs = [scheme.scaled(0.0317, -40), scheme.scaled(0.0193, 7)]
    image, upper_half = scheme.data(2, 5, 7, 8), (scheme.middle - 3, scheme.middle + 127)
    for op, scale in (("add", 0.0443), ("sub", 0.0391), ("mul", 0.0557)):
        case = partial(scheme.case, op, quantization=scheme.scaled(scale, -3))
        yield case([image, image], inputs)
        yield case([image, scheme.data(8, constant=op != "mul")], inputs, "relu", bounds=upper_half)
    parts = [scheme.data(2, 3, 12), scheme.data(2, 3, 8), scheme.data(2, 3, 1)]
    yield scheme.case("concat", parts, [*inputs, inputs[0]], axis=2, quantization=inputs[0])
    yield scheme.case(
        "concat", [scheme.data(2, 3, 5)] * 2, [inputs[1]] * 2, "same-scale", axis=1, quantization=inputs[1]
    )


def _pools(scheme: _Scheme) -> Iterator[Case]:
    x, source = [scheme.data(2, 7, 8, 5)], scheme.scaled(0.0317, -40)
    other = scheme.scaled(0.0193, -33)
    output = other if scheme.rounding == TIES_EVEN else source
    relu = scheme.middle - 33, scheme.middle + 127
    for op in ("max_pool2d", "average_pool2d"):
        case = partial(scheme.case, op, x, [source], quantization=output)
        yield case(window=(2, 2), strides=(2, 2))
        yield case("padded", window=(3, 3), strides=(2, 1), pads=_SAME_3X3, bounds=relu)
        if scheme.rounding == TIES_EVEN:
            yield case("dilated", window=(3, 2), dilations=(2, 3))
    if scheme.rounding == TIES_EVEN:
        yield case("counted-pads", window=(3, 3), pads=_SAME_3X3, count_pads=True)
    yield scheme.case("mean", x, [source], "image", axes=(1, 2), quantization=other)
    yield scheme.case("mean", x, [source], "channels", axes=(3,), quantization=other)


def _activations(scheme: _Scheme) -> Iterator[Case]:
    shares, source = scheme.scaled(1 / 256, -128), scheme.scaled(0.0431, 5)
    yield scheme.case("softmax", [scheme.data(9, 12)], [source], quantization=shares)
    yield scheme.case(
        "softmax", [scheme.data(3, 6, 7)], [source], "axis-1", axis=1, beta=0.7, quantization=shares
    )
    every_value = [Data((256,), scheme.dtype, exactly(np.arange(-128, 128) + scheme.middle))]
    case = partial(scheme.case, "activation", every_value, [source])
    yield case(
        "relu", quantization=scheme.scaled(0.0293, -90), bounds=(scheme.middle - 90, scheme.middle + 115)
    )
    other_type = _Scheme("uint8" if scheme.dtype == "int8" else "int8", scheme.rounding)
    yield case("other-type", dtype=other_type.dtype, quantization=other_type.scaled(0.0431, 5))
    for function, slope, output in [
        ("leaky_relu", 0.1, scheme.scaled(0.0229, -103)),
        ("sigmoid", 0, shares),
        ("tanh", 0, scheme.scaled(1 / 128)),
        ("elu", 0.7, scheme.scaled(0.0243, -99)),
        ("hard_sigmoid", 0.2, shares),
        ("hard_swish", 0, scheme.scaled(0.0223, -111)),
        ("gelu", 0, scheme.scaled(0.0223, -119)),
        ("gelu_tanh", 0, scheme.scaled(0.0223, -119)),
    ]:
        yield case(function, function=function, slope=slope, quantization=output)


def _block(scheme: _Scheme, b: Draft) -> list[Tensor]:
    """A residual block and a classifier. The residual is read three times: twice inside, and as an output."""

    def layer(op: str, *inputs: Tensor, scale: float, offset: int = 0, **attrs: Any) -> Tensor:
        output = scheme.scaled(scale, offset)
        return b.apply(f"quantized_{op}", *inputs, quantization=output, rounding=scheme.rounding, **attrs)

    def weights(*shape: int) -> Tensor:
        return b.cast(b.draw(scheme.data(*shape, constant=True)), dtype=scheme.dtype, quantization=small)

    small, x = scheme.scaled(0.0037), b.draw(scheme.data(1, 6, 6, 8))
    sources = {"input_quantizations": [scheme.scaled(0.0235, 11), small]}
    residual = layer("conv2d", x, weights(16, 1, 1, 8), scale=0.0317, offset=-9, **sources)
    relu = scheme.middle - 70, scheme.middle + 127
    sliding = {"pads": _SAME_3X3, "groups": 16, "bounds": relu}
    y = layer("conv2d", residual, weights(16, 3, 3, 1), scale=0.0193, offset=-70, **sliding)
    y = layer("mean", layer("add", y, residual, scale=0.0391, offset=3), scale=0.0113, axes=(1, 2))
    return [layer("matmul", b.reshape(y, shape=(1, 16)), weights(16, 24), scale=0.0171), residual]
