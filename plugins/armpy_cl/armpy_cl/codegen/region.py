"""The nodes that one workload computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from armpy_cl.codegen.views import VIEW_OPS, View, identity, transposed_view, view_of
from armpy_core.backend import Node, Tensor


class Region:
    """`anchor` is the node that decides the kernel, if any is not elementwise or a movement."""

    def __init__(self, nodes: Sequence[Node], anchor: Node | None = None) -> None:
        self.producers = {node.output: node for node in nodes}
        self.output = nodes[-1].output
        self.op = anchor.op if anchor else None
        self._anchor = anchor

    @property
    def anchor(self) -> Node:
        assert self._anchor
        return self._anchor

    @property
    def dtypes(self) -> set[np.dtype[Any]]:
        """Those of all that the nodes compute."""
        return {tensor.dtype for tensor in self.producers}

    def place_in_output(self) -> View | None:
        """Of each element of the anchor's result, if a transpose follows. Fusion lets at most one follow."""
        derived = {self.anchor.output}
        for y, node in self.producers.items():
            if not derived.isdisjoint(node.inputs):
                if node.op == "transpose":
                    return transposed_view(y.shape, np.argsort(node.attrs["perm"]).tolist())
                derived.add(y)
        return None

    def strided(self, tensor: Tensor) -> tuple[Tensor, View]:
        """The tensor in memory that an operand is a view of. It may be float16 where the operand is not."""
        index = identity(tensor.size)
        while node := self.producers.get(tensor):
            if node.op in VIEW_OPS:
                merged = index.then(view_of(node))
                assert merged, "fusion takes in only views that merge"
                index = merged
            else:
                assert node.op == "cast" and node.inputs[0].dtype == np.float16
            tensor = node.inputs[0]
        return tensor, index
