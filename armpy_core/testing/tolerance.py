"""The error that an author states, for hardware that rounds otherwise."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from armpy_core.errors import InputError
from armpy_core.graph import Graph, Tensor
from armpy_core.ops.quantized import LAYERS
from armpy_core.testing.expected import Range

_ROUNDING = frozenset({"quantize", "round", "mul_high", "rounding_shift", *LAYERS})


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `share` of its tensor's largest value, and a rounded integer by `steps`."""

    share: float = 0
    steps: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.share < math.inf:
            raise InputError(f"the tolerance must be a number from 0 up, not {self.share}")
        if not (isinstance(self.steps, int) and self.steps >= 0):
            raise InputError(f"steps must be a whole number from 0 up, not {self.steps}")

    def widened(self, graph: Graph, ranges: Sequence[Range]) -> Iterator[Range]:
        """The ranges of the graph's outputs, with this much more allowed."""
        rounded: set[Tensor] = set()
        for node in graph.nodes if self.steps else ():
            if node.op in _ROUNDING or not rounded.isdisjoint(node.inputs):
                rounded.add(node.output)
        for y, allowed in zip(graph.outputs.values(), ranges, strict=True):
            if y.dtype.kind == "f" and self.share:
                sizes = allowed.magnitude()
                yield allowed.widened(self.share * float(np.max(sizes, where=np.isfinite(sizes), initial=0)))
            elif y.dtype.kind in "iu" and y in rounded:
                yield Range(*(end.astype(np.float64) for end in allowed)).widened(self.steps)
            else:
                yield allowed
