"""The kit's expected values and tolerances, held against an implementation that shares no code with them."""

import math

import numpy as np
import pytest

from armpy_core.backend import BackendInfo, HostWorkload, hookimpl
from armpy_core.graph.types import broadcast_parameters
from armpy_core.ops import OPS
from armpy_core.testing import check

torch = pytest.importorskip("torch")
functional = torch.nn.functional

SAME_NAME = """exp log log1p expm1 sqrt rsqrt floor ceil round sin cos tan sinh cosh tanh asin acos atan asinh
acosh atanh erf sigmoid neg abs logical_not add sub mul pow minimum maximum less less_equal where""".split()  # noqa: SIM905


def wide(x):
    """PyTorch has no integer products or float16 sums to speak of."""
    return x.float() if x.dtype == torch.float16 else x if x.is_floating_point() else x.long()


def image(x, pads, value):
    return functional.pad(wide(x), (0, 0, *pads[1], *pads[0]), value=value).permute(0, 3, 1, 2)


def conv2d(x, weights, strides, dilations, pads, groups, dtype):
    y = functional.conv2d(
        image(x, pads, 0), wide(weights).permute(0, 3, 1, 2), None, strides, 0, dilations, groups
    )
    return y.permute(0, 2, 3, 1)


def sum_pool2d(x, window, **slide):
    return conv2d(x, x.new_ones(x.shape[3], *window, 1), **slide, groups=x.shape[3], dtype=None)


def max_pool2d(x, window, strides, dilations, pads):
    lowest = -math.inf if x.is_floating_point() else -(2**63)
    return functional.max_pool2d(image(x, pads, lowest), window, strides, 0, dilations).permute(0, 2, 3, 1)


def divide(a, b, function):
    if a.is_floating_point():
        return function(a, b)
    # The processor traps on these two divisors.
    awkward = (b == 0) | (wide(b) == -1)
    exact = function(a, torch.where(awkward, 1, b))
    return torch.where(b == 0, 0, torch.where(awkward, -exact, exact))


def quotient(a, b):
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def batch_norm(x, mean, variance, gamma, beta, axis, epsilon, activation):
    y = functional.batch_norm(x.movedim(axis, 1), mean, variance, gamma, beta, eps=epsilon).movedim(1, axis)
    return getattr(functional, activation)(y) if activation else y


def attention(q, k, v, mask=None, *, scale, nan_as_zero):
    weights = (wide(q) @ wide(k).mT * scale + (0 if mask is None else mask)).softmax(-1)
    return (weights.nan_to_num(0) if nan_as_zero else weights) @ wide(v)


def block_matmul(x, steps, scales, zeros=None, *, bits, activation_bits):
    numbers = torch.stack([steps // 2**shift % 2**bits for shift in range(0, 8, bits)], -1).flatten(2).float()
    weights = (numbers - (2 ** (bits - 1) if zeros is None else zeros[..., None])) * scales[..., None]
    return functional.linear(wide(x), weights.flatten(1)[:, : x.shape[-1]])


def positions(indices, size):
    return torch.where(indices < 0, indices.long() + size, indices).clamp(0, size - 1)


def scatter(x, indices, updates, combine):
    y = x.clone()
    for row, update in zip(positions(indices, len(x)), updates, strict=True):
        y[row] = update if combine == "replace" else getattr(torch, combine)(y[row], update)
    return y


def take_slice(x, starts, steps, shape):
    for axis, (start, step, size) in enumerate(zip(starts, steps, shape, strict=True)):
        x = x.index_select(axis, start + step * torch.arange(size))
    return x


def pad(x, pads, value):
    widths = sum(reversed(pads), ())
    inside = functional.pad(torch.ones_like(x, dtype=torch.bool), widths)
    return torch.where(inside, functional.pad(x, widths), torch.tensor(value, dtype=x.dtype))


def product(x, axes):
    for axis in axes:
        x = wide(x).prod(axis, keepdim=True)
    return x


def parameters(quantization, rank):
    return map(torch.from_numpy, broadcast_parameters(quantization, rank))


def quantize(x, dtype, quantization):
    scale, zero_point = parameters(quantization, x.ndim)
    bounds = np.iinfo(dtype)
    return ((x.float() / scale).round() + zero_point).double().nan_to_num(0).clamp(bounds.min, bounds.max)


def dequantize(x, quantization):
    scale, zero_point = parameters(quantization, x.ndim)
    return (x.int() - zero_point) * scale


KERNELS = {op: getattr(torch, op) for op in SAME_NAME} | {
    "sign": lambda x: torch.where(x.isnan(), x, x.sign()),
    "equal": torch.eq,
    "div": lambda a, b: divide(a, b, quotient),
    "rem": lambda a, b: divide(a, b, torch.fmod),
    "bit_and": torch.bitwise_and,
    "bit_or": torch.bitwise_or,
    "bit_xor": torch.bitwise_xor,
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.permute(perm),
    "broadcast": lambda x, shape: x.expand(shape),
    "slice": take_slice,
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "gather": lambda x, i, axis: x[(slice(None),) * axis + (positions(i, x.shape[axis]),)],
    "scatter": scatter,
    "pad": pad,
    "reduce_sum": lambda x, axes: x.sum(axes, keepdim=True),
    "reduce_mean": lambda x, axes: x.mean(axes, keepdim=True),
    "reduce_prod": product,
    "reduce_max": lambda x, axes: x.amax(axes, keepdim=True),
    "reduce_min": lambda x, axes: x.amin(axes, keepdim=True),
    "argmax": lambda x, axis: x.argmax(axis, keepdim=True),
    "argmin": lambda x, axis: x.argmin(axis, keepdim=True),
    "cumsum": lambda x, axis: x.cumsum(axis),
    "matmul": lambda a, b, dtype: wide(a) @ wide(b),
    "block_matmul": block_matmul,
    "conv2d": conv2d,
    "max_pool2d": max_pool2d,
    "sum_pool2d": sum_pool2d,
    "softmax": lambda x, axis: x.softmax(axis),
    "layer_norm": lambda x, epsilon: functional.layer_norm(x, x.shape[-1:], eps=epsilon),
    "gelu": lambda x, approximate: functional.gelu(x.double(), approximate="tanh" if approximate else "none"),
    "batch_norm": batch_norm,
    "attention": attention,
    "quantize": quantize,
    "dequantize": dequantize,
}


def in_python_integers(function):
    return lambda a, b: torch.from_numpy(
        np.vectorize(lambda a, b: function(int(a), int(b)))(a.numpy(), b.numpy())
    )


def cast(x, dtype, quantization):
    if not x.is_floating_point() or dtype.kind not in "iu":
        return x.to(getattr(torch, dtype.name))
    bounds = np.iinfo(dtype)
    values = [0 if math.isnan(v) else int(min(max(v, bounds.min), bounds.max)) for v in x.flatten().tolist()]
    return torch.from_numpy(np.array(values, dtype).reshape(x.shape))


# PyTorch lacks these, or leaves their edges undefined.
KERNELS |= {
    "mul_high": in_python_integers(lambda a, b: min((a * b + 2**30) // 2**31, 2**31 - 1)),
    "rounding_shift": in_python_integers(
        lambda a, n: (2 * abs(a) + 2**n) // 2 ** (n + 1) * (-1 if a < 0 else 1)
    ),
    "cast": cast,
}


class Oracle:
    @hookimpl
    def armpy_backend(self):
        return BackendInfo("oracle", 1)

    @hookimpl
    def armpy_supports(self, node):
        has_wide_unsigned = any(x.dtype.kind == "u" and x.dtype.itemsize > 1 for x in node.inputs)
        return node.op == "cast" or not has_wide_unsigned or "PyTorch lacks the type"

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs):
        def compute(*arrays):
            return KERNELS[node.op](*(torch.from_numpy(x.copy()) for x in arrays), **node.attrs).numpy()

        return HostWorkload(device, node, compute, inputs, outputs)


def test_an_independent_implementation_of_every_operator_passes():
    report = check(Oracle())
    assert report.ok, str(report)
    assert {result.name.partition("/")[0] for result in report.passed} >= {
        name for name, op in OPS.items() if op.since == 1 or op.decompose
    }
