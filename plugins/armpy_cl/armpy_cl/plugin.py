"""The hooks of the backend `cl`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from armpy_cl import DmaBuf, fusion
from armpy_cl.codegen.types import is_known
from armpy_cl.device import drivers, imports
from armpy_cl.device.describing import describe
from armpy_cl.device.fallbacks import NodeWorkload, Ways
from armpy_cl.device.network import ClDevice
from armpy_cl.device.queue import Queue
from armpy_cl.device.workload import KernelWorkload
from armpy_cl.fusion.splitting import parts_of_weights
from armpy_cl.kernels import ANCHORS, EXPRESSION_OPS, attention, blocks, reductions
from armpy_cl.options import open_device
from armpy_core import Graph, TensorInfo
from armpy_core.backend import Array, BackendInfo, Handle, Import, Node, hookimpl


@hookimpl
def armpy_backend() -> BackendInfo:
    return BackendInfo("cl", api_version=2, resizes=True, appends=True)


@hookimpl
def armpy_devices() -> list[str]:
    return [drivers.describe(device) for device in drivers.devices()]


@hookimpl
def armpy_open(options: Mapping[str, Any], precision: str, thread_limit: int | None) -> ClDevice:
    device = open_device(options, precision, thread_limit)
    # A kernel's name stands for its text, and a caller's context would be another key in each process.
    device.options_in_store_keys = False
    return device


@hookimpl
def armpy_supports(device: ClDevice, node: Node) -> Literal[True] | str:
    if node.op not in EXPRESSION_OPS and node.op not in ANCHORS:
        return f"it has no kernel for {node.op} as a whole"
    is_split = node.op in ("matmul", "conv2d") and parts_of_weights(node, device.hardware.largest_buffer) > 1
    for x in (*node.inputs, *node.outputs):
        if not is_known(x.dtype) or (x.dtype == np.float64 and not device.hardware.has_doubles):
            return f"the device has no {x.dtype}"
        if not (device.hardware.holds(x) or (is_split and x is node.inputs[1])):
            return f"a tensor {x.info} is more than one buffer of the device holds"
    if node.op == "softmax" and node.attrs["axis"] != node.output.ndim - 1:
        return "its softmax kernel runs along the last axis"
    if node.op == "block_matmul":
        return blocks.obstacle(node) or True
    if node.op in ("softmax", "layer_norm") and reductions.has_overlong_rows(node, device.target):
        return "its rows are too long for one work-group each"
    return (node.op in attention.OPS and attention.obstacle(node, device.target)) or True


@hookimpl
def armpy_rewrite(device: ClDevice, graph: Graph, in_detail: bool) -> Graph:
    target = device.target_of_plans
    graph = fusion.rewrite(graph, replace(target, chains=False) if in_detail else target)
    device.expect(node for node in graph.nodes if node.op != "reshape")
    return graph


@hookimpl
def armpy_allocator(device: ClDevice) -> Queue:
    return Queue(device)


@hookimpl
def armpy_create_workload(
    device: ClDevice, allocator: Queue, node: Node, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> KernelWorkload:
    ways = Ways(device, allocator, node)
    compiled = ways.compile(node)
    device.pack_ahead()
    return NodeWorkload(ways, allocator, compiled, (*inputs, *outputs))


@hookimpl
def armpy_reconfigure(
    workload: KernelWorkload, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> KernelWorkload:
    return workload.reconfigured((*inputs, *outputs))


@hookimpl
def armpy_import_memory(device: ClDevice, allocator: Queue, array: Array, writable: bool) -> Import | str:
    return imports.import_host(device, allocator, array, writable)


@hookimpl
def armpy_import_foreign(
    device: ClDevice, allocator: Queue, array: object, info: TensorInfo, writable: bool
) -> Import | str:
    if isinstance(array, DmaBuf):
        return imports.import_dma_buf(device, allocator, array, info, writable)
    return imports.import_pyopencl(device, array, info, writable)


@hookimpl
def armpy_export_foreign(allocator: Queue, handle: Handle, info: TensorInfo) -> object:
    return imports.export_pyopencl(allocator, handle, info)


@hookimpl
def armpy_tune(
    device: ClDevice, nodes: Sequence[Node], seconds: float, progress: Callable[[int, int], object]
) -> dict[str, Any]:
    # No start of a network should wait for these.
    from armpy_cl.tuning.fitting import fit
    from armpy_cl.tuning.search import search
    from armpy_cl.tuning.session import Session

    return Session(device, seconds, progress).run(partial(search, nodes) if nodes else fit)


@hookimpl
def armpy_describe(device: ClDevice) -> dict[str, Any]:
    return describe(device)
