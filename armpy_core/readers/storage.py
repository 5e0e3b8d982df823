"""Where a model and its weights lie until they are wanted: in bytes, in a file, or in a file beside it."""

from __future__ import annotations

import mmap
import os
import threading
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.graph.storable import storable
from armpy_core.graph.tensor import SMALL_BYTES, lazy_constant
from armpy_core.readers.model import Files

Buffer: TypeAlias = bytes | mmap.mmap

_WORTH_ALIGNING = 1 << 16
_ALIGNMENT = 128

_stored: weakref.WeakValueDictionary[tuple[Storage, int, TensorInfo], Tensor] = weakref.WeakValueDictionary()


class FileChanged(ModelError):
    pass


class Storage(Protocol):
    """A file may lie within a larger one, from `start` on. Offsets count from the larger one's beginning."""

    start: int
    size: int

    @property
    def neighbours(self) -> Mapping[str, Storage]:
        """By location, at least the files that `beside` has given."""

    def read(self, offset: int, size: int) -> Array:
        """Aligned bytes, as uint8."""

    def beside(self, location: str) -> Storage:
        """The weight file that the model calls `location`."""

    def files(self) -> Files:
        """All of this file, and of those that `beside` has given."""

    def mapped(self) -> AbstractContextManager[Buffer]:
        """All of this file, of which only the parts that are looked at need be read."""

    def close(self) -> None:
        """Close this file, and those that `beside` has given."""


class BytesStorage:
    start = 0

    def __init__(self, data: bytes, neighbours: Mapping[str, bytes] | None = None) -> None:
        self._data, self.size = data, len(data)
        self.neighbours = {location: BytesStorage(each) for location, each in (neighbours or {}).items()}

    def read(self, offset: int, size: int) -> Array:
        return np.frombuffer(self._data, np.uint8, size, offset).copy()

    def beside(self, location: str) -> Storage:
        if location in self.neighbours:
            return self.neighbours[location]
        raise ModelError(
            f"the model keeps weights in {location!r}: load it by its path, so that they are found"
        )

    def files(self) -> Files:
        return Files(self._data, {location: each._data for location, each in self.neighbours.items()})

    def mapped(self) -> AbstractContextManager[Buffer]:
        return nullcontext(self._data)

    def close(self) -> None:
        pass


class FileStorage:
    """Stays open while any weight may still be read, so that no other file can take its place."""

    start = 0

    def __init__(self, path: Path) -> None:
        self._path = path
        self.neighbours: dict[str, FileStorage] = {}
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from None
        weakref.finalize(self, self._file.close)
        self._reading = threading.Lock()
        self._opened_as = self._version()
        self.size = self._opened_as[0]

    def read(self, offset: int, size: int) -> Array:
        data = _for_any_device(size) if size >= _WORTH_ALIGNING else np.empty(size, np.uint8)
        with self._reading:
            self._file.seek(offset)
            count = self._file.readinto(data.data)
        if count < size or self._version() != self._opened_as:
            raise FileChanged(f"{self._path} has changed since it was loaded: load it again")
        return data

    def beside(self, location: str) -> Storage:
        if location not in self.neighbours:
            self.neighbours[location] = FileStorage(self._find(location))
        return self.neighbours[location]

    def files(self) -> Files:
        weights = {location: file.files().model for location, file in self.neighbours.items()}
        return Files(self.read(0, self.size).tobytes(), weights)

    def mapped(self) -> AbstractContextManager[Buffer]:
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def close(self) -> None:
        for file in self.neighbours.values():
            file.close()
        self._file.close()

    def _find(self, location: str) -> Path:
        outside = ModelError(f"the weight file {location!r} is outside the model's folder")
        if "\0" in location or Path(location).anchor or ".." in Path(location).parts:
            raise outside
        path = Path(os.path.realpath(self._path.parent / location))
        # In a download cache the model and its weights are both links into another folder.
        folders = (self._path.parent.resolve(), self._path.resolve().parent)
        if not any(path.is_relative_to(folder) for folder in folders):
            raise outside
        if not os.path.isfile(path):
            raise ModelError(f"the weight file {location!r} is missing: it belongs beside {self._path}")
        return path

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


@storable
def stored_constant(storage: Storage, offset: int, info: TensorInfo) -> Tensor:
    """The tensor whose elements lie from `offset` on, which counts from the storage's start."""

    def load() -> Array:
        data = storage.read(storage.start + offset, info.nbytes)
        return np.asarray(data != 0 if info.dtype == np.bool_ else data.view(info.dtype)).reshape(info.shape)

    made = lazy_constant(info, load, partial(stored_constant, storage, offset, info))
    # A trace and the model itself must give one tensor. Small constants are shared already.
    return _stored.setdefault((storage, offset, info), made) if info.nbytes > SMALL_BYTES else made


def _for_any_device(size: int) -> Array:
    """Bytes so aligned that a driver for the CPU can work in them, without a copy."""
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]
