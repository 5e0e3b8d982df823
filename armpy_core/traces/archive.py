"""Where the traces of one model lie: in memory, in a saved network, and in the store on disk."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from armpy_core._limits import limits
from armpy_core.backend.fingerprints import digest_of_files
from armpy_core.backend.store import Store
from armpy_core.traces.packing import NotStorable, pack, unpack

_MOST_ENTRIES = 512  # Where data decides a branch, each new value may add one.
_TRACING_PACKAGES = ("graph", "ops", "passes", "planning", "readers", "traces")

_log = logging.getLogger("armpy")


class Archive:
    """Any thread may use it. An entry that cannot be read counts as missing."""

    def __init__(self, files: Callable[[], Mapping[str, object]], saved: Mapping[str, bytes]) -> None:
        """Traces name the model's `files`, for their constants. `saved` is what `entries` gave."""
        self.store: Store | None = None
        self._files, self._saved = files, saved
        self._entries: dict[str, bytes] = {}

    def key(self, *parts: object) -> str | None:
        """None if the parts are not storable."""
        data = self._packed((*parts, limits.tensor_bytes, limits.nesting_depth, limits.nodes), {})
        return hashlib.sha256(data).hexdigest() if data else None

    def get(self, key: str, **known: object) -> Any:
        """New objects each time, or None."""
        data = self._entries.get(key)
        if data is None and self._saved:
            data = self._saved.get(f"{revision()}/{key}")
        if data is None and self.store:
            data = self.store.get(key)
        if data is None:
            return None
        self._remember(key, data)
        try:
            return unpack(data, {**known, **self._files()})
        except Exception as error:
            _log.info("a stored trace cannot be read, and is made anew: %r", error)
            return None

    def put(self, key: str, value: object, **known: object) -> None:
        if len(self._entries) < _MOST_ENTRIES and (data := self._packed(value, known)):
            self._remember(key, data)
            if self.store:
                self.store.put(key, data)

    def entries(self) -> dict[str, bytes]:
        """With those of the saved network that are still valid, whether or not they were needed yet."""
        inherited = {name: self._saved[name] for name in self._saved if name.startswith(revision())}
        return inherited | {f"{revision()}/{key}": data for key, data in self._entries.copy().items()}

    def _remember(self, key: str, data: bytes) -> None:
        if len(self._entries) < _MOST_ENTRIES:
            self._entries[key] = data

    def _packed(self, value: object, known: Mapping[str, object]) -> bytes | None:
        try:
            return pack(value, {**known, **self._files()})
        except (NotStorable, RecursionError) as reason:
            _log.debug("a trace is not kept: %s", reason)
            return None


@cache
def revision() -> str:
    """Of the code that makes and reads traces."""
    root = Path(__file__).parents[1]
    # An application that is packed into one file has no sources to look at.
    paths = [path for package in _TRACING_PACKAGES for path in sorted((root / package).rglob("*.py"))]
    return digest_of_files(paths) if paths else _release()


def _release() -> str:
    from importlib.metadata import version

    return version("armpy-core")
