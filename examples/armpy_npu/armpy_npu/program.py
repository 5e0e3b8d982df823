"""What the compiler makes and the device runs, and its form as bytes."""

from __future__ import annotations

import io
import json
from typing import Any, NamedTuple

import numpy as np

from armpy_core.backend import Array

FORMAT = 1
ALIGNMENT = 64  # Bytes: every tensor starts on such a boundary, in SRAM, device memory and pinned memory.
LANES = 16  # The multipliers work on this many output channels at once.


class Region(NamedTuple):
    """A tensor in SRAM."""

    offset: int
    shape: tuple[int, ...]
    dtype: str


class Instruction(NamedTuple):
    """`opcode` names a unit of the simulator. A source that is an array is a constant."""

    opcode: str
    sources: list[Region | Array]
    target: Region
    settings: dict[str, Any]


class Program(NamedTuple):
    inputs: list[Region]
    instructions: list[Instruction]
    outputs: list[Region]
    sram_bytes: int

    def to_bytes(self) -> bytes:
        """An .npz file, whose first array is the program as JSON with numbers for the other arrays."""
        arrays: list[Array] = []

        def numbered(array: Array) -> dict[str, int]:
            arrays.append(array)
            return {"array": len(arrays)}

        text = json.dumps([FORMAT, *self], default=numbered)
        np.savez(file := io.BytesIO(), np.frombuffer(text.encode(), np.uint8), *arrays)
        return file.getvalue()

    @staticmethod
    def from_bytes(compiled: bytes) -> Program:
        with np.load(io.BytesIO(compiled), allow_pickle=False) as file:
            version, inputs, listing, outputs, sram_bytes = json.loads(
                file["arr_0"].tobytes(),
                object_hook=lambda x: file[f"arr_{x['array']}"] if "array" in x else x,
            )
        if version != FORMAT:
            raise ValueError(f"the program has format {version}, and the device reads format {FORMAT}")
        instructions = [
            Instruction(
                opcode, [Region(*x) if isinstance(x, list) else x for x in sources], Region(*y), settings
            )
            for opcode, sources, y, settings in listing
        ]
        return Program([Region(*x) for x in inputs], instructions, [Region(*y) for y in outputs], sram_bytes)


def aligned(count: int, multiple: int = ALIGNMENT) -> int:
    return -(-count // multiple) * multiple
