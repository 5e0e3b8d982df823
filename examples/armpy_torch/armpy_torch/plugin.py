"""The hooks of the backend `torch`. Its one option is `device`, such as "cpu" or "cuda:1"."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from armpy_core import Graph, InputError, TensorInfo
from armpy_core.backend import Array, BackendInfo, Device, Handle, Import, Node, Workload, hookimpl
from armpy_torch.fusion import fuse_convolutions
from armpy_torch.kernels import KERNELS
from armpy_torch.memory import TorchAllocator, to_device


class TorchDevice(Device):
    def __init__(self, place: str) -> None:
        super().__init__(_describe(place), speed=10 if place == "cpu" else 100)
        self.place = torch.device(place)


@dataclass(frozen=True)
class TorchWorkload(Workload):
    """Immutable, so a reconfigure cannot harm the workload that it started from."""

    kernel: Callable[..., torch.Tensor]
    constants: Sequence[torch.Tensor | None]
    inputs: Sequence[Handle]
    outputs: Sequence[Handle]

    def run(self) -> None:
        operands = (c if x is None else x for x, c in zip(self.inputs, self.constants, strict=True))
        self.outputs[0].copy_(self.kernel(*operands))


@hookimpl
def armpy_backend() -> BackendInfo:
    return BackendInfo("torch", api_version=1)


@hookimpl
def armpy_devices() -> list[str]:
    return [_describe(place) for place in _places()]


@hookimpl
def armpy_open(options: Mapping[str, Any]) -> TorchDevice:
    if unknown := options.keys() - {"device"}:
        raise InputError(f"backend 'torch' has no option {min(unknown)!r}")
    places = _places()
    wanted = str(options.get("device", places[0]))
    for place in places:
        if wanted in (place, place.partition(":")[0]):
            return TorchDevice(place)
    raise RuntimeError(f"PyTorch has no device {wanted!r}: choose from {', '.join(places)}")


@hookimpl
def armpy_supports(node: Node) -> Literal[True] | str:
    if node.op not in KERNELS:
        return f"it has no kernel for {node.op}"
    return True if all(x.dtype == np.float32 for x in node.inputs) else "it computes in float32 alone"


@hookimpl
def armpy_rewrite(graph: Graph) -> Graph:
    return fuse_convolutions(graph)


@hookimpl
def armpy_allocator(device: TorchDevice) -> TorchAllocator:
    return TorchAllocator(device.place)


@hookimpl
def armpy_create_workload(
    device: TorchDevice, node: Node, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> TorchWorkload:
    upload = partial(to_device, device.place)
    constants = [device.prepared(x, upload, "plain") if x.is_constant else None for x in node.inputs]
    return TorchWorkload(partial(KERNELS[node.op], **node.attrs), constants, inputs, outputs)


@hookimpl
def armpy_reconfigure(
    workload: TorchWorkload, inputs: Sequence[Handle], outputs: Sequence[Handle]
) -> TorchWorkload:
    return replace(workload, inputs=inputs, outputs=outputs)


@hookimpl
def armpy_import_memory(allocator: TorchAllocator, array: Array) -> Import | str:
    return allocator.import_host(array)


@hookimpl
def armpy_import_foreign(allocator: TorchAllocator, array: object, info: TensorInfo) -> Import | str:
    return allocator.import_device(array, info)


def _places() -> list[str]:
    """The fastest first."""
    return [*(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cpu"]


def _describe(place: str) -> str:
    hardware = "" if place == "cpu" else f", {torch.cuda.get_device_name(place)}"
    return f"{place} (PyTorch {torch.__version__}{hardware})"
