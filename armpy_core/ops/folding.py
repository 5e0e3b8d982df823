"""Operators on constants give constants."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.graph.tensor import SMALL_BYTES, constant, lazy_constant
from armpy_core.ops.registry import Op

# A lazy constant is computed anew for each use, which in a deep graph would take exponential time.
_MOST_LAZY_STEPS = 24

# The same recipe gives the same tensor while anything holds it, so plans share their weights.
_folded: WeakValueDictionary[tuple[Any, ...], Tensor] = WeakValueDictionary()
_lazy_steps: WeakKeyDictionary[Tensor, int] = WeakKeyDictionary()


def fold(op: Op, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any], info: TensorInfo) -> Tensor:
    """The result of a cheap primitive on constants. A large one is computed only when it is read."""

    def compute() -> Array:
        assert op.evaluate is not None
        with np.errstate(all="ignore"):
            return np.asarray(op.evaluate(*(x.value for x in inputs), **attrs))

    if info.nbytes <= SMALL_BYTES and all(x._load is None for x in inputs):
        return constant(compute(), info.quantization)
    recipe = (op.name, inputs, repr(attrs))
    if (result := _folded.get(recipe)) is None:
        if info.nbytes <= SMALL_BYTES:
            # Remembering a shared small constant would keep the large inputs alive with it.
            return constant(compute(), info.quantization)
        steps = 1 + sum(_lazy_steps.get(x, 0) for x in inputs)
        if steps > _MOST_LAZY_STEPS:
            result = constant(compute(), info.quantization)
        else:
            result = lazy_constant(info, compute)
            _lazy_steps[result] = steps
        _folded[recipe] = result
    return result
