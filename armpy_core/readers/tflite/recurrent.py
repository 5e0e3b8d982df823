"""What recurrent operators share: products with any weights, activations, state and two directions."""

from collections.abc import Callable, Sequence

import numpy as np
from tflite import ActivationFunctionType

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor, is_float
from armpy_core.ops import GraphBuilder
from armpy_core.ops.quantized.stored import scale32_of
from armpy_core.ops.recurrent import TANH, Activation
from armpy_core.ops.registry import require
from armpy_core.readers.shared.indexing import move_axis, slice_axes
from armpy_core.readers.tflite.matmul import matrix_product
from armpy_core.readers.tflite.operator import Operator
from armpy_core.readers.tflite.products import channel_scales, dynamic_range_product, is_dynamic_range
from armpy_core.readers.tflite.quantized import activate

# Those that the core's recurrent operators have.
CORE_ACTIVATIONS: dict[int, Activation] = {
    ActivationFunctionType.NONE: ("affine", 1.0, 0.0),
    ActivationFunctionType.RELU: ("relu", 0.0, 0.0),
    ActivationFunctionType.TANH: TANH,
}

# From a sequence whose first axis is time to its outputs, followed by the last states.
Layer = Callable[[Tensor], Sequence[Tensor]]


def weigh(b: GraphBuilder, op: Operator, x: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Floats times the rows of all matrices, which may be 8-bit with dynamic range."""
    product, weights = matrix_product(b, transposed=True), b.apply("concat", *matrices, axis=0)
    if not is_dynamic_range(x, weights):
        return product(x, weights, None)
    scales = np.concatenate([np.broadcast_to(channel_scales(m, 0), m.shape[:1]) for m in matrices])
    return dynamic_range_product(b, product, x, weights, scales, [-1], op.options["AsymmetricQuantizeInputs"])


def as_floats(b: GraphBuilder, weights: Tensor) -> Tensor:
    """Weights that multiply elementwise. Old files declare the signed ones as uint8."""
    if is_float(weights.dtype):
        return weights
    return b.mul(b.cast(b.cast(weights, dtype=np.int8), dtype=np.float32), scale32_of(weights.info))


def activation(b: GraphBuilder, op: Operator, x: Tensor) -> Tensor:
    if op.options["FusedActivationFunction"] == ActivationFunctionType.TANH:
        return b.tanh(x)
    return activate(b, op, x)


def state_for(b: GraphBuilder, state: Tensor, batch: int, size: int) -> Tensor:
    """The file's one row of state serves every sequence of a larger batch."""
    return b.broadcast(b.reshape(state, shape=(-1, size)), shape=(batch, size))


def over_time(
    b: GraphBuilder, op: Operator, layer: Layer, x: Tensor, backwards: bool = False
) -> list[Tensor]:
    require(x.ndim == 3, f"the sequence needs three axes, not {x.info}")
    time_axis, order = 0 if op.options["TimeMajor"] else 1, {0: slice(None, None, -1 if backwards else 1)}
    require(x.shape[time_axis], "the sequence is empty")
    y, *states = layer(slice_axes(b, move_axis(b, x, time_axis, 0), order))
    return [move_axis(b, slice_axes(b, y, order), 0, time_axis), *states]


def one_step(b: GraphBuilder, layer: Layer, x: Tensor) -> list[Tensor]:
    require(x.ndim == 2, f"the input needs two axes, not {x.info}")
    y, *states = layer(b.reshape(x, shape=(1, *x.shape)))
    return [b.reshape(y, shape=y.shape[1:]), *states]


def both_ways(
    b: GraphBuilder,
    op: Operator,
    layers: Sequence[Layer],
    x: Tensor,
    auxiliary: Tensor | None,
    weighs_it: bool,
) -> list[Tensor]:
    """An auxiliary input that the layers weigh extends `x`. Any other is the backward layer's input."""
    inputs = [x, auxiliary or x]
    if auxiliary and weighs_it:
        inputs = [b.apply("concat", x, auxiliary, axis=-1)] * 2
    forward, *forward_states = over_time(b, op, layers[0], inputs[0])
    backward, *backward_states = over_time(b, op, layers[1], inputs[1], backwards=True)
    outputs = (
        [b.apply("concat", forward, backward, axis=-1)] if op.options["MergeOutputs"] else [forward, backward]
    )
    return [*outputs, *forward_states, *backward_states]


def extended(b: GraphBuilder, weights: Tensor, auxiliary: Tensor | None) -> Tensor:
    """The weights for an input that `both_ways` has extended."""
    if auxiliary is None:
        return weights
    if not is_float(weights.dtype):
        raise UnsupportedError("quantized weights for an auxiliary input")
    return b.apply("concat", weights, auxiliary, axis=1)
