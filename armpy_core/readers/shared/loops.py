"""Makes the call for a loop that the runtime repeats."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from armpy_core.graph import Tensor, TensorInfo
from armpy_core.graph.tensor import SMALL_BYTES
from armpy_core.readers.model import Call, Loop, Lowering, Model


def looping(
    name: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    body: Sequence[Call],
    captures: Sequence[str],
    constants: Mapping[str, Tensor],
    **loop: Any,
) -> Call:
    """A call that is lowered to a Loop of `body`, which reads the `captures` from outside.

    `loop` has the Loop's other fields, for all but the captures.
    """

    @lru_cache(maxsize=8)
    def loop_with(known: tuple[tuple[str, Tensor], ...]) -> Loop:
        """The same object each time, so that the runtime finds the plans that it made for it."""
        results = [*loop["carried"].values(), *(y for y, _ in loop.get("collected", ())), loop.get("repeats")]
        declared = dict.fromkeys(filter(None, results), TensorInfo((), np.float32))
        captured = {x: x for x in captures if x not in dict(known)}
        model = Model({}, declared, {**constants, **dict(known)}, body)
        return Loop(model, **{**loop, "first": captured | loop["first"]})

    def lower(b: Lowering, *tensors: Tensor) -> Loop:
        captured = zip(captures, tensors[len(inputs) :], strict=True)
        # Weights stay constants, to be packed once. Small values may differ in each plan, and stay inputs.
        return loop_with(
            tuple((name, x) for name, x in captured if x.is_constant and x.info.nbytes > SMALL_BYTES)
        )

    return Call(name, (*inputs, *captures), tuple(outputs), lower)
