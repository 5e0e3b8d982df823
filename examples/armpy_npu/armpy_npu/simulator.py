"""Runs a program in NumPy, where a real accelerator has hardware. It knows nothing of armpy's operators."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from armpy_core.backend import Array
from armpy_npu.program import ALIGNMENT, Program, Region

Settings: TypeAlias = dict[str, Any]


def execute(program: Program, sram: Array, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    def tensor(region: Region) -> Array:
        if region.offset % ALIGNMENT:
            raise RuntimeError(f"bus error: offset {region.offset} is not aligned to {ALIGNMENT} bytes")
        raw = sram[region.offset : region.offset + math.prod(region.shape)]
        return raw.view(region.dtype).reshape(region.shape)

    for region, x in zip(program.inputs, inputs, strict=True):
        np.copyto(tensor(region), x)
    for opcode, sources, target, settings in program.instructions:
        with np.errstate(over="ignore"):
            result = _UNITS[opcode](*(tensor(x) if isinstance(x, Region) else x for x in sources), **settings)
        tensor(target)[...] = result.reshape(target.shape)
    for region, y in zip(program.outputs, outputs, strict=True):
        np.copyto(y, tensor(region))


def _rescale(x: Array, mantissa: Array, shift: Array) -> Array:
    """Rounds twice: the product's high half with ties upwards, and the shift with ties away from zero."""
    shifted = (x.astype(np.int64) << np.maximum(shift, 0)).astype(np.int32)
    high, right = (shifted.astype(np.int64) * mantissa + 2**30) >> 31, np.maximum(-np.int64(shift), 0)
    return np.asarray(np.sign(high) * ((np.abs(high) + (1 << right >> 1)) >> right))


def _output(accumulator: Array, stage: Settings) -> Array:
    if stage["rounding"] == "fixed_point":
        steps = _rescale(accumulator, stage["mantissa"], stage["shift"])
    elif stage["rounding"] == "ties_away":
        steps = np.sign(accumulator) * np.floor(np.abs(accumulator) * stage["factor"] + 0.5)
    else:
        real = accumulator.astype(np.float32) * stage["unit"] + stage.get("real_bias", 0)
        steps = np.rint(real / np.float32(stage["scale"]))
    return np.asarray(np.clip(steps + stage["zero"], *stage["bounds"]))


def _taps(image: Array, window: Settings, fill: int = 0) -> Iterator[Array]:
    """For each position in the window, row by row, the elements that it meets as the window slides."""
    padded = np.pad(image, [(0, 0), *window["pads"], (0, 0)], constant_values=fill)
    axes = zip(padded.shape[1:3], window["extents"], window["strides"], window["dilations"], strict=True)
    rows, columns = (
        [slice(tap * dilation, size - (extent - 1 - tap) * dilation, stride) for tap in range(extent)]
        for size, extent, stride, dilation in axes
    )
    return (padded[:, row, column] for row, column in itertools.product(rows, columns))


def _convolve(
    x: Array, weights: Array, bias: Array, zero: int, window: Settings | None, stage: Settings
) -> Array:
    """`weights` are [height, width, groups, inputs, lanes]. float64 holds these integer sums exactly."""
    *_, groups, depth, lanes = weights.shape
    centred, sums = x.astype(np.float64) - zero, np.zeros(())
    matrices = weights.reshape(-1, groups, depth, lanes).astype(np.float64)
    for tap, matrix in zip(_taps(centred, window) if window else [centred], matrices, strict=True):
        pixels = tap.reshape(-1, groups, depth)
        sums = sums + (pixels * matrix[:, 0] if depth == 1 == lanes else _by_group(pixels, matrix))
    used = sums.reshape(-1, groups * lanes)[:, : len(bias)]
    return _output((used.astype(np.int64) + bias).astype(np.int32), stage)


def _by_group(pixels: Array, matrix: Array) -> Array:
    return np.asarray(pixels.swapaxes(0, 1) @ matrix).swapaxes(0, 1)


def _combine(
    a: Array,
    b: Array,
    operation: str,
    zeros: Sequence[int],
    terms: Sequence[Settings | None],
    stage: Settings,
) -> Array:
    def term(x: Array, zero: int, scaling: Settings | None) -> Array:
        centred = x.astype(np.int32) - zero
        if not scaling:
            return centred
        if "scale" in scaling:
            return centred.astype(np.float32) * np.float32(scaling["scale"])
        return _rescale(centred << scaling["spare_bits"], scaling["mantissa"], scaling["shift"])

    combined = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}[operation]
    return _output(np.asarray(combined(*map(term, (a, b), zeros, terms))), stage)


def _max_pool(x: Array, window: Settings, table: Array | None) -> Array:
    largest: Array = reduce(np.maximum, _taps(x, window, fill=np.iinfo(x.dtype).min))
    return largest if table is None else table[largest]


def _average_pool(x: Array, window: Settings, count_pads: bool, zero: int, stage: Settings) -> Array:
    counts = np.maximum(reduce(np.add, _taps(np.ones_like(x[:1, :, :, :1], np.int32), window, count_pads)), 1)
    sums = reduce(np.add, _taps(x.astype(np.int32), window, zero * count_pads))
    if stage["rounding"] == "ties_even":
        return _output(sums / counts - zero, stage)
    return np.asarray(np.clip(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts), *stage["bounds"]))


def _mean(x: Array, axes: Sequence[int], zero: int, stage: Settings) -> Array:
    return _output(np.sum(x.astype(np.int64) - zero, tuple(axes), keepdims=True), stage)


def _look_up(*parts: Array, tables: Sequence[Array], axis: int | None) -> Array:
    """A negative byte counts from the end of its table."""
    return np.concatenate([table[x] for x, table in zip(parts, tables, strict=True)], axis)


def _slice(x: Array, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Array:
    return x[
        np.ix_(
            *(start + step * np.arange(size) for start, step, size in zip(starts, steps, shape, strict=True))
        )
    ]


def _gather(x: Array, indices: Array, axis: int) -> Array:
    return np.asarray(x.take(np.where(indices < 0, indices + x.shape[axis], indices), axis, mode="clip"))


_UNITS: dict[str, Callable[..., Array]] = {
    "convolve": _convolve,
    "combine": _combine,
    "max_pool": _max_pool,
    "largest": lambda x, axes: x.max(tuple(axes)),
    "average_pool": _average_pool,
    "mean": _mean,
    "look_up": _look_up,
    "transpose": lambda x, perm: x.transpose(perm),
    "pad": lambda x, pads, value: np.pad(x, pads, constant_values=value),
    "slice": _slice,
    "repeat": lambda x, shape: np.broadcast_to(x, shape),
    "gather": _gather,
    "join": lambda *parts, axis: np.concatenate(parts, axis),
}
