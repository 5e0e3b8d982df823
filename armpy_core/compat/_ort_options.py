"""ONNX Runtime's options. Most tune its own engine, and are only kept for the program to read back."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from armpy_core.compat import _ort_errors as errors
from armpy_core.compat._errors import BadCall


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    def __init__(self, *settings: object) -> None:
        """armpy plans its memory, and has no arena to set."""


@dataclass
class SessionOptions:
    """`intra_op_num_threads` and the overrides of sizes by name take effect."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The size stays free, so the model takes this one among others."""

    def register_custom_ops_library(self, path: str) -> None:
        """The library is not loaded. A model that needs its operators is refused, with their names."""

    def add_initializer(self, name: str, value: Any) -> None:
        raise errors.NotImplemented(_NO_WEIGHTS_FROM_OPTIONS)

    def add_external_initializers(self, names: Any, values: Any) -> None:
        raise errors.NotImplemented(_NO_WEIGHTS_FROM_OPTIONS)


@dataclass
class RunOptions:
    """`terminate` stops the runs that have not begun."""

    log_severity_level: int = -1
    logid: str = ""
    log_verbosity_level: int = 0
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


class _NoEntry(BadCall, KeyError):
    pass


_NO_WEIGHTS_FROM_OPTIONS = "armpy takes no weights from session options: put them into the model"


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise _NoEntry(f"the options have no entry {key}")
    return entries[key]
