"""ONNX Runtime's interface: `import armpy_core.compat.onnxruntime as ort`."""

from __future__ import annotations

import warnings

from armpy_core.compat._finder import VERSIONS
from armpy_core.compat._networks import choose, installed
from armpy_core.compat._ort_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    RunOptions,
    SessionOptions,
)
from armpy_core.compat._ort_session import CPU_PROVIDER, InferenceSession, ModelMetadata, NodeArg
from armpy_core.compat._ort_values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

__version__ = VERSIONS["onnxruntime"]


def get_available_providers() -> list[str]:
    """The default backends, and the name that every script may ask for. After `install` that is first."""
    backends = choose().usable_backends()
    return [CPU_PROVIDER, *backends] if installed else [*backends, CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    """Where arrays live. The providers choose where the work is done."""
    return "CPU"


def get_ep_devices() -> list[object]:
    """None to choose from: a backend's options choose its device."""
    return []


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows."""
    return __version__


def get_build_info() -> str:
    return f"armpy, with the interface of ONNX Runtime {__version__}"


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """The limit for sessions whose options turn off `use_per_session_threads`."""
    InferenceSession._shared_threads = intra_op_num_threads


def set_seed(seed: int) -> None:
    warnings.warn("armpy has no global seed: random operators repeat only by their own", stacklevel=2)


def set_default_logger_severity(severity: int) -> None:
    """armpy reports through Python's `warnings` and `logging`, which have their own settings."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """As `set_default_logger_severity`."""


def disable_telemetry_events() -> None:
    """armpy sends nothing anywhere."""


enable_telemetry_events = disable_telemetry_events


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: object = None) -> None:
    """Backends load their own libraries."""


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena_settings: OrtArenaCfg | None) -> None:
    """Backends allocate their own memory."""
