"""The last resort for operators that have no decomposition, and that released backends have never seen."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

from armpy_core.backend import BackendInfo, Device, Handle, HostWorkload, hookimpl, numpy_function
from armpy_core.backend.opened import Backend, open_plugin
from armpy_core.graph import Array, Graph, Node, Sizes
from armpy_core.ops import OPS

# Also stands for a backend's name wherever the core does the work itself.
HOST = "host"


def runs_on_host(node: Node) -> bool:
    op = OPS.get(node.op)
    return bool(op and op.since > 1 and op.evaluate and not op.decompose)


def with_host(backends: Sequence[Backend], graph: Graph) -> Sequence[Backend]:
    return (*backends, _opened()) if any(map(runs_on_host, graph.nodes)) else backends


@cache
def _opened() -> Backend:
    return open_plugin(sys.modules[__name__])


@hookimpl
def armpy_backend() -> BackendInfo:
    return BackendInfo(HOST, api_version=2, resizes=True)


@hookimpl
def armpy_supports(node: Node) -> Literal[True] | str:
    return runs_on_host(node) or node.op == "reshape" or "it takes only what has no decomposition"


@hookimpl
def armpy_create_workload(
    device: Device, node: Node, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> HostWorkload:
    function = numpy_function(node)

    @np.errstate(all="ignore")
    def compute(sizes: Sizes, *arrays: Array) -> Array:
        assert function
        return function(*arrays, **sizes.attrs(node.attrs))

    return HostWorkload(device, node, compute, inputs, outputs, takes_sizes=True)


@hookimpl
def armpy_reconfigure(
    workload: HostWorkload, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> HostWorkload:
    return workload.reconfigured(inputs, outputs)
