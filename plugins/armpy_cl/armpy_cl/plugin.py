"""The hooks of the backend `cl`. Each imports its own code, so that the driver starts before most of that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from armpy_cl import DmaBuf
from armpy_cl.device import contexts, drivers
from armpy_core import Graph, TensorInfo
from armpy_core.backend import Array, BackendInfo, Handle, Import, Node, hookimpl

if TYPE_CHECKING:
    from armpy_cl.device.network import ClDevice
    from armpy_cl.device.queue import Queue
    from armpy_cl.device.workload import KernelWorkload


@hookimpl
def armpy_backend() -> BackendInfo:
    return BackendInfo("cl", api_version=2, resizes=True, appends=True)


@hookimpl
def armpy_devices() -> list[str]:
    return [drivers.describe(device) for device in drivers.devices()]


@hookimpl
def armpy_wake(options: Mapping[str, Any]) -> None:
    if options.get("context") is None:
        contexts.start_ahead(options.get("device"))
    for module in ("fusion", "options", "support", "device.fallbacks"):
        import_module(f"armpy_cl.{module}")


@hookimpl
def armpy_open(options: Mapping[str, Any], precision: str, thread_limit: int | None) -> ClDevice:
    from armpy_cl.options import open_device

    device = open_device(options, precision, thread_limit)
    # A kernel's name stands for its text, and a caller's context would be another key in each process.
    device.options_in_store_keys = False
    return device


@hookimpl
def armpy_supports(device: ClDevice, node: Node) -> Literal[True] | str:
    from armpy_cl.support import supports

    return supports(device, node)


@hookimpl
def armpy_rewrite(device: ClDevice, graph: Graph, in_detail: bool) -> Graph:
    from armpy_cl import fusion

    target = device.target_of_plans
    if in_detail:
        graph = fusion.rewrite(graph, replace(target, chains=False))
    else:
        graph = fusion.rewrite(graph, target, device.plan_once)
    device.expect(node for node in graph.nodes if node.op != "reshape")
    return graph


@hookimpl
def armpy_allocator(device: ClDevice) -> Queue:
    from armpy_cl.device.queue import Queue

    return Queue(device)


@hookimpl
def armpy_create_workload(
    device: ClDevice, allocator: Queue, node: Node, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> KernelWorkload:
    from armpy_cl.device.fallbacks import NodeWorkload, Ways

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
    from armpy_cl.device import imports

    return imports.import_host(device, allocator, array, writable)


@hookimpl
def armpy_import_foreign(
    device: ClDevice, allocator: Queue, array: object, info: TensorInfo, writable: bool
) -> Import | str:
    from armpy_cl.device import imports

    if isinstance(array, DmaBuf):
        return imports.import_dma_buf(device, allocator, array, info, writable)
    return imports.import_pyopencl(device, array, info, writable)


@hookimpl
def armpy_export_foreign(allocator: Queue, handle: Handle, info: TensorInfo) -> object:
    from armpy_cl.device import imports

    return imports.export_pyopencl(allocator, handle, info)


@hookimpl
def armpy_tune(
    device: ClDevice, nodes: Sequence[Node], seconds: float, progress: Callable[[int, int], object]
) -> dict[str, Any]:
    from armpy_cl.tuning.fitting import fit
    from armpy_cl.tuning.search import search
    from armpy_cl.tuning.session import Session

    return Session(device, seconds, progress).run(partial(search, nodes) if nodes else fit)


@hookimpl
def armpy_describe(device: ClDevice) -> dict[str, Any]:
    from armpy_cl.device.describing import describe

    return describe(device)
