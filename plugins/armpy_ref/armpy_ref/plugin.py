"""The hooks of the backend `ref`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from armpy_core import Graph, InputError
from armpy_core.backend import (
    Array,
    BackendInfo,
    Device,
    Handle,
    HostWorkload,
    Import,
    Node,
    Sizes,
    decompose,
    fuse,
    hookimpl,
    numpy_function,
)
from armpy_ref import kernels, memory, recurrent
from armpy_ref.appending import Append

_DEVICE = f"NumPy {np.__version__}"
_HEAVY: dict[str, Callable[..., Array]] = {
    "matmul": kernels.matmul,
    "block_matmul": kernels.block_matmul,
    "conv2d": kernels.conv2d,
    "max_pool2d": kernels.max_pool2d,
    "sum_pool2d": kernels.sum_pool2d,
    **recurrent.LAYERS,
}


def _pool_size() -> float:
    """The most threads that the environment lets NumPy's BLAS have. Its own variable goes before OpenMP's."""
    shared = os.environ.get("OMP_NUM_THREADS", "")
    sizes = [os.environ.get(f"{blas}_NUM_THREADS", shared) for blas in ("OPENBLAS", "MKL")]
    return max(int(size) if size.isdecimal() and int(size) else np.inf for size in sizes)


class NumPyDevice(Device):
    def __init__(self, thread_limit: int | None) -> None:
        super().__init__(_DEVICE, speed=0)
        self.unmet_limit = thread_limit if thread_limit and _pool_size() > thread_limit else None

    def warn_of_threads(self, node: Node) -> None:
        """Once, and only for products: the rest of NumPy works on the calling thread."""
        if self.unmet_limit and node.op.endswith(("matmul", "conv2d", "attention")):
            warnings.warn(
                f"backend 'ref' may use more threads than {self.unmet_limit}: NumPy has one pool of threads "
                "for the whole process, whose size OMP_NUM_THREADS sets",
                stacklevel=2,
            )
            self.unmet_limit = None


@hookimpl
def armpy_backend() -> BackendInfo:
    return BackendInfo("ref", api_version=2, resizes=True, appends=True)


@hookimpl
def armpy_devices() -> list[str]:
    return [_DEVICE]


@hookimpl
def armpy_open(options: Mapping[str, Any], thread_limit: int | None) -> NumPyDevice:
    if options:
        raise InputError(f"backend 'ref' has no option {next(iter(options))!r}")
    return NumPyDevice(thread_limit)


@hookimpl
def armpy_supports(node: Node) -> Literal[True] | str:
    if any(x.dtype.kind not in "fiub" for x in (*node.inputs, *node.outputs)):
        return "it computes in booleans, integers and floats"
    if node.op.startswith("quantized_"):
        # In pieces, it has the same tensors as the backends that `armpy compare` holds against it.
        return "it computes quantized layers in pieces"
    if (needed := memory.needed(node)) > memory.INSTALLED:
        return f"it needs {needed / 2**30:.1f} GiB of memory, and there are {memory.INSTALLED / 2**30:.1f}"
    return True if node.op == "append" or _function(node) else f"it has no kernel for {node.op}"


@hookimpl
def armpy_rewrite(graph: Graph) -> Graph:
    """NumPy reads a transposed view as it is, so a heavy node takes in the transposes before it."""
    fused = []
    for node in (node for node in graph.nodes if node.op in _HEAVY or node.op.endswith("attention")):
        producers = [graph.producer(x) for x in dict.fromkeys(node.inputs) if graph.sole_consumer(x)]
        if transposes := [each for each in producers if each and each.op == "transpose"]:
            fused.append(fuse(f"transposed_{node.op}", [*transposes, node]))
    return graph.replace(fused) if fused else graph


@hookimpl
def armpy_create_workload(
    device: Device, node: Node, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> HostWorkload | Append:
    if node.op == "append":
        return Append(node, inputs, outputs)
    function = _function(node)
    assert function
    if isinstance(device, NumPyDevice):
        device.warn_of_threads(node)
    # Overflow and division by zero have defined results.
    return HostWorkload(device, node, np.errstate(all="ignore")(function), inputs, outputs, takes_sizes=True)


@hookimpl
def armpy_reconfigure(
    workload: HostWorkload | Append, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> HostWorkload | Append:
    return workload.reconfigured(inputs, outputs)


@hookimpl
def armpy_import_memory(array: Array) -> Import:
    return Import(array)


def _function(node: Node) -> Callable[..., Array] | None:
    """The node's output as a function of a run's sizes and the node's inputs."""
    if simple := partial(_HEAVY[node.op], **node.attrs) if node.op in _HEAVY else numpy_function(node):
        if not node.is_symbolic:
            return lambda sizes, *arrays: simple(*arrays)
        return lambda sizes, *arrays: simple(*arrays, **sizes.attrs(node.attrs))
    pieces = node.subgraph.nodes if node.subgraph else decompose(node)
    steps = [(piece, function) for piece in pieces or () if (function := _function(piece))]
    if not pieces or len(steps) < len(pieces):
        return None
    own_constants = {x: x.value for p in pieces for x in p.inputs if x.is_constant and x not in node.inputs}

    def in_steps(sizes: Sizes, *arrays: Array) -> Array:
        values = dict(zip(node.inputs, arrays, strict=True)) | own_constants
        for piece, function in steps:
            values[piece.output] = function(sizes, *[values[x] for x in piece.inputs])
        return values[node.output]

    return in_steps
