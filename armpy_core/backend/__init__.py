"""All that a backend's author imports, beside `armpy_core` itself."""

from armpy_core.backend.contract import Allocator, BackendInfo, Device, Handle, Import, Workload
from armpy_core.backend.discovery import register
from armpy_core.backend.fingerprints import fingerprint
from armpy_core.backend.hooks import hookimpl
from armpy_core.backend.host import HostWorkload
from armpy_core.backend.nodes import decompose, fuse, is_elementwise, numpy_function
from armpy_core.backend.onnx import to_onnx
from armpy_core.backend.partitions import partition
from armpy_core.backend.standalone import BoundWorkload, StandaloneBackend, open_backend
from armpy_core.graph import Array, Node, Size, Sizes, Tensor, derived_size, same_size, typical_size

__all__ = [
    "Allocator",
    "Array",
    "BackendInfo",
    "BoundWorkload",
    "Device",
    "Handle",
    "HostWorkload",
    "Import",
    "Node",
    "Size",
    "Sizes",
    "StandaloneBackend",
    "Tensor",
    "Workload",
    "decompose",
    "derived_size",
    "fingerprint",
    "fuse",
    "hookimpl",
    "is_elementwise",
    "numpy_function",
    "open_backend",
    "partition",
    "register",
    "same_size",
    "to_onnx",
    "typical_size",
]
