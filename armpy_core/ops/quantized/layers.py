"""What every quantized layer has: 8-bit tensors at its edges, their scales, bounds and a rounding rule."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from armpy_core.graph import Quantization, Shape, Tensor, TensorInfo
from armpy_core.ops.builder import GraphBuilder
from armpy_core.ops.formulas import clamp
from armpy_core.ops.quantized.stored import label, scale32_of, stored_range, zero_of
from armpy_core.ops.registry import Inferred, define, ints, require

FIXED_POINT, TIES_AWAY, TIES_EVEN = "fixed_point", "ties_away", "ties_even"

Steps: TypeAlias = Callable[..., Tensor]
ShapeRule: TypeAlias = Callable[..., tuple[Shape, dict[str, Any]]]

LAYERS: set[str] = set()


@dataclass(frozen=True)
class Layer:
    """The attributes that all layers share. `output` has no shape, and `bounds` are stored values."""

    inputs: tuple[Quantization, ...]
    output: TensorInfo
    bounds: tuple[int, int]
    rounding: str

    def labelled(self, b: GraphBuilder, *inputs: Tensor) -> list[Tensor]:
        """The first inputs, each with the quantization that the layer reads it by."""
        pairs = zip(inputs, self.inputs, strict=False)
        return [b.cast(x, dtype=x.dtype, quantization=quantization) for x, quantization in pairs]

    def narrower_bounds(self) -> list[int | None]:
        """None for each bound that the output's type enforces by itself."""
        return [None if a == b else a for a, b in zip(self.bounds, stored_range(self.output), strict=True)]

    def bounded(self, b: GraphBuilder, stored: Tensor) -> Tensor:
        return label(b, clamp(b, stored, *self.narrower_bounds()), self.output)

    def quantized(self, b: GraphBuilder, real: Tensor) -> Tensor:
        scale, zero = scale32_of(self.output), zero_of(self.output)
        low, high = (None if x is None else float((x - zero) * scale) for x in self.narrower_bounds())
        inside = clamp(b, real, low, high)
        return b.quantize(inside, dtype=self.output.dtype, quantization=self.output.quantization)


def is_8_bit(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1


def fits_a_layer(dtype: np.dtype[Any], quantization: Quantization | None) -> bool:
    """Whether a tensor can be a layer's result, or any of its inputs but the weights."""
    if not (quantization and quantization.axis is None and is_8_bit(dtype)):
        return False
    holds_zero = np.iinfo(dtype).min <= quantization.zero_point[0] <= np.iinfo(dtype).max
    return holds_zero and 0 < quantization.scale[0] < math.inf


def between_floats(formula: Steps) -> Steps:
    """The steps of `ties_even` for a layer whose meaning in real numbers is `formula(b, *inputs)`."""

    def steps(b: GraphBuilder, layer: Layer, *inputs: Tensor, **own: Any) -> Tensor:
        reals = [b.dequantize(x, quantization=q) for x, q in zip(inputs, layer.inputs, strict=True)]
        return layer.quantized(b, formula(b, *reals, **own))

    return steps


def define_layer(
    name: str, steps: Mapping[str, Steps], elementwise: bool = False, has_weights: bool = False
) -> Callable[[ShapeRule], ShapeRule]:
    """Decorate `rule(layer, *infos, **own)`, which gives the output's shape and the layer's own attributes.

    `steps` has, for each rounding rule, the decomposition `f(builder, layer, *tensors, **own)`.
    """

    def decompose(
        b: GraphBuilder,
        *inputs: Tensor,
        input_quantizations: tuple[Quantization, ...],
        dtype: np.dtype[Any],
        quantization: Quantization,
        bounds: tuple[int, int],
        rounding: str,
        **own: Any,
    ) -> Tensor:
        layer = Layer(input_quantizations, TensorInfo((), dtype, quantization), bounds, rounding)
        with np.errstate(all="ignore"):
            return steps[rounding](b, layer, *inputs, **own)

    def register(rule: ShapeRule) -> ShapeRule:
        @wraps(rule)
        def infer(
            *inputs: TensorInfo,
            quantization: Quantization,
            rounding: str,
            input_quantizations: Sequence[Quantization] | None = None,
            dtype: DTypeLike | None = None,
            bounds: Sequence[int] | None = None,
            **own: Any,
        ) -> Inferred:
            require(inputs, "needs an input")
            require(rounding in steps, f"the rounding must be one of {', '.join(steps)}")
            output = TensorInfo((), inputs[0].dtype if dtype is None else dtype, quantization)
            quantizations = _of_inputs(
                inputs[:2] if has_weights else inputs, input_quantizations, has_weights
            )
            layer = Layer(quantizations, output, _bounds(output, bounds), rounding)
            shape, own = rule(layer, *inputs, **own)
            return TensorInfo(shape, output.dtype, quantization), own | {
                "input_quantizations": quantizations,
                "dtype": output.dtype,
                "quantization": quantization,
                "bounds": layer.bounds,
                "rounding": rounding,
            }

        define(name, decompose=decompose, elementwise=elementwise, since=2)(infer)
        LAYERS.add(name)
        return rule

    return register


def _of_inputs(
    inputs: Sequence[TensorInfo], given: Sequence[Quantization] | None, has_weights: bool
) -> tuple[Quantization, ...]:
    quantizations = tuple(filter(None, [x.quantization for x in inputs] if given is None else given))
    require(len(quantizations) == len(inputs), "each 8-bit input needs a quantization")
    for x, quantization in zip(inputs[:1] if has_weights else inputs, quantizations, strict=False):
        require(
            fits_a_layer(x.dtype, quantization), "an input needs 8 bits, a positive scale and a zero point"
        )
    return quantizations


def _bounds(output: TensorInfo, given: Sequence[int] | None) -> tuple[int, int]:
    fits = fits_a_layer(output.dtype, output.quantization)
    require(fits, "the output needs 8 bits, a positive scale and a zero point")
    lowest, highest = stored_range(output)
    bounds = (lowest, highest) if given is None else ints(given)
    require(
        len(bounds) == 2 and lowest <= bounds[0] <= bounds[1] <= highest, "the bounds do not fit the type"
    )
    return bounds[0], bounds[1]
