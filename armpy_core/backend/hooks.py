"""The hooks that a backend implements. Three are required: `armpy_backend`, `armpy_supports` and
`armpy_create_workload`. An implementation names only the arguments that it needs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import pluggy

from armpy_core.backend.contract import Allocator, BackendInfo, Device, Handle, Import, Workload
from armpy_core.graph import Array, Graph, Node, TensorInfo

API_VERSION = 2
REQUIRED_HOOKS = ("armpy_backend", "armpy_supports", "armpy_create_workload")

hookimpl = pluggy.HookimplMarker("armpy")
_hookspec = pluggy.HookspecMarker("armpy")(firstresult=True)


@_hookspec
def armpy_backend() -> BackendInfo:
    """Name the backend, and the API version that it is written against. Open nothing here."""
    raise NotImplementedError


@_hookspec
def armpy_devices() -> Sequence[str]:
    """Describe each device that `armpy_open` could choose, for people to read."""
    raise NotImplementedError


@_hookspec
def armpy_wake(options: Mapping[str, Any]) -> None:
    """Start on a thread of your own what `armpy_open` would wait for, while the core reads the model.

    It is a hint: either hook may be called without the other, and errors here are ignored. Since API 2.
    """
    raise NotImplementedError


@_hookspec
def armpy_open(options: Mapping[str, Any], precision: str, thread_limit: int | None) -> Device:
    """Open a device for one network, or raise an error that gives the cause and the cure.

    `precision` is "float32", or "float16" if float32 tensors may be stored in half their size.
    `thread_limit` is the most threads to compute on, if the device is a CPU. It is there since API 2.
    Without this hook the device is a plain `Device`, and there are no options.
    """
    raise NotImplementedError


@_hookspec
def armpy_supports(device: Device, node: Node) -> Literal[True] | str:
    """True, or the reason why not. A composite that is declined is offered again in pieces."""
    raise NotImplementedError


@_hookspec
def armpy_rewrite(device: Device, graph: Graph, in_detail: bool) -> Graph:
    """Fuse nodes, with `fuse`. The graph holds only nodes that this backend accepted, and reshapes.

    The backend must be able to run every node of the result, except reshapes, which are views.
    A plan `in_detail` is for a tool that times or checks each workload, so leave out fusions that would hide
    whole layers. It is there since API 2.
    """
    raise NotImplementedError


@_hookspec
def armpy_claim(device: Device, graph: Graph, nodes: Sequence[Node]) -> Mapping[Node, int | str]:
    """For each of `nodes`, the number of its group, or the reason for leaving it to the next backend.

    `graph` is the whole graph, and `nodes` are those that this backend accepted, reshapes among them.
    Without this hook, a backend with `armpy_compile` claims `partition(graph, nodes)`. Since API 2.
    """
    raise NotImplementedError


@_hookspec
def armpy_compile(device: Device, graph: Graph) -> bytes | str:
    """Compile one group, or give it back with the reason. The core stores either answer. Since API 2."""
    raise NotImplementedError


@_hookspec
def armpy_load(device: Device, graph: Graph, compiled: bytes) -> object:
    """Make the program that a group's workloads share. Without this hook it is the bytes. Since API 2."""
    raise NotImplementedError


@_hookspec
def armpy_allocator(device: Device) -> Allocator:
    """Make the allocator of one binding. Without this hook, handles are NumPy arrays."""
    raise NotImplementedError


@_hookspec
def armpy_create_workload(
    device: Device,
    allocator: Allocator,
    node: Node,
    inputs: Sequence[Handle],
    outputs: Sequence[Handle],
    program: Any,
) -> Workload:
    """Choose and compile a kernel from the node alone, and point it at these handles.

    A constant's handle is None: keep its value in the form you need with `device.prepared`.
    No tensor is empty, and no output shares memory with an input.
    `program` is what `armpy_load` made of a compiled group, and otherwise None. It is there since API 2.
    """
    raise NotImplementedError


@_hookspec
def armpy_reconfigure(
    device: Device, workload: Workload, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> Workload:
    """Return a new workload like `workload` for other handles, compiling nothing.

    `workload` must stay valid: the core goes back to it if anything else fails.
    Without this hook, the caller's arrays are copied.
    """
    raise NotImplementedError


@_hookspec
def armpy_import_memory(device: Device, allocator: Allocator, array: Array, writable: bool) -> Import | str:
    """Make a handle of host memory without copying it, or give the reason why not.

    The array is C-contiguous and aligned to its elements. The core keeps it alive.
    Without this hook, a backend on host memory shares every such array, and any other copies it.
    """
    raise NotImplementedError


@_hookspec
def armpy_import_foreign(
    device: Device, allocator: Allocator, array: object, info: TensorInfo, writable: bool
) -> Import | str:
    """Make a handle of another library's array in device memory, or give the reason why not.

    The core has checked only `array.shape`. It keeps the array alive.
    """
    raise NotImplementedError


@_hookspec
def armpy_export_foreign(device: Device, allocator: Allocator, handle: Handle, info: TensorInfo) -> object:
    """An array over the handle's memory, of the kind that `armpy_import_foreign` takes. Since API 2.

    The conformance kit checks imports with it. Without this hook it tries the handle itself.
    """
    raise NotImplementedError


@_hookspec
def armpy_tune(
    device: Device, nodes: Sequence[Node], seconds: float, progress: Callable[[int, int], object]
) -> Mapping[str, Any]:
    """Search for the quickest way to run `nodes` for about `seconds`, and store it for later loads.

    Call `progress(done, total)` now and then. The result is a report of strings and numbers, by their labels.
    Since API 2 there may be no nodes, and then it tunes for the device in general.
    """
    raise NotImplementedError


@_hookspec
def armpy_describe(device: Device) -> Mapping[str, Any]:
    """What `armpy report` says of the device: its limits, and what probes have found. Since API 2."""
    raise NotImplementedError
