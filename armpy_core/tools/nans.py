"""Finds the node that made a NaN."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from armpy_core.graph import Array, Node, Tensor
from armpy_core.planning.host_backend import HOST
from armpy_core.planning.stage import Stage
from armpy_core.readers.graphs import unfused
from armpy_core.readers.model import Call
from armpy_core.runtime.execution import Action, Execution
from armpy_core.runtime.network import Network
from armpy_core.runtime.observer import Observer
from armpy_core.tools.observing import model_names, read_back, watched


@dataclass(frozen=True)
class NanOrigin:
    """`nodes` are several where they are fused, and `index` is that of the first NaN in their result.

    `cause` is "finite inputs", "an infinity" among their inputs, or "a constant" that holds a NaN.
    The inputs of a step on the host are not looked at: there it is "its inputs".
    """

    nodes: tuple[str, ...]
    op: str
    backend: str
    index: tuple[int, ...]
    cause: str
    reaches_outputs: bool = False


def has_nan(array: Array) -> bool:
    return array.dtype.kind == "f" and bool(np.isnan(array).any())


def nan_origin(network: Network, inputs: Mapping[str, Any]) -> NanOrigin | None:
    """Where the NaN in the outputs was made, or else the first of the run. One in `inputs` is made nowhere.

    Models make NaNs that they then discard, as in `Where(x > 0, Log(x), 0)`, so the first may be innocent.
    """
    tracker = _Tracker(any(has_nan(np.asarray(x)) for x in inputs.values()))
    outputs = watched(tracker, network, inputs)
    if tracker.escaped and any(map(has_nan, outputs.values())):
        return replace(tracker.escaped, reaches_outputs=True)
    return tracker.origins[0] if tracker.origins else None


class _Tracker(Observer):
    """`escaped` is the origin of the first NaN that was among the results of its stage."""

    wants_detail = True

    def __init__(self, was_given_nan: bool) -> None:
        self.origins: list[NanOrigin] = []
        self.escaped: NanOrigin | None = None
        # For each tensor of this stage that holds a NaN that was made in it, its place in `origins`.
        self._blamed: dict[Tensor, int] = {}
        self._was_given_nan = was_given_nan

    def perform(self, execution: Execution, action: Action) -> None:
        action.call()
        if not isinstance(node := action.subject, Node):
            return
        inherited = [self._blamed[x] for x in map(execution.plan.root, node.inputs) if x in self._blamed]
        for y, buffer in zip(node.outputs, action.buffers[len(node.inputs) :], strict=True):
            if not (buffer and has_nan(result := read_back(execution, y, buffer))):
                continue
            if inherited:
                self._blamed[y] = min(inherited)
                continue
            computed = zip(node.inputs, action.buffers, strict=False)
            operands = [read_back(execution, x, held) for x, held in computed if held and not x.is_constant]
            if any(map(has_nan, operands)):
                continue
            self._blamed[y] = len(self.origins)
            names, cause = model_names([node]), _cause(node, operands)
            self.origins.append(NanOrigin(names, node.op, action.backend.name, _first_nan(result), cause))

    def after_stage(self, stage: Stage, execution: Execution) -> None:
        results = map(execution.plan.root, execution.plan.graph.outputs.values())
        if (places := [self._blamed[y] for y in results if y in self._blamed]) and not self.escaped:
            self.escaped = self.origins[min(places)]
        self._blamed = {}

    def run_on_host(self, call: Call, run: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        results = run()
        spoilt = next(filter(has_nan, results.values()), None)
        if spoilt is not None and not (self.escaped or self._was_given_nan):
            self.escaped = NanOrigin((call.name,), "python", HOST, _first_nan(spoilt), "its inputs")
            self.origins.append(self.escaped)
        return results


def _cause(node: Node, operands: Sequence[Array]) -> str:
    constants = [x.value for step in unfused([node]) for x in step.inputs if x.is_constant]
    if any(map(has_nan, constants)):
        return "a constant"
    return "an infinity" if any(np.isinf(x).any() for x in (*operands, *constants)) else "finite inputs"


def _first_nan(array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.isnan(array).argmax(), array.shape)))
