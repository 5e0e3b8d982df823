"""What the quantized forms of many operators share: the fused activation, and lookup tables."""

from collections.abc import Callable

import numpy as np
from tflite import ActivationFunctionType

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Array, Tensor
from armpy_core.ops import GraphBuilder
from armpy_core.ops.quantized.stored import UNBOUNDED, Bounds, every_value, label, stored_range, zero_of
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
