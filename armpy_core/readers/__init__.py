"""Turns whatever `armpy.load` is given into a Model. A format's library is imported only when needed."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from armpy_core.errors import InputError, ModelError, UnsupportedError
from armpy_core.graph import Graph
from armpy_core.readers.graphs import read_graph
from armpy_core.readers.model import Files, Model, Saved
from armpy_core.readers.outlines import with_archive
from armpy_core.readers.saved import read_saved
from armpy_core.readers.saved.container import MAGIC
from armpy_core.readers.storage import BytesStorage, FileStorage, Storage

_Work: TypeAlias = Callable[[], object]

_HEAD_BYTES = 256
_NOT_MODELS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself: run `git lfs pull`",
    b"<!doctype": "a web page, not a model: download the raw file",
    b"<html": "a web page, not a model: download the raw file",
    b"pk\x03\x04": "a zip archive, not an ONNX or TFLite model: unpack or export it first",
    b"\x1f\x8b": "a gzip archive, not an ONNX or TFLite model: unpack it first",
}


def read(source: object, signature: str | None = None, meanwhile: _Work = lambda: None) -> Model:
    """Read a path, bytes, an onnx.ModelProto or a Graph. A file is recognised by its content.

    `meanwhile` is called before a file is decoded, and at best while another core hashes it. It may be called
    several times.
    """
    if isinstance(source, Model):  # The drop-ins look at a model, or change its inputs, before they load it.
        return source
    if isinstance(source, Graph):
        _require_no_signature(signature)
        return read_graph(source)
    if isinstance(source, Files):
        return _read_whole(BytesStorage(*source), "the data", signature, meanwhile)
    if isinstance(source, bytes | bytearray | memoryview):
        return read(Files(bytes(source), {}), signature, meanwhile)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return replace(_read_whole(FileStorage(path), str(path), signature, meanwhile), label=label_of(path))
    if type(source).__name__ == "ModelProto":
        return read(source.SerializeToString(), signature, meanwhile)  # type: ignore[attr-defined]
    raise ModelError(f"a model is a path, bytes, an onnx.ModelProto or a Graph, not {type(source).__name__}")


def label_of(source: object) -> str:
    """What messages call the model."""
    if isinstance(source, str | os.PathLike):
        return Path(source).name
    return source.label if isinstance(source, Model) else Model.label


def _read_whole(storage: Storage, label: str, signature: str | None, meanwhile: _Work) -> Model:
    """The model takes the storage over."""
    try:
        head = _head(storage)
        if head.startswith(MAGIC):
            return _read_saved(storage, label, signature, meanwhile)
        model = _read_file(storage, label, signature, {}, meanwhile)
    except BaseException:
        storage.close()
        raise
    if _is_tflite(head):  # It is all in memory.
        storage.close()
    return model


def _read_saved(storage: Storage, label: str, signature: str | None, meanwhile: _Work) -> Model:
    def read_model(inside: Storage | Graph, saved: Saved) -> Model:
        key = saved.signature if signature is None else signature
        meanwhile()
        if isinstance(inside, Graph):
            return read(inside, key)
        return _read_file(inside, label, key, saved.traces, meanwhile)

    return read_saved(storage, label, read_model)


def _is_tflite(head: bytes) -> bool:
    return head[4:8] == b"TFL3"


def _head(storage: Storage) -> bytes:
    return storage.read(storage.start, min(storage.size, _HEAD_BYTES)).tobytes()


def _read_file(
    storage: Storage, label: str, signature: str | None, traces: Mapping[str, bytes], meanwhile: _Work
) -> Model:
    head = _head(storage)
    if not head:
        raise ModelError(f"{label} is empty, or no regular file")
    if _is_tflite(head):
        meanwhile()
        from armpy_core.readers.tflite import read_tflite

        data = storage.files().model
        return replace(read_tflite(data, signature), content=lambda: Files(data, {}))
    if head[4:8] == b"ORTM":
        raise UnsupportedError(
            f"{label} is in ONNX Runtime's .ort format: load the .onnx file it was made from"
        )
    for start, what in _NOT_MODELS.items():
        if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(start):
            raise ModelError(f"{label} is {what}")
    _require_no_signature(signature)
    return with_archive(storage, traces, _read_onnx, meanwhile)


def _read_onnx(storage: Storage) -> Model:
    from armpy_core.readers.onnx.reading import read_onnx

    return read_onnx(storage)


def _require_no_signature(signature: str | None) -> None:
    if signature is not None:
        raise InputError(f"the model has no signature {signature!r}: only TFLite files have signatures")
