"""Turns whatever `armpy.load` is given into a Model. A format's library is imported only when needed."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from armpy_core.errors import InputError, ModelError, UnsupportedError
from armpy_core.graph import Graph
from armpy_core.readers.graphs import read_graph
from armpy_core.readers.model import Files, Model

_HEAD_BYTES = 256
_NOT_MODELS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself: run `git lfs pull`",
    b"<!doctype": "a web page, not a model: download the raw file",
    b"<html": "a web page, not a model: download the raw file",
    b"pk\x03\x04": "a zip archive, not an ONNX or TFLite model: unpack or export it first",
    b"\x1f\x8b": "a gzip archive, not an ONNX or TFLite model: unpack it first",
}


def read(source: object, signature: str | None = None) -> Model:
    """Read a path, bytes, an onnx.ModelProto or a Graph. A file is recognised by its content."""
    if isinstance(source, Model):  # The drop-ins look at a model, or change its inputs, before they load it.
        return source
    if isinstance(source, Graph):
        _require_no_signature(signature)
        return read_graph(source)
    if isinstance(source, Files):
        return _read_file(source, source.model[:_HEAD_BYTES], "the data", signature)
    if isinstance(source, bytes | bytearray | memoryview):
        return read(Files(bytes(source), {}), signature)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return _read_file(path, _bytes_of(path, _HEAD_BYTES), str(path), signature)
    if type(source).__name__ == "ModelProto":
        return read(source.SerializeToString(), signature)  # type: ignore[attr-defined]
    raise ModelError(f"a model is a path, bytes, an onnx.ModelProto or a Graph, not {type(source).__name__}")


def _bytes_of(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None


def _read_file(source: Path | Files, head: bytes, label: str, signature: str | None) -> Model:
    if not head:
        raise ModelError(f"{label} is empty")
    if head[4:8] == b"TFL3":
        from armpy_core.readers.tflite import read_tflite

        data = source.model if isinstance(source, Files) else _bytes_of(source)
        return replace(read_tflite(data, signature), content=lambda: Files(data, {}))
    if head[4:8] == b"ORTM":
        raise UnsupportedError(
            f"{label} is in ONNX Runtime's .ort format: load the .onnx file it was made from"
        )
    for start, what in _NOT_MODELS.items():
        if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(start):
            raise ModelError(f"{label} is {what}")
    _require_no_signature(signature)
    from armpy_core.readers.onnx import read_onnx

    return read_onnx(source)


def _require_no_signature(signature: str | None) -> None:
    if signature is not None:
        raise InputError(f"the model has no signature {signature!r}: only TFLite files have signatures")
