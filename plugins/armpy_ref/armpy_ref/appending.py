"""Writes what a stream's step adds to a cache."""

from __future__ import annotations

from collections.abc import Sequence

from armpy_core.backend import Handle, Node, Sizes, Workload


class Append(Workload):
    def __init__(self, node: Node, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> None:
        self._node, self._sizes = node, Sizes()
        self._new, self._cache = inputs[0].reshape(-1), outputs[0].reshape(-1)

    def reconfigured(self, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> Append:
        return Append(self._node, inputs, outputs)

    def resize(self, sizes: Sizes) -> None:
        self._sizes = sizes

    def run(self) -> None:
        count, end = self._sizes[self._node.inputs[0].size, self._node.output.size]
        self._cache[end - count : end] = self._new[:count]
