"""Plain recurrent layers, and SVDF, which filters each feature over its recent past."""

from functools import partial

import numpy as np

from armpy_core.graph import Tensor, is_float
from armpy_core.ops.formulas import clamp
from armpy_core.ops.quantized.fixed_point import multiplier, rescale
from armpy_core.ops.quantized.stored import centred, scale32_of, store, stored_range
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import insert_axis, move_axis, slice_axes, split
from armpy_core.readers.shared.recurrent import outputs_and_states
from armpy_core.readers.shared.sizes import require_steps
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.recurrent import (
    CORE_ACTIVATIONS,
    activation,
    as_floats,
    both_ways,
    extended,
    one_step,
    over_time,
    state_for,
    weigh,
)


def _layer(
    b: Lowering, op: Operator, weights: Tensor, recurrent: Tensor, bias: Tensor, state: Tensor, x: Tensor
) -> list[Tensor]:
    require(is_float(x.dtype), "defined for floats alone")
    steps, batch, _ = x.shape
    driven, state = b.add(weigh(b, op, x, [weights]), bias), state_for(b, state, batch, bias.size)
    if (function := CORE_ACTIVATIONS.get(op.options["FusedActivationFunction"])) and is_float(
        recurrent.dtype
    ):
        matrix = insert_axis(b, move_axis(b, recurrent, 0, 1), 0)
        rows = b.rnn(insert_axis(b, driven, 2), matrix, insert_axis(b, state, 1), activations=[[function]])
        return [drop_axes(b, y, [-2]) for y in outputs_and_states(b, rows, steps)]
    require_steps(steps, nodes_each=15)
    outputs = []
    for step in split(b, driven, [1] * steps, 0):
        state = activation(b, op, b.add(drop_axes(b, step, [0]), weigh(b, op, state, [recurrent])))
        outputs.append(insert_axis(b, state, 0))
    return [b.apply("concat", *outputs, axis=0), state]


@builtin("RNN", updates=(4,))
def _rnn(
    b: Lowering, op: Operator, x: Tensor, weights: Tensor, recurrent: Tensor, bias: Tensor, state: Tensor
) -> list[Tensor]:
    return one_step(b, partial(_layer, b, op, weights, recurrent, bias, state), x)


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN", updates=(4,))
def _sequence_rnn(
    b: Lowering, op: Operator, x: Tensor, weights: Tensor, recurrent: Tensor, bias: Tensor, state: Tensor
) -> list[Tensor]:
    return over_time(b, op, partial(_layer, b, op, weights, recurrent, bias, state), x)


@builtin("BIDIRECTIONAL_SEQUENCE_RNN", updates=(4, 8))
def _bidirectional_rnn(b: Lowering, op: Operator, x: Tensor, *others: Tensor) -> list[Tensor]:
    require(len(others) == 11 and all(others[:8]), "needs 12 inputs, of which the last 3 may be omitted")
    layers = [
        partial(_layer, b, op, extended(b, weights, auxiliary), *rest)
        for (weights, *rest), auxiliary in zip((others[:4], others[4:8]), others[9:], strict=True)
    ]
    return both_ways(b, op, layers, x, others[8], weighs_it=others[9] is not None)


@builtin("SVDF", updates=(4,))
def _svdf(
    b: Lowering,
    op: Operator,
    x: Tensor,
    features: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
) -> list[Tensor]:
    """The state has the last values of each feature, oldest first. A unit sums `Rank` filtered features."""
    require(
        x.ndim == filters.ndim == 2 and state and op.options["Rank"] > 0, "needs matrices, a state and a rank"
    )
    assert state is not None
    batch, (count, memory), units = x.shape[0], filters.shape, filters.shape[0] // op.options["Rank"]
    if is_float(x.dtype):
        newest, taps = weigh(b, op, x, [features]), as_floats(b, filters)
    else:
        sums = b.matmul(centred(b, x, np.int16), move_axis(b, features, 0, 1))
        factor = multiplier(scale32_of(x.info) * scale32_of(features.info) / scale32_of(state.info))
        newest, taps = (
            clamp(b, rescale(b, sums, factor), *stored_range(state.info)),
            b.cast(filters, dtype=np.int32),
        )
    past = b.reshape(state_for(b, state, batch, count * memory), shape=(batch, count, memory))
    kept = b.cast(slice_axes(b, past, {2: slice(1, None)}), dtype=newest.dtype)
    window = b.apply("concat", kept, insert_axis(b, newest, 2), axis=2)
    terms = b.reshape(b.mul(window, taps), shape=(batch, units, op.options["Rank"] * memory))
    y = drop_axes(b, b.reduce_sum(terms, axes=[2]), [2])
    y = y if bias is None else b.add(y, bias)
    if is_float(x.dtype):
        y = activation(b, op, y)
    else:
        # LiteRT's integer kernel applies no activation: the output's range stands for it.
        factor = multiplier(scale32_of(state.info) * scale32_of(filters.info) / scale32_of(op.output))
        y = store(b, rescale(b, y, factor), op.output)
    return [y, b.cast(b.reshape(window, shape=(batch, count * memory)), dtype=state.dtype)]
