"""Products with packed weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armpy_core.testing.cases.draft import Case, Data, Fill, anything, between, exactly, single


def cases() -> Iterator[Case]:
    for rows in ((1, 1), (2, 35)):
        yield _case((*rows, 2208), 77, 32)
        yield _case((*rows, 45), 19, 16, zeros="uint8")
        yield _case((*rows, 256), 3, 128, zeros="float32")
        yield _case((*rows, 96), 40, 32, bits=8, zeros="uint8")
        yield _case((*rows, 64), 16, 32, bits=2)
        yield _case((*rows, 128), 48, 64, dtype="float16")
        for block, zeros in ((32, ""), (128, "uint8")):
            yield _case((*rows, 384), 70, block, zeros=zeros, activation_bits=8)
    yield _case((3, 64), 33, 32)
    yield _case((3, 18), 5, 6)
    operands = Data((2, 64)), Data((5, 2, 16), "uint8"), Data((5, 2))
    yield single("block_matmul", *operands, bits=4)


def _case(
    shape: tuple[int, ...],
    columns: int,
    block: int,
    bits: int = 4,
    zeros: str = "",
    dtype: str = "float32",
    activation_bits: int = 32,
) -> Case:
    """Where a backend may round, the values are such that rounding changes none."""
    rounds, each = activation_bits < 32, (columns, -(-shape[-1] // block))
    operands = [
        Data(shape, dtype, _whole_bytes if rounds else anything),
        Data((*each, block * bits // 8), "uint8", between(0, 255), constant=True),
        Data(each, dtype, _powers_of_two(each) if rounds else between(-0.1, 0.1), constant=True),
        *([Data(each, zeros, between(0, 2**bits - 1), constant=True)] if zeros else []),
    ]
    label = f"bits{bits}" + f"-activations{activation_bits}" * rounds
    return single("block_matmul", *operands, label=label, bits=bits, activation_bits=activation_bits)


def _whole_bytes(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any]) -> ArrayLike:
    x = random.integers(-127, 128, shape)
    x[..., ::16] = 127
    return x / 64


def _powers_of_two(shape: tuple[int, int]) -> Fill:
    return exactly(np.resize([1, -0.5, 0.25, 2, 0.125], shape))
