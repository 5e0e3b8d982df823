"""Lets an ONNX model start from its outline, which is all of it but its calls and constants."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from armpy_core._limits import limits
from armpy_core.backend.store import Store
from armpy_core.errors import ModelError
from armpy_core.graph import Tensor
from armpy_core.readers.hashing import Span, hashing
from armpy_core.readers.model import Call, Model
from armpy_core.readers.storage import BytesStorage, FileChanged, Storage
from armpy_core.traces.archive import Archive, revision

_FIELDS = ("inputs", "outputs", "defaults", "unranked", "metadata", "header")
# The store knows a model by its digest, which must be quicker to get than its traces are.
_FEWEST_CALLS, _MOST_BYTES_PER_CALL = 64, 256 << 10
_MOST_COPIED_BYTES = 4 << 20


def with_archive(
    storage: Storage,
    saved: Mapping[str, bytes],
    read: Callable[[Storage], Model],
    meanwhile: Callable[[], object],
) -> Model:
    """The model that `read` gives, once it is needed. `saved` has the entries of a saved network."""
    archive = Archive(partial(_files, storage), saved if limits.trust_saved_code else {})
    key = f"outline {archive.key()}"
    disk = _Disk(storage, meanwhile)
    if not (outline := archive.get(key)) and disk.knows_the_model():
        archive.store = disk.store()
        outline = archive.get(key)
    if outline:
        return _outlined(storage, archive, read, *outline)

    meanwhile()
    model, archive.store = read(storage), None
    if model.unsupported:
        return model
    count, nbytes = len(model.calls), sum(x.size for x in _files(storage).values())
    if limits.store_bytes and count >= _FEWEST_CALLS and nbytes <= count * _MOST_BYTES_PER_CALL:
        archive.store = disk.store()
        disk.note_the_model()
    archive.put(key, (count, {name: getattr(model, name) for name in _FIELDS}))
    return replace(model, archive=archive)


class _Disk:
    """Finds a model's traces in the store. A file is hashed only if one of its size has some."""

    def __init__(self, storage: Storage, meanwhile: Callable[[], object]) -> None:
        self._storage, self._meanwhile = storage, meanwhile
        self._models = Store(lambda: {"version": "models with traces"})
        self._digests: dict[Span, str] = {}

    def knows_the_model(self) -> bool:
        """If so, its weight files are now open."""
        if not (
            self._models.get(str(self._storage.size)) and (listed := self._models.get(self._own_digest()))
        ):
            return False
        try:
            for location in json.loads(listed):
                self._storage.beside(location)
        except ModelError:  # The reader says it in full.
            return False
        return True

    def note_the_model(self) -> None:
        self._models.put(self._own_digest(), json.dumps(list(self._storage.neighbours)).encode())
        self._models.put(str(self._storage.size), b"1")

    def store(self) -> Store:
        identity = self._digests_of(_files(self._storage))
        return Store(lambda: {"version": revision(), **identity})

    def _own_digest(self) -> str:
        return self._digests_of({"": self._storage})[""]

    def _digests_of(self, files: Mapping[str, Storage]) -> dict[str, str]:
        spans = {name: Span(x, x.start, x.size) for name, x in files.items()}
        with hashing([span for span in spans.values() if span not in self._digests], self._digests):
            self._meanwhile()
        for file in files.values():
            _require_unchanged(file)
        return {name: self._digests[span] for name, span in spans.items()}


def _files(storage: Storage) -> dict[str, Storage]:
    return {"model": storage} | {f"beside {location}": x for location, x in dict(storage.neighbours).items()}


def _require_unchanged(file: Storage) -> None:
    file.read(file.start, 0)


def _outlined(
    storage: Storage, archive: Archive, read: Callable[[Storage], Model], count: int, fields: dict[str, Any]
) -> Model:
    # Had it been read at once, a model without large weights would not need its file again.
    is_small = storage.size <= _MOST_COPIED_BYTES and not storage.neighbours
    copy = BytesStorage(storage.files().model) if is_small else None

    @cache
    def whole() -> Model:
        try:
            _require_unchanged(storage)
        except FileChanged:
            if copy:
                return read(copy)
            raise
        return read(storage)

    constants, calls = _UnreadConstants(whole), _UnreadCalls(whole, count)
    return Model(
        constants=constants,
        calls=calls,
        **fields,
        archive=archive,
        content=storage.files,
        close=storage.close,
    )


class _UnreadCalls(Sequence[Call]):
    def __init__(self, whole: Callable[[], Model], count: int) -> None:
        self._whole, self._count = whole, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._whole().calls[index]


class _UnreadConstants(Mapping[str, Tensor]):
    def __init__(self, whole: Callable[[], Model]) -> None:
        self._whole = whole

    def __len__(self) -> int:
        return len(self._whole().constants)

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole().constants)

    def __getitem__(self, name: str) -> Tensor:
        return self._whole().constants[name]
