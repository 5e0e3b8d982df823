"""Average, maximum and L2 pooling."""

from dataclasses import replace

from armpy_core.graph import Tensor, is_float
from armpy_core.ops.quantized.pooling import rounded_means
from armpy_core.ops.quantized.stored import label
from armpy_core.ops.window import Window
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.pooling import average_pool, max_pool
from armpy_core.readers.tflite.convolution import window_of
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.quantized import activate, fused_bounds, is_quantized, layer


@builtin("MAX_POOL_2D")
def _max_pool(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if is_quantized(x) and op.output.quantization:
        return _pool_layer(b, op, "quantized_max_pool2d", x)
    return activate(b, op, max_pool(b, x, _window(op, x)))


@builtin("AVERAGE_POOL_2D")
def _average_pool(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if is_quantized(x) and op.output.quantization:
        return _pool_layer(b, op, "quantized_average_pool2d", x, count_pads=False)
    window = _window(op, x)
    if is_float(x.dtype):
        return activate(b, op, average_pool(b, x, window))
    return activate(b, op, label(b, rounded_means(b, x, window=window.extents, **window.sliding), op.output))


@builtin("L2_POOL_2D")
def _l2_pool(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    """The root of each window's mean square."""
    return activate(b, op, b.sqrt(average_pool(b, b.mul(x, x), _window(op, x))))


def _pool_layer(b: Lowering, op: Operator, name: str, x: Tensor, **own: bool) -> Tensor:
    """LiteRT pools the stored values, whatever scale the input claims."""
    stored = b.cast(x, dtype=x.dtype, quantization=op.output.quantization)
    window = _window(op, x)
    return layer(
        b, name, [stored], op.output, fused_bounds(op), window=window.extents, **window.sliding, **own
    )


def _window(op: Operator, x: Tensor) -> Window:
    window = window_of(op, x.shape[1:-1], (op.options["FilterHeight"], op.options["FilterWidth"]))
    # LiteRT rounds the number of results towards zero, so a window that is much too large gives none either.
    pads = (
        (before, after if size + before + after >= span - 1 else span - 1 - size - before)
        for size, span, (before, after) in zip(x.shape[1:-1], window.spans, window.pads, strict=True)
    )
    return replace(window, pads=tuple(pads))
