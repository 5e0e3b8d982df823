"""Operators on constants give constants."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.graph.storable import storable
from armpy_core.graph.tensor import SMALL_BYTES, constant, lazy_constant
from armpy_core.ops.registry import OPS

# A lazy constant is computed anew for each use, which in a deep graph would take exponential time.
_MOST_LAZY_STEPS = 24

# The same work gives the same tensor while anything holds it, so plans share their weights.
_folded: WeakValueDictionary[tuple[Any, ...], Tensor] = WeakValueDictionary()
_lazy_steps: WeakKeyDictionary[Tensor, int] = WeakKeyDictionary()


@storable
def fold(op: str, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any], info: TensorInfo) -> Tensor:
    """The result of a cheap primitive or a matmul on constants. A large one is computed when it is read."""

    def compute() -> Array:
        evaluate = _product if op == "matmul" else OPS[op].evaluate
        assert evaluate
        with np.errstate(all="ignore"):
            return np.asarray(evaluate(*(x.value for x in inputs), **attrs))

    if info.nbytes <= SMALL_BYTES and all(x._load is None for x in inputs):
        return constant(compute(), info.quantization)
    key = (op, inputs, repr(attrs))
    if (result := _folded.get(key)) is None:
        if info.nbytes <= SMALL_BYTES:
            # Remembering a shared small constant would keep the large inputs alive with it.
            return constant(compute(), info.quantization)
        steps = 1 + sum(_lazy_steps.get(x, 0) for x in inputs)
        if steps > _MOST_LAZY_STEPS:
            result = constant(compute(), info.quantization)
        else:
            result = lazy_constant(info, compute, partial(fold, op, inputs, attrs, info))
            _lazy_steps[result] = steps
        _folded[key] = result
    return result


def _product(a: Array, b: Array, **_: Any) -> Array:
    """Unlike `np.matmul` this stays on the calling thread, as a network's thread limit asks."""
    return np.asarray(np.einsum("...ij,...jk->...ik", a, b))
