"""Dilating, padding and reducing over windows on any axes, as in StableHLO."""

from collections.abc import Sequence
from functools import partial, reduce

from tflite import ReduceWindowFunction

from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.ops.window import Window
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.indexing import insert_axis, pad_with_value, slice_axes
from armpy_core.readers.shared.sizes import require_steps
from armpy_core.readers.shared.values import ints_of
from armpy_core.readers.tflite.operator import Operator, builtin

_COMBINERS = {
    ReduceWindowFunction.ADD: "add",
    ReduceWindowFunction.MUL: "mul",
    ReduceWindowFunction.MINIMUM: "minimum",
    ReduceWindowFunction.MAXIMUM: "maximum",
    ReduceWindowFunction.ALL: "bit_and",
    ReduceWindowFunction.ANY: "bit_or",
}


def _dilated(b: Lowering, x: Tensor, dilations: Sequence[int], value: Tensor) -> Tensor:
    require(len(dilations) == x.ndim and min(dilations, default=1) > 0, "each axis needs a positive dilation")
    for axis, (size, dilation) in enumerate(zip(x.shape, dilations, strict=True)):
        if dilation > 1 and size:
            pads = [(0, dilation - 1) if i == axis + 1 else (0, 0) for i in range(x.ndim + 1)]
            spread = pad_with_value(b, insert_axis(b, x, axis + 1), pads, value)
            spread = b.reshape(spread, shape=(*x.shape[:axis], size * dilation, *x.shape[axis + 1 :]))
            x = slice_axes(b, spread, {axis: slice((size - 1) * dilation + 1)})
    return x


def _padded(b: Lowering, x: Tensor, lows: Sequence[int], highs: Sequence[int], value: Tensor) -> Tensor:
    """A negative pad crops."""
    require(len(lows) == len(highs) == x.ndim, "each axis needs one pair of pads")
    pairs = list(zip(lows, highs, strict=True))
    x = pad_with_value(b, x, [(max(low, 0), max(high, 0)) for low, high in pairs], value)
    kept = {axis: slice(max(-low, 0), high if high < 0 else None) for axis, (low, high) in enumerate(pairs)}
    return slice_axes(b, x, kept)


def _reduced(b: Lowering, x: Tensor, first: Tensor, window: Window, primitive: str) -> Tensor:
    """One axis after the other, as a chain of elementwise steps."""
    require(window.rank == x.ndim, "the window needs one size for each axis")
    require_steps(sum(window.extents), nodes_each=2)
    combine = partial(b.apply, primitive)
    for axis, count in enumerate(window.output_sizes(x.shape)):
        stride, starts = window.strides[axis], range(0, window.spans[axis], window.dilations[axis])
        taps = (slice(start, start + max(count, 0) * stride, stride) for start in starts)
        x = reduce(combine, (slice_axes(b, x, {axis: tap}) for tap in taps))
    return combine(b.reshape(first, shape=()), x)


@builtin("DILATE")
def _dilate(b: Lowering, op: Operator, x: Tensor, dilations: Tensor, value: Tensor) -> Tensor:
    return _dilated(b, x, ints_of(b, dilations), value)


@builtin("STABLEHLO_PAD")
def _pad(b: Lowering, op: Operator, x: Tensor, value: Tensor) -> Tensor:
    x = _dilated(b, x, [gap + 1 for gap in op.options.integers("InteriorPadding")], value)
    return _padded(b, x, op.options.integers("EdgePaddingLow"), op.options.integers("EdgePaddingHigh"), value)


@builtin("REDUCE_WINDOW")
def _reduce_window(
    b: Lowering, op: Operator, x: Tensor, first: Tensor, extents: Tensor, strides: Tensor, dilations: Tensor
) -> Tensor:
    require(op.options["ReduceFunction"] in _COMBINERS, "the function is unknown")
    window = Window.of(ints_of(b, extents), ints_of(b, strides), ints_of(b, dilations))
    return _reduced(b, x, first, window, _COMBINERS[op.options["ReduceFunction"]])


@builtin("STABLEHLO_REDUCE_WINDOW")
def _reduce_padded_window(b: Lowering, op: Operator, x: Tensor, first: Tensor) -> Tensor:
    listed = op.options.integers
    pads = listed("Padding") or (0,) * 2 * x.ndim
    x = _dilated(b, x, listed("BaseDilations") or (1,) * x.ndim, first)
    window = Window.of(listed("WindowDimensions"), listed("WindowStrides"), listed("WindowDilations"))
    return _reduced(b, _padded(b, x, pads[::2], pads[1::2], first), first, window, op.options["Combine"])
