"""Run ONNX and TFLite models from Python, on backends that install as plugins."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
from armpy_core.runtime.loading import load

if TYPE_CHECKING:
    from armpy_core.runtime.binding import Binding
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


def __getattr__(name: str) -> Any:
    """These are imported on first use, so that `load` can start the drivers sooner."""
    if name in ("Binding", "Network", "Stream"):
        return getattr(import_module(f"{__name__}.runtime.{name.lower()}"), name)
    if name == "compat":
        return import_module(f"{__name__}.compat")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
