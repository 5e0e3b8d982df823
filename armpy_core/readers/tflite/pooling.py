"""Average and maximum pooling."""

import numpy as np

from armpy_core.graph import Tensor, is_float
from armpy_core.ops.quantized.fixed_point import divide_rounding
from armpy_core.ops.quantized.stored import label
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.pooling import average_pool, max_pool, sum_pool, window_counts
from armpy_core.readers.shared.window import Window
from armpy_core.readers.tflite.convolution import window_of
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.quantized import activate


@builtin("MAX_POOL_2D")
def _max_pool(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    return activate(b, op, max_pool(b, x, _window(op, x)))


@builtin("AVERAGE_POOL_2D")
def _average_pool(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    window = _window(op, x)
    if is_float(x.dtype):
        return activate(b, op, average_pool(b, x, window))
    sums = sum_pool(b, b.cast(x, dtype=np.int32), window)
    means = divide_rounding(b, sums, window_counts(x.shape[1:3], window).astype(np.int32))
    return activate(b, op, label(b, means, op.output))


def _window(op: Operator, x: Tensor) -> Window:
    return window_of(op, x.shape[1:-1], (op.options["FilterHeight"], op.options["FilterWidth"]))
