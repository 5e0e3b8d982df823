"""Matrix products, convolution and pooling. Backends compute them; a pass folds small constant products.

Images are NHWC. `pads` is ((top, bottom), (left, right)).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from armpy_core._limits import limits
from armpy_core.errors import UnsupportedError
from armpy_core.graph import TensorInfo
from armpy_core.ops.registry import Inferred, broadcast_shapes, define, ints, none_negative, require

NO_PADS = ((0, 0), (0, 0))


def _product_type(a: TensorInfo, b: TensorInfo, dtype: DTypeLike | None) -> np.dtype[Any]:
    if a.dtype.kind == "f":
        require(a.dtype == b.dtype and (dtype is None or dtype == a.dtype), "the types differ")
        return a.dtype
    require(a.dtype.kind in "iu" and b.dtype.kind in "iu", "needs two floats of one type, or two integers")
    result = np.dtype(dtype or (a.dtype if a.dtype.itemsize >= 4 else np.int32))
    require(result.kind in "iu" and result.itemsize >= 4, "integers sum in 32 or 64 bits")
    return result


def _slide(
    x: TensorInfo,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[Sequence[int]],
) -> tuple[list[int], dict[str, Any]]:
    """The batch, height and width of the result of sliding `window` over `x`, and the attributes."""
    strides, dilations, pads = ints(strides), ints(dilations), tuple(ints(pad) for pad in pads)
    require(len(x.shape) == 4, "the image needs four axes")
    require(len(window) == len(strides) == len(dilations) == len(pads) == 2, "attributes need two entries")
    require(min(*window, *strides, *dilations) > 0, "windows, strides and dilations must be positive")
    require(all(len(pad) == 2 and none_negative(pad) for pad in pads), "pads are pairs, and not negative")
    padded = math.prod(size + sum(pad) for size, pad in zip(x.shape, ((), *pads, ()), strict=True))
    if padded * x.dtype.itemsize > limits.tensor_bytes:
        raise UnsupportedError("the padded image is larger than armpy.limits.tensor_bytes")
    sizes = [
        (size + sum(pad) - (extent - 1) * dilation - 1) // stride + 1
        for size, extent, stride, dilation, pad in zip(
            x.shape[1:3], window, strides, dilations, pads, strict=True
        )
    ]
    require(none_negative(sizes), "the window is larger than the padded image")
    return [x.shape[0], *sizes], {"strides": strides, "dilations": dilations, "pads": pads}


@define("matmul")
def _matmul(a: TensorInfo, b: TensorInfo, *, dtype: DTypeLike | None = None) -> Inferred:
    """`a @ b`, both of rank 2 or more. Integers of any two types are summed exactly in `dtype`, by
    default int32, and wrap around.
    """
    require(min(len(a.shape), len(b.shape)) >= 2, "both inputs need at least two axes")
    require(a.shape[-1] == b.shape[-2], "the inner sizes differ")
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    output = TensorInfo(shape, _product_type(a, b, dtype))
    return output, {"dtype": output.dtype}


@define("conv2d")
def _conv2d(
    x: TensorInfo,
    weights: TensorInfo,
    *,
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[Sequence[int]] = NO_PADS,
    groups: int = 1,
    dtype: DTypeLike | None = None,
) -> Inferred:
    """Convolve an NHWC image, padded with zeros, with weights [out, height, width, in / groups].
    `pads` is ((top, bottom), (left, right)). Types are as in `matmul`.
    """
    require(len(weights.shape) == 4, "the weights need four axes")
    shape, attrs = _slide(x, weights.shape[1:3], strides, dilations, pads)
    require(groups > 0 and weights.shape[0] % groups == 0, "groups must divide the output channels")
    require(weights.shape[3] * groups == x.shape[3], "the weights are for another number of channels")
    output = TensorInfo((*shape, weights.shape[0]), _product_type(x, weights, dtype))
    return output, attrs | {"groups": int(groups), "dtype": output.dtype}


@define("max_pool2d")
@define("sum_pool2d")
def _pool(
    x: TensorInfo,
    *,
    window: Sequence[int],
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[Sequence[int]] = NO_PADS,
) -> Inferred:
    """`reduce_max` or `reduce_sum` of each window of an NHWC image. Padding takes no part."""
    require(x.dtype.kind in "fiu", "not defined for this type")
    window = ints(window)
    shape, attrs = _slide(x, window, strides, dilations, pads)
    return TensorInfo((*shape, x.shape[3]), x.dtype), attrs | {"window": window}
