"""Standard operators between DequantizeLinear and QuantizeLinear, as the core's quantized layers.

Each function here stands beside the lowering of its operator, and takes the same attributes. It gives None
for a form that no layer has, which then runs in floats.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from armpy_core.graph import Quantization, Tensor
from armpy_core.ops.quantized.layers import TIES_EVEN, fits_a_layer, is_8_bit
from armpy_core.ops.registry import axis_of
from armpy_core.ops.window import Window
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import DType, axes_of, channels_first, channels_last
from armpy_core.readers.onnx.operators.quantization import Dequantized
from armpy_core.readers.onnx.operators.registry import NEWEST_OPSET
from armpy_core.readers.onnx.operators.windows import window_of, with_partial_windows
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import move_axis
from armpy_core.readers.shared.values import Ints


class Target(NamedTuple):
    """What QuantizeLinear makes of the result, and the stored bounds of a Relu or Clip before it."""

    dtype: DType
    quantization: Quantization
    bounds: Sequence[int] | None = None

    @staticmethod
    def of(scale: Tensor, zero: Tensor | None, default: DType) -> "Target | None":
        """None unless a layer can give it. Without a zero point its type is `default`."""
        if scale.dtype != np.float32 or not all(p.is_constant and p.size == 1 for p in (scale, zero) if p):
            return None
        target = Target(zero.dtype if zero else default, Quantization(scale.value, zero.value if zero else 0))
        return target if fits_a_layer(target.dtype, target.quantization) else None

    def layer(
        self, b: Lowering, op: str, quantizations: Sequence[Quantization | None], *inputs: Tensor, **own: Any
    ) -> Tensor:
        return b.apply(
            op,
            *inputs,
            input_quantizations=quantizations,
            dtype=self.dtype,
            quantization=self.quantization,
            bounds=self.bounds,
            rounding=TIES_EVEN,
            **own,
        )


def as_layer(
    b: Lowering,
    op_type: str,
    target: Target | None,
    operands: Sequence[Dequantized],
    *others: Tensor | None,
    opset: int = NEWEST_OPSET,
    **attributes: Any,
) -> Tensor | None:
    """The layer for an operator whose inputs are `operands` and then `others`, if there is one."""
    if not (target and all(x.stored.size and is_8_bit(x.stored.dtype) for x in operands)):
        return None
    but_weights = operands[:1] if op_type in ("Conv", "MatMul", "Gemm") else operands
    if not all(fits_a_layer(x.stored.dtype, x.quantization) for x in but_weights):
        return None
    lower = _softmax_of_rows if op_type == "Softmax" and opset < 13 else LAYERS[op_type][1]
    return lower(b, target, *operands, *others, **attributes)


def _along_channels(w: Dequantized, axis: int, new_axis: int) -> Quantization | None:
    """The weights' quantization once their output channels have moved, if it varies along nothing else."""
    quantization = w.quantization
    if not quantization or quantization.axis is None:
        return quantization
    fits = quantization.axis == axis % w.stored.ndim and len(quantization.scale) == w.stored.shape[axis]
    return Quantization(quantization.scale, quantization.zero_point, new_axis) if fits else None


def _image(b: Lowering, x: Tensor) -> Tensor:
    """NHWC, with a height of 1 for a signal."""
    x = channels_last(b, x)
    return x if x.ndim == 4 else b.reshape(x, shape=(x.shape[0], 1, *x.shape[1:]))


def _sliding(
    b: Lowering,
    target: Target,
    op: str,
    quantizations: Sequence[Quantization | None],
    window: Window,
    /,
    *inputs: Tensor,
    **own: Any,
) -> Tensor:
    y = target.layer(b, op, quantizations, _image(b, inputs[0]), *inputs[1:], **window.as_2d().sliding, **own)
    return channels_first(b, y if window.rank == 2 else b.reshape(y, shape=(y.shape[0], *y.shape[2:])))


def _window(x: Tensor, extents: Sequence[int], attributes: Mapping[str, Any]) -> Window:
    given = {key: attributes[key] for key in attributes.keys() & {"strides", "dilations", "pads", "auto_pad"}}
    return window_of(x.shape[2:], extents, **given)


def _conv(
    b: Lowering, target: Target, x: Dequantized, w: Dequantized, bias: Tensor | None = None, **attributes: Any
) -> Tensor | None:
    extents, quantization = w.stored.shape[2:], _along_channels(w, 0, 0)
    declared = tuple(attributes.get("kernel_shape") or extents)
    if not (quantization and x.stored.ndim == w.stored.ndim in (3, 4) and declared == extents):
        return None
    inputs = [x.stored, _image(b, w.stored), *filter(None, [bias])]
    window, groups = _window(x.stored, extents, attributes), attributes.get("group", 1)
    return _sliding(
        b, target, "quantized_conv2d", [x.quantization, quantization], window, *inputs, groups=groups
    )


def _matmul(b: Lowering, target: Target, x: Dequantized, w: Dequantized) -> Tensor | None:
    quantization = _along_channels(w, -1, w.stored.ndim - 1)
    if not quantization or min(x.stored.ndim, w.stored.ndim) < 2:
        return None
    return target.layer(b, "quantized_matmul", [x.quantization, quantization], x.stored, w.stored)


def _gemm(
    b: Lowering,
    target: Target,
    x: Dequantized,
    w: Dequantized,
    addend: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor | None:
    if not (x.stored.ndim == w.stored.ndim == 2 and alpha == beta == 1):
        return None
    left, right = (
        move_axis(b, t.stored, 0, 1) if flip else t.stored for t, flip in ((x, transA), (w, transB))
    )
    quantization, units = _along_channels(w, 0 if transB else 1, 1), right.shape[1]
    if not quantization or (addend and addend.shape not in ((units,), (1, units))):
        return None
    bias = [b.reshape(addend, shape=(units,))] if addend else []
    return target.layer(b, "quantized_matmul", [x.quantization, quantization], left, right, *bias)


def _of_operands(op: str, b: Lowering, target: Target, *operands: Dequantized, **own: Any) -> Tensor:
    return target.layer(b, op, [x.quantization for x in operands], *(x.stored for x in operands), **own)


def _pool(op: str, b: Lowering, target: Target, x: Dequantized, **attributes: Any) -> Tensor | None:
    if x.stored.ndim not in (3, 4):
        return None
    given = _window(x.stored, attributes.get("kernel_shape", ()), attributes)
    window = with_partial_windows(given, x.stored.shape[2:], attributes.get("ceil_mode", 0))
    own: dict[str, Any] = {"window": window.as_2d().extents}
    if attributes.get("count_include_pad") and any(map(any, given.pads)):
        # What a partial window lacks is never counted, and a layer counts all of its padding or none.
        if window != given:
            return None
        own["count_pads"] = True
    return _sliding(b, target, op, [x.quantization], window, x.stored, **own)


def _rescaled(b: Lowering, target: Target, x: Dequantized) -> Tensor:
    is_same = (x.stored.dtype, x.quantization) == (target.dtype, target.quantization) and not target.bounds
    return x.stored if is_same else _activation(b, target, x)


def _largest(b: Lowering, target: Target, x: Dequantized, *, axes: Sequence[int]) -> Tensor:
    """Dequantizing keeps the order of values, so the bytes may be compared."""
    return _rescaled(b, target, x._replace(stored=b.reduce_max(x.stored, axes=axes)))


_mean = partial(_of_operands, "quantized_mean")


def _reduction(
    reduce: Callable[..., Tensor],
    b: Lowering,
    target: Target,
    x: Dequantized,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor | None:
    chosen = [] if axes is None else axes_of(b, axes, x.stored.ndim)
    if not (chosen := chosen or ([] if noop_with_empty_axes else [*range(x.stored.ndim)])):
        return None
    y = reduce(b, target, x, axes=chosen)
    return y if keepdims else drop_axes(b, y, chosen)


def _global_pool(reduce: Callable[..., Tensor], b: Lowering, target: Target, x: Dequantized) -> Tensor | None:
    return _reduction(reduce, b, target, x, range(2, x.stored.ndim), noop_with_empty_axes=1)


def _sum(b: Lowering, target: Target, *terms: Dequantized) -> Tensor | None:
    return _of_operands("quantized_add", b, target, *terms) if len(terms) == 2 else None


def _softmax_of_rows(b: Lowering, target: Target, x: Dequantized, *, axis: int = 1) -> Tensor:
    shape = x.stored.shape
    rows = b.reshape(x.stored, shape=(*shape[: axis_of(axis, len(shape))], math.prod(shape[axis:])))
    return b.reshape(target.layer(b, "quantized_softmax", [x.quantization], rows), shape=shape)


_activation = partial(_of_operands, "quantized_activation")


def _sloping(function: str, b: Lowering, target: Target, x: Dequantized, *, alpha: float) -> Tensor | None:
    return _activation(b, target, x, function=function, slope=alpha) if np.isfinite(alpha) else None


def _hard_sigmoid(
    b: Lowering, target: Target, x: Dequantized, *, alpha: float = 0.2, beta: float = 0.5
) -> Tensor | None:
    fits = beta == 0.5 and np.isfinite(alpha)
    return _activation(b, target, x, function="hard_sigmoid", slope=alpha) if fits else None


def _gelu(b: Lowering, target: Target, x: Dequantized, *, approximate: str = "none") -> Tensor | None:
    return _activation(b, target, x, function="gelu_tanh" if approximate == "tanh" else "gelu")


# For each operator: how many of its inputs must come from DequantizeLinear, or None for all; and its layer.
LAYERS: dict[str, tuple[int | None, Callable[..., Tensor | None]]] = {
    "Conv": (2, _conv),
    "MatMul": (2, _matmul),
    "Gemm": (2, _gemm),
    "Add": (2, partial(_of_operands, "quantized_add")),
    "Sum": (None, _sum),
    "Sub": (2, partial(_of_operands, "quantized_sub")),
    "Mul": (2, partial(_of_operands, "quantized_mul")),
    "Concat": (None, partial(_of_operands, "quantized_concat")),
    "MaxPool": (1, partial(_pool, "quantized_max_pool2d")),
    "AveragePool": (1, partial(_pool, "quantized_average_pool2d")),
    "GlobalAveragePool": (1, partial(_global_pool, _mean)),
    "GlobalMaxPool": (1, partial(_global_pool, _largest)),
    "ReduceMean": (1, partial(_reduction, _mean)),
    "ReduceMax": (1, partial(_reduction, _largest)),
    "Softmax": (1, partial(_of_operands, "quantized_softmax")),
    "Identity": (1, _activation),
    "LeakyRelu": (1, partial(_sloping, "leaky_relu", alpha=0.01)),
    "Elu": (1, partial(_sloping, "elu", alpha=1.0)),
    "Sigmoid": (1, partial(_activation, function="sigmoid")),
    "Tanh": (1, partial(_activation, function="tanh")),
    "Gelu": (1, _gelu),
    "HardSigmoid": (1, _hard_sigmoid),
    "HardSwish": (1, partial(_activation, function="hard_swish")),
}
