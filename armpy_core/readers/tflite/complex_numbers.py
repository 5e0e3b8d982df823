"""Fourier transforms and complex numbers, which are floats with a last axis of (real, imaginary)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Tensor, TensorInfo, is_float
from armpy_core.graph.tensor import lazy_constant
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowered, Lowering, OnHost
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import insert_axis, move_axis, slice_axes, split
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import ints_of
from armpy_core.readers.tflite.operator import BUILTIN, COMPLEX, Operator, builtin
from armpy_core.readers.tflite.tensors import as_pairs

# Up to this length a transform is a matrix product, on the device. A longer one is an FFT on the host.
_LONGEST_PRODUCT = 2048

_matrices: WeakValueDictionary[tuple[int, ...], Tensor] = WeakValueDictionary()


def parts(b: Lowering, pairs: Tensor) -> list[Tensor]:
    return [drop_axes(b, part, [-1]) for part in split(b, pairs, [1, 1], -1)]


def _paired(b: Lowering, real: Tensor, imaginary: Tensor) -> Tensor:
    return b.apply("concat", insert_axis(b, real, -1), insert_axis(b, imaginary, -1), axis=-1)


def _fourier_matrix(samples: int, length: int, bins: int) -> Tensor:
    """[samples, 2 * bins]: takes real rows, padded with zeros to `length`, to their transforms' pairs."""

    def load() -> Array:
        roots = np.fft.fft(np.arange(length) == 1 % length)
        turns = np.outer(np.arange(samples), np.arange(bins)) % length
        return np.asarray(as_pairs(roots).astype(np.float32)[turns].reshape(samples, 2 * bins))

    matrix = lazy_constant(TensorInfo((samples, 2 * bins), np.float32), load)
    return _matrices.setdefault((samples, length, bins), matrix)


def transform(b: Lowering, x: Tensor, length: int, bins: int) -> Tensor:
    """The first `bins` pairs of the Fourier transform of real numbers, along the last axis."""
    rows = b.reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))
    pairs = b.matmul(rows, _fourier_matrix(int(x.shape[-1]), length, bins))
    return b.reshape(pairs, shape=(*x.shape[:-1], bins, 2))


@builtin("RFFT2D")
def _rfft2d(b: Lowering, op: Operator, x: Tensor, lengths: Tensor) -> Lowered:
    require(op.output.dtype == np.complex64 and x.dtype == np.float32, "takes float32, and gives complex64")
    require(x.ndim >= 2 and lengths.size == 2, "needs two axes, and a length for each")
    height, width = map(int, ints_of(b, lengths))
    require(min(height, width) > 0, "a length is not positive")
    require_size((*x.shape[:-2], height, width))
    if max(height, width) > _LONGEST_PRODUCT:
        return OnHost(lambda data, _: [as_pairs(np.fft.rfft2(data, (height, width)))])
    rows = transform(b, slice_axes(b, x, {-2: slice(height), -1: slice(width)}), width, width // 2 + 1)
    if height == rows.shape[-3] == 1:
        return rows
    # The transform of p + iq is that of p, plus i times that of q.
    of_real, of_imaginary = (
        parts(b, transform(b, move_axis(b, part, -2, -1), height, height)) for part in parts(b, rows)
    )
    columns = _paired(b, b.sub(of_real[0], of_imaginary[1]), b.add(of_real[1], of_imaginary[0]))
    return move_axis(b, columns, -2, -3)


@builtin("REAL", "IMAG", "COMPLEX_ABS")
def _of_real_numbers(b: Lowering, op: Operator, x: Tensor) -> Tensor:
    raise ModelError(f"needs complex numbers, not {x.dtype}")


def _magnitude(is_complex: Sequence[bool], b: Lowering, op: Operator, x: Tensor) -> Tensor:
    """The larger part is taken out of the root, so that no square overflows or vanishes."""
    real, imaginary = map(b.abs, parts(b, x))
    larger, smaller = b.maximum(real, imaginary), b.minimum(real, imaginary)
    ratio = b.where(b.equal(larger, smaller), 1, b.div(smaller, larger))
    return b.mul(larger, b.sqrt(b.add(b.mul(ratio, ratio), 1)))


def _cast(is_complex: Sequence[bool], b: Lowering, op: Operator, x: Tensor) -> Tensor:
    if op.output.dtype.kind != "c":
        return b.cast(parts(b, x)[0], dtype=op.output.dtype)
    x = b.cast(x, dtype=np.finfo(op.output.dtype).dtype)
    return x if is_complex[0] else b.pad(insert_axis(b, x, -1), pads=[(0, 0)] * x.ndim + [(0, 1)])


def _multiply(is_complex: Sequence[bool], b: Lowering, op: Operator, x: Tensor, y: Tensor) -> Tensor:
    require(all(is_complex), "the inputs differ in type")
    (p, q), (r, s) = parts(b, x), parts(b, y)
    return _paired(b, b.sub(b.mul(p, r), b.mul(q, s)), b.add(b.mul(p, s), b.mul(q, r)))


def _on_part(
    part: int, kind: str, is_complex: Sequence[bool], b: Lowering, op: Operator, *inputs: Tensor
) -> list[Tensor]:
    given = [parts(b, x)[part] if paired else x for x, paired in zip(inputs, is_complex, strict=True)]
    outputs = [y if y.dtype.kind != "c" else TensorInfo(y.shape, np.finfo(y.dtype).dtype) for y in op.outputs]
    results = BUILTIN[kind](b, replace(op, outputs=outputs), *given)
    assert isinstance(results, Tensor | list)
    return [results] if isinstance(results, Tensor) else results


def _on_each_part(
    kind: str, is_complex: Sequence[bool], b: Lowering, op: Operator, *inputs: Tensor
) -> list[Tensor]:
    real, imaginary = (_on_part(part, kind, is_complex, b, op, *inputs) for part in (0, 1))
    require(all(is_float(y.dtype) for y in real), "the inputs and outputs differ in type")
    return [_paired(b, *pair) for pair in zip(real, imaginary, strict=True)]


def _reshaped(kind: str, is_complex: Sequence[bool], b: Lowering, op: Operator, *inputs: Tensor) -> Tensor:
    """The pairs stay together, so the result is a view."""
    (real,) = _on_part(0, kind, is_complex, b, op, *inputs)
    return b.reshape(inputs[0], shape=(*real.shape, 2))


COMPLEX["RFFT2D"] = lambda is_complex, *arguments: _rfft2d(*arguments)
COMPLEX["REAL"] = lambda is_complex, b, op, x: parts(b, x)[0]
COMPLEX["IMAG"] = lambda is_complex, b, op, x: parts(b, x)[1]
COMPLEX["COMPLEX_ABS"], COMPLEX["CAST"], COMPLEX["MUL"] = _magnitude, _cast, _multiply
COMPLEX.update({kind: partial(_on_part, 0, kind) for kind in ("RANK", "SHAPE")})
COMPLEX.update({kind: partial(_reshaped, kind) for kind in ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")})
for _kind in (
    *("ADD", "SUB", "BROADCAST_TO", "CONCATENATION", "GATHER", "PACK", "PAD", "REVERSE_V2", "SLICE"),
    *("SPLIT", "SPLIT_V", "STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK"),
):
    COMPLEX[_kind] = partial(_on_each_part, _kind)
