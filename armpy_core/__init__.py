"""Run ONNX and TFLite models from Python, on backends that install as plugins."""

from importlib import import_module
from types import ModuleType

from armpy_core._limits import limits
from armpy_core.errors import (
    ArmpyError,
    BackendError,
    BindError,
    FallbackWarning,
    InputError,
    ModelError,
    UnsupportedError,
)
from armpy_core.graph import Graph, Quantization, TensorInfo
from armpy_core.ops import GraphBuilder
from armpy_core.quantization import dequantize, quantize
from armpy_core.runtime.binding import Binding
from armpy_core.runtime.loading import load
from armpy_core.runtime.network import Network
from armpy_core.runtime.stream import Stream

__all__ = [
    "ArmpyError",
    "BackendError",
    "BindError",
    "Binding",
    "FallbackWarning",
    "Graph",
    "GraphBuilder",
    "InputError",
    "ModelError",
    "Network",
    "Quantization",
    "Stream",
    "TensorInfo",
    "UnsupportedError",
    "dequantize",
    "limits",
    "load",
    "quantize",
]


def __getattr__(name: str) -> ModuleType:
    """Lets `armpy_core.compat.install()` follow a plain `import armpy_core`."""
    if name != "compat":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.compat")
