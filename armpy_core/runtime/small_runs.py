"""Keeps runs on the host that would be over before a device had begun."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from armpy_core.backend.locking import holding
from armpy_core.errors import ArmpyError
from armpy_core.graph import Array, Node, Sizes
from armpy_core.ops import OPS
from armpy_core.planning.tracing import DecidersNeeded
from armpy_core.runtime.opening import open_beside
from armpy_core.runtime.runner import Runner
from armpy_core.runtime.settings import Settings

# In microseconds, as measured for NumPy, and for the transfers, one launch and the wait on OpenCL drivers.
_PER_NODE, _PER_ELEMENT, _PER_PRODUCT, _DEVICE_ROUND_TRIP = 4.0, 1e-3, 1e-4, 50.0
# NumPy takes about this many times longer for an element of these.
_SLOWER = {"erf": 50} | dict.fromkeys(
    ("log1p", "expm1", "pow", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"), 10
)
_MOST_CALLS = 16  # Larger models are not even planned for the host.
_MOST_REMEMBERED_SHAPES = 256

_log = logging.getLogger("armpy")


class SmallRuns:
    """The choice follows from the model and the inputs' shapes alone, so equal runs give equal results."""

    def __init__(self, host: Runner, device: str) -> None:
        self.host, self._device = host, device
        self.reason: str | None = None  # Why the latest run stayed on the host, if it did.
        self._reasons: dict[object, str | None] = {}

    @classmethod
    def of(cls, runner: Runner, settings: Settings, host_name: str) -> SmallRuns | None:
        """None if no run can be small. A backend that was given options is wanted, as a named one is."""
        best, model = runner.backends[0].name, runner.model
        is_wanted = settings.options.get(best, {}).keys() - {"thread_limit"}
        if len(model.calls) > _MOST_CALLS or model.unsupported or is_wanted:
            return None
        with ExitStack() as unwanted:
            small_runs = cls(host := open_beside(runner, settings, host_name), best)
            unwanted.callback(host.close)
            if host.is_static:
                small_runs.reason = small_runs._reason(model.inputs)
                if not small_runs.reason:
                    return None
                host.prepare()
            unwanted.pop_all()
        return small_runs

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array] | None:
        """None if the device is quicker."""
        host = self.host
        if host.is_static and not host.model.defaults:
            return host.run(inputs)
        feeds = host.signature.feeds(inputs)
        key = (tuple(feeds), *(x.shape for x in feeds.values()))
        if (reason := self._reasons.get(key, "")) == "":
            if len(self._reasons) >= _MOST_REMEMBERED_SHAPES:
                self._reasons.clear()
            reason = self._reasons[key] = host.use(None, self._reason, feeds)
        self.reason = reason
        return host.run(feeds) if reason else None

    def _reason(self, inputs: Mapping[str, Any]) -> str | None:
        planner, name = self.host.planner, self.host.backends[0].name
        arrivals = tuple((each, x.dtype, x.shape, ()) for each, x in inputs.items())
        try:
            stage, sizes = holding(planner.lock, planner.stage, planner.start, arrivals)
        except (ArmpyError, DecidersNeeded):
            return None  # The device's runner meets it again, and knows what to do.
        estimate = sum(_microseconds(node, sizes) for node in stage.plan.graph.nodes)
        if stage.next or estimate > _DEVICE_ROUND_TRIP:
            return None
        reason = (
            f"{name} computes it in about {estimate:.0f} µs, and any run on {self._device} "
            f"takes about {_DEVICE_ROUND_TRIP:.0f} µs more than its work"
        )
        if not self.reason:
            _log.info("runs of %s stay on the host: %s", self.host.model.label, reason)
        return reason


def _microseconds(node: Node, sizes: Sizes) -> float:
    if node.op == "reshape":
        return 0
    results: int = sizes[node.output.size]
    elements = max(results, *(sizes[x.size] for x in node.inputs[:1]))
    if node.op == "matmul":
        return _PER_NODE + results * int(sizes[node.inputs[0].shape[-1]]) * _PER_PRODUCT
    # A softmax is a few primitives, and convolutions and other composites are many.
    pieces = 1 if OPS[node.op].evaluate else 5 if node.op == "softmax" else float("inf")
    return float(pieces * (_PER_NODE + elements * _PER_ELEMENT * _SLOWER.get(node.op, 1)))
