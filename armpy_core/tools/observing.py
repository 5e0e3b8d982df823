"""What the tools that watch a run have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from armpy_core.errors import InputError
from armpy_core.graph import Array, Node, Sizes, Tensor, TensorInfo
from armpy_core.planning.plan import Plan
from armpy_core.readers.graphs import unfused
from armpy_core.runtime.execution import Execution
from armpy_core.runtime.memory import Buffer
from armpy_core.runtime.network import Network
from armpy_core.runtime.observer import Observer, current_observer


def watched(observer: Observer, network: Network, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """The outputs of a run that `observer` takes part in."""
    token = current_observer.set(observer)
    try:
        return network.run(inputs)
    finally:
        current_observer.reset(token)


def info_at(sizes: Sizes, x: Tensor) -> TensorInfo:
    return TensorInfo(sizes[x.shape], x.dtype, x.info.quantization)


def read_back(execution: Execution, x: Tensor, buffer: Buffer) -> Array:
    """What `buffer` holds for `x`, once the work queued so far is done."""
    info = info_at(execution.sizes, x)
    value = np.empty(info.shape, info.dtype)
    buffer.allocator.read(buffer.view(info), value)
    buffer.allocator.finish()
    return value


def model_names(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The names of the model's nodes that `nodes` stand for."""
    return tuple(dict.fromkeys(node.name for node in unfused(nodes)))


def makers(plan: Plan) -> dict[Tensor, str]:
    """For each result of a workload, the name of the last of the model's nodes to work on it."""
    return {y: model_names([node])[-1] for _, node in plan.steps for y in node.outputs}


def require_runs(runs: int) -> None:
    if runs < 1:
        raise InputError(f"runs must be at least 1, not {runs}")
