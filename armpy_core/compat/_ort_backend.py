"""`onnxruntime.backend`: like `onnx.backend`, but it also takes paths and sessions, and gives lists."""

from __future__ import annotations

from typing import Any

from armpy_core.compat._ort_errors import InvalidArgument
from armpy_core.compat._ort_session import InferenceSession
from armpy_core.errors import UnsupportedError
from armpy_core.graph import Array

__all__ = ["is_compatible", "prepare", "run", "supports_device"]


class Prepared:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> list[Array]:
        names = list(self._session.network.inputs)
        arrays = inputs if isinstance(inputs, list) else [inputs]
        if len(arrays) != len(names):
            raise InvalidArgument(f"expected arrays for {names}, but got {len(arrays)}")
        return self._session.run(None, dict(zip(names, arrays, strict=True)))


def supports_device(device: str) -> bool:
    return device == "CPU"


def is_compatible(model: Any, device: str | None = None, **kwargs: Any) -> bool:
    return supports_device(device or "CPU")


def prepare(model: Any, device: str | None = None, **kwargs: Any) -> Prepared:
    if not supports_device(device or "CPU"):
        raise UnsupportedError(
            f"the device must be 'CPU', not {device!r}: armpy's backends choose the device"
        )
    if isinstance(model, Prepared):
        return model
    return Prepared(model if isinstance(model, InferenceSession) else InferenceSession(model))


def run(model: Any, inputs: Any, device: str | None = None, **kwargs: Any) -> list[Array]:
    return prepare(model, device).run(inputs)
