"""Random numbers, drawn on the host with LiteRT's generator, Philox 4x32.

With a seed, the generator's position is a variable of the model. Without one, each run draws a new seed.
"""

import math
import secrets
from collections.abc import Callable
from functools import partial

import numpy as np

from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.ops.registry import require
from armpy_core.readers.model import Call, Lowering, OnHost
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.tflite.file import FileOperator
from armpy_core.readers.tflite.lowering import require_counts
from armpy_core.readers.tflite.scope import STRUCTURAL, Scope, Variable

_POSITION = TensorInfo((), np.int64)
_WORD = (1 << 32) - 1

# `draw(words, *inputs)` gives the result and how far the generator moves. `words(n)` is its next n outputs.
_Draw = Callable[..., tuple[Array, int]]


def _philox(key: int, stream: int, position: int, count: int) -> Array:
    """`count` words of 32 bits. Each position gives four."""
    steps = np.arange(-(-count // 4), dtype=np.uint64) + np.uint64(position)
    words = [steps & _WORD, steps >> 32, *(np.full_like(steps, stream >> at & _WORD) for at in (0, 32))]
    for turn in range(10):
        low_key, high_key = (key + turn * 0x9E3779B9) & _WORD, ((key >> 32) + turn * 0xBB67AE85) & _WORD
        left, right = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [
            right >> 32 ^ words[1] ^ low_key,
            right & _WORD,
            left >> 32 ^ words[3] ^ high_key,
            left & _WORD,
        ]
    return np.stack(words, 1).ravel()[:count]


def _sizes(shape: Array) -> list[int]:
    sizes: list[int] = shape.ravel().tolist()
    require_size(sizes)
    return sizes


def _fractions(words: Array) -> Array:
    return np.asarray((words & 0x7FFFFF) / (1 << 23), np.float32)


def _uniform(words: Callable[[int], Array], shape: Array) -> tuple[Array, int]:
    count = math.prod(_sizes(shape))
    return _fractions(words(count)).reshape(_sizes(shape)), -(-count // 4)


def _normal(words: Callable[[int], Array], shape: Array) -> tuple[Array, int]:
    """By the Box-Muller transform."""
    count = math.prod(_sizes(shape))
    first, second = _fractions(words(count + count % 2)).reshape(-1, 2).T
    radius, angle = np.sqrt(-2 * np.log(np.maximum(first, 1e-7))), 2 * np.pi * second
    pairs = np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1)
    return pairs.ravel()[:count].reshape(_sizes(shape)), -(-count // 4)


def _multinomial(words: Callable[[int], Array], logits: Array, samples: Array) -> tuple[Array, int]:
    require(logits.ndim == 2 and logits.shape[1] and samples.size == 1, "needs rows of logits, and a count")
    batch, count = _sizes(np.array([len(logits), samples.item()]))
    high, low = words(2 * batch * count).reshape(-1, 2).T
    fractions = ((high & 0xFFFFF) << 32 | low).reshape(batch, count) / (1 << 52)
    finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
    totals = np.exp(finite - finite.max(1, keepdims=True, initial=np.finfo(np.float32).min)).cumsum(1)
    chosen = [
        np.searchsorted(row, own * row[-1], "right") for row, own in zip(totals, fractions, strict=True)
    ]
    return np.reshape(chosen, (batch, count)), batch * -(-count // 4) * 2048


def _translate(draw: _Draw, inputs: int, scope: Scope, operator: FileOperator, name: str) -> None:
    require_counts(name, operator, inputs, inputs, outputs=1)
    scope.note_unsupported(name, [*operator.inputs, *operator.outputs])
    dtype = scope.tensors[operator.outputs[0]].info.dtype
    # LiteRT keeps 32 bits of each seed.
    seeds = np.array([operator.options["Seed"], operator.options["Seed2"]]).astype(np.int32).tolist()
    reads = tuple(scope.read(index, f"operator {name!r}") for index in operator.inputs)
    writes: tuple[str, ...] = (scope.write(operator.outputs[0]),)
    if any(seeds):
        position = Variable(f"{name}:position", (scope.path[-1], operator.outputs[0]))
        reads, writes = (
            (*reads, scope.value_of(position, _POSITION)),
            (*writes, scope.assign(position, _POSITION)),
        )

    def compute(*arrays: Array) -> list[Array]:
        key, stream = seeds if any(seeds) else (secrets.randbits(64), secrets.randbits(64))
        start = arrays[inputs].item() if any(seeds) else 0
        drawn, steps = draw(partial(_philox, key, stream, start), *arrays[:inputs])
        return [drawn.astype(dtype), np.array(start + steps, np.int64)][: len(writes)]

    def lower(b: Lowering, *tensors: Tensor) -> OnHost:
        require(tensors[inputs - 1].dtype.kind == "i", "sizes must be integers")
        return OnHost(compute, foldable=False)

    scope.calls.append(Call(name, reads, writes, lower))


STRUCTURAL["RANDOM_UNIFORM"] = partial(_translate, _uniform, 1)
STRUCTURAL["RANDOM_STANDARD_NORMAL"] = partial(_translate, _normal, 1)
STRUCTURAL["MULTINOMIAL"] = partial(_translate, _multinomial, 2)
