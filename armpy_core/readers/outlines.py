"""Lets an ONNX model start from its outline, which is all of it but its calls and constants."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from armpy_core._limits import limits
from armpy_core.backend.store import Store
from armpy_core.errors import ModelError
from armpy_core.graph import Tensor
from armpy_core.readers.hashing import Span, hashing
from armpy_core.readers.model import Call, Model
from armpy_core.readers.storage import Storage
from armpy_core.traces.archive import Archive, revision

_FIELDS = ("inputs", "outputs", "defaults", "unranked", "metadata", "header")
# The store knows a model by its digest, which must be quicker to get than its traces are.
_FEWEST_CALLS, _MOST_BYTES_PER_CALL = 64, 256 << 10


def with_archive(
    storage: Storage,
    saved: Mapping[str, bytes],
    read: Callable[[Storage], Model],
    meanwhile: Callable[[], object],
) -> Model:
    """The model that `read` gives, once it is needed. `saved` has the entries of a saved network."""
    archive = Archive(partial(_files, storage), saved if limits.trust_saved_code else {})
    key = f"outline {archive.key()}"
    # For the size of each model that has traces on disk, its weight files. No other model is hashed.
    worth_hashing = Store(lambda: {"version": "sizes of traced models"})
    if not (outline := archive.get(key)) and (listed := worth_hashing.get(str(storage.size))):
        with suppress(ModelError):  # It may be another model of that size.
            for location in json.loads(listed):
                storage.beside(location)
            archive.store = _store_of(storage, meanwhile)
            outline = archive.get(key)
    if outline:
        return _outlined(storage, archive, read, *outline)

    hashed, model = len(storage.neighbours), read(storage)
    if model.unsupported:
        return model
    count, nbytes = len(model.calls), sum(x.size for x in (storage, *storage.neighbours.values()))
    if not (limits.store_bytes and count >= _FEWEST_CALLS and nbytes <= count * _MOST_BYTES_PER_CALL):
        archive.store = None
    elif not archive.store or hashed < len(storage.neighbours):
        archive.store = _store_of(storage, meanwhile)
        worth_hashing.put(str(storage.size), json.dumps(list(storage.neighbours)).encode())
    archive.put(key, (count, {name: getattr(model, name) for name in _FIELDS}))
    return replace(model, archive=archive)


def _files(storage: Storage) -> dict[str, Storage]:
    return {"model": storage} | {f"beside {location}": x for location, x in dict(storage.neighbours).items()}


def _store_of(storage: Storage, meanwhile: Callable[[], object]) -> Store:
    files = {name: Span(x, x.start, x.size) for name, x in _files(storage).items()}
    digests: dict[Span, str] = {}
    with hashing(list(files.values()), digests):
        meanwhile()
    identity = {name: digests[span] for name, span in files.items()}
    return Store(lambda: {"version": revision(), **identity})


def _outlined(
    storage: Storage, archive: Archive, read: Callable[[Storage], Model], count: int, fields: dict[str, Any]
) -> Model:
    @cache
    def whole() -> Model:
        storage.read(storage.start, 0)  # It fails if the file has changed.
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
