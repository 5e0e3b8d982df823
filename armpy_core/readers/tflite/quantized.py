"""What the quantized forms of many operators share: layers, the fused activation, and lookup tables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tflite import ActivationFunctionType

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.ops import OPS, GraphBuilder
from armpy_core.ops.quantized.layers import FIXED_POINT, fits_a_layer
from armpy_core.ops.quantized.stored import (
    UNBOUNDED,
    Bounds,
    every_value,
    label,
    quantization_of,
    stored_range,
    zero_of,
)
from armpy_core.readers.shared.arithmetic import clamp
from armpy_core.readers.tflite.operator import Operator

ACTIVATION_BOUNDS: dict[int, Bounds] = {
    ActivationFunctionType.NONE: UNBOUNDED,
    ActivationFunctionType.RELU: (0, None),
    ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
    ActivationFunctionType.RELU6: (0, 6),
}


def is_quantized(x: Tensor) -> bool:
    """Wider integers that carry a scale are computed with as plain integers."""
    return x.info.quantization is not None and x.dtype.itemsize <= 2


def fused_bounds(op: Operator) -> Bounds:
    code = op.options["FusedActivationFunction"]
    if code not in ACTIVATION_BOUNDS:
        raise UnsupportedError("a fused activation other than RELU, RELU6 and RELU_N1_TO_1")
    return ACTIVATION_BOUNDS[code]


def fused_range(op: Operator) -> tuple[int, int]:
    return stored_range(op.output, fused_bounds(op))


def layer(
    b: GraphBuilder,
    name: str,
    inputs: Sequence[Tensor],
    output: TensorInfo,
    bounds: Bounds = UNBOUNDED,
    **own: Any,
) -> Tensor:
    """A quantized layer: whole between 8-bit tensors, and otherwise in the same steps. `own` is in full."""
    quantizations = [quantization_of(x.info) for x in inputs]
    attrs = own | {
        "input_quantizations": quantizations,
        "dtype": output.dtype,
        "quantization": quantization_of(output),
        "bounds": stored_range(output, bounds),
        "rounding": FIXED_POINT,
    }
    if all(fits_a_layer(x.dtype, x.quantization) for x in (*(x.info for x in inputs), output)):
        return b.apply(name, *inputs, **attrs)
    steps = OPS[name].decompose
    assert steps
    return steps(b, *inputs, **attrs)


def activation(
    b: GraphBuilder,
    op: Operator,
    x: Tensor,
    function: str = "identity",
    bounds: Bounds = UNBOUNDED,
    slope: float = 0,
) -> Tensor:
    return layer(b, "quantized_activation", [x], op.output, bounds, function=function, slope=slope)


def activate(b: GraphBuilder, op: Operator, x: Tensor) -> Tensor:
    """Apply the fused activation to a result that already has the output's type and scale."""
    bounds = fused_bounds(op)
    if bounds != UNBOUNDED and op.output.quantization and x.dtype.itemsize <= 2:
        return clamp(b, x, *stored_range(op.output, bounds))
    return clamp(b, x, *bounds)


def look_up(b: GraphBuilder, op: Operator, x: Tensor, function: Callable[[Array], Array]) -> Tensor:
    """Apply a function from stored values to stored values, which saturate, through a table of them all."""

    def tabulate() -> Array:
        results = np.nan_to_num(function(every_value(x.dtype)), nan=zero_of(op.output))
        return np.asarray(np.clip(results, *stored_range(op.output)), op.output.dtype)

    return b.gather(label(b, op.table(tabulate), op.output), b.cast(x, dtype=np.int32))
