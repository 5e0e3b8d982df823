"""Computes the call that ends a stage, where it is one that runs on the host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.graph.tensor import constant
from armpy_core.planning.stage import Cut
from armpy_core.planning.tracing import blaming
from armpy_core.readers.model import Call, Lowering, OnHost, ValueNeeded


def results_of(cut: Cut, arrays: Mapping[str, Array]) -> dict[str, Array]:
    call, work, tensors, _ = cut
    arguments = [arrays.get(name) for name in call.inputs]
    if cut.is_symbolic:
        # Its function may hold symbolic sizes, so it is made again for the arrays at hand.
        work = blaming(call, partial(_lowered_again, call, tensors, arguments))
    assert isinstance(work, OnHost)
    results = blaming(call, partial(work.compute, *arguments))
    return {name: np.asarray(y, order="C") for name, y in zip(call.outputs, results, strict=False) if name}


def _lowered_again(call: Call, tensors: Iterable[Tensor | None], arrays: list[Any]) -> Any:
    b = Lowering()
    inputs = [
        x if not x or x.is_constant else b.input(str(i), array.shape, x.dtype, x.info.quantization)
        for i, (x, array) in enumerate(zip(tensors, arrays, strict=True))
    ]
    while True:
        try:
            return call.lower(b, *inputs)
        except ValueNeeded as needed:
            sources = {needed.tensor, *(x for node in b.ancestors(needed.tensor) for x in node.inputs)}
            inputs = [constant(array) if x in sources else x for x, array in zip(inputs, arrays, strict=True)]
