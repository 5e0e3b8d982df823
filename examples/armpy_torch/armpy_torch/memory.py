"""A handle is a contiguous torch tensor. On CUDA, all work is queued on the device's current stream."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from armpy_core import TensorInfo
from armpy_core.backend import Allocator, Array, Import


class TorchAllocator(Allocator):
    def __init__(self, place: torch.device) -> None:
        self._place = place
        self._on_gpu = place.type == "cuda"

    def allocate(self, nbytes: int) -> torch.Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=self._place)

    def view(self, memory: torch.Tensor, info: TensorInfo) -> torch.Tensor:
        return memory.view(-1).view(torch.uint8)[: info.nbytes].view(_torch_type(info)).view(info.shape)

    def write(self, handle: torch.Tensor, array: Array) -> None:
        handle.copy_(from_dlpack(array))

    def read(self, handle: torch.Tensor, array: Array) -> None:
        from_dlpack(array).copy_(handle)

    def finish(self) -> None:
        if self._on_gpu:
            torch.cuda.current_stream(self._place).synchronize()

    def empty(self, info: TensorInfo) -> Array:
        if not self._on_gpu:
            return super().empty(info)
        return torch.empty(info.shape, dtype=_torch_type(info), pin_memory=True).numpy()

    def import_host(self, array: Array) -> Import | str:
        # Flat, because a size of 1 may have any stride, which `view` would refuse.
        host = from_dlpack(array.reshape(-1)).view(array.shape)
        if not self._on_gpu:
            return Import(host, "shared")
        if not host.is_pinned():
            return "the array is not pinned: get one from net.empty"
        twin = torch.empty_like(host, device=self._place)
        push = partial(twin.copy_, host, non_blocking=True)
        pull = partial(host.copy_, twin, non_blocking=True)
        return Import(twin, "pinned", before_run=push, after_run=pull)

    def import_device(self, array: Any, info: TensorInfo) -> Import | str:
        if not hasattr(array, "__dlpack__"):
            return "the array does not offer DLPack"
        tensor = from_dlpack(array)
        if tensor.device != self._place:
            return f"the array is on {tensor.device}, not on {self._place}"
        if tensor.dtype != _torch_type(info) or not tensor.is_contiguous():
            return f"the array must be contiguous and of type {info.dtype}"
        start = tensor.data_ptr()
        return Import(tensor, "shared", region=(self._place, start, start + info.nbytes))


def to_device(place: torch.device, value: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(value, order="C")).to(place)


def _torch_type(info: TensorInfo) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, info.dtype.name)
    return dtype
