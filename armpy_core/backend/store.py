"""Keeps what backends compile, for later processes and for saved networks.

An entry is one file in the user's cache, named by its key. It holds `_FORMAT`, the SHA-256 of the name and
the data, and then the data. A file that is anything else counts as missing.
"""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from armpy_core._limits import limits
from armpy_core.backend.fingerprints import digest

_FORMAT = b"armpy compiled 1"
# Of entries that the disk did not take, which are kept only so that the network can be saved.
_MOST_UNWRITTEN_BYTES = 1 << 30

_log = logging.getLogger("armpy")


class Store:
    """The entries of one backend of one network. Any thread may use it.

    A backend asks by key. An entry's name is the digest of that key and of `identity`.
    """

    def __init__(self, identify: Callable[[], Mapping[str, str]]) -> None:
        self._identify = identify
        self._used: dict[str, None] = {}
        self._private: set[str] = set()  # Never written, so that no other network finds them.
        self._seeds: Mapping[str, bytes] = {}
        self._unwritten: dict[str, bytes] = {}
        self._promised: dict[str, Callable[[], bytes]] = {}
        self._writing = threading.Lock()
        # What the folder held when it was last measured, with what was written since; and that time.
        self._folder_bytes, self._measured = 0, -float("inf")

    @cached_property
    def identity(self) -> Mapping[str, str]:
        """All that entries depend on beside their keys: backend, version, device, options and so on."""
        return self._identify()

    def get(self, key: str) -> bytes | None:
        name = self._name(key)
        if (data := self._find(name)) is not None:
            self._used[name] = None
        return data

    def put(self, key: str, data: bytes | Callable[[], bytes], on_disk: bool = True) -> None:
        """A function stands for bytes that are costly to get, and is called only by `entries`."""
        name = self._name(key)
        self._used[name] = None
        if not on_disk:
            self._private.add(name)
        if callable(data):
            self._promised[name] = data
        else:
            self._promised.pop(name, None)
            self._keep(name, data)

    def entries(self) -> dict[str, bytes]:
        """By name, all that the network has got or put. Another store can be seeded with them."""
        for name, make in self._promised.copy().items():
            self._keep(name, make())
        found = {name: self._find(name) for name in self._used.copy()}
        if lost := sum(data is None for data in found.values()):
            _log.warning("%d compiled entries have left the store: raise armpy.limits.store_bytes", lost)
        return {name: data for name, data in found.items() if data is not None}

    def seed(self, entries: Mapping[str, bytes]) -> None:
        """Look in `entries`, which may be read lazily, before the disk. They are never written there."""
        self._seeds = entries

    @contextmanager
    def turn(self, key: str) -> Iterator[None]:
        """Of the threads and processes that miss one entry at once, one makes it and the others wait."""
        from filelock import FileLock

        with ExitStack() as held:
            if self._on_disk:
                # A folder that cannot be written shares no entry, so there is nothing to wait for.
                with suppress(OSError):
                    held.enter_context(FileLock(self._folder / "locks" / self._name(key)[:2]))
            yield

    def close(self) -> None:
        self._seeds, self._unwritten, self._promised = {}, {}, {}

    @cached_property
    def _folder(self) -> Path:
        import platformdirs

        return platformdirs.user_cache_path("armpy") / "compiled"

    @property
    def _on_disk(self) -> bool:
        """A backend with no version, as in a notebook, could be handed the bytes of its earlier self."""
        return limits.store_bytes > 0 and bool(self.identity["version"])

    def _name(self, key: str) -> str:
        return digest((self.identity, key))

    def _find(self, name: str) -> bytes | None:
        for kept in (self._unwritten, self._seeds):
            if (data := kept.get(name)) is not None:
                return data
        if not self._on_disk:
            return None
        path = self._folder / name
        try:
            with path.open("rb", buffering=0) as file:
                header, data = file.read(len(_FORMAT) + 32), file.readall()
        except OSError:
            return None
        if header != _header(name, data):
            _log.info("the compiled entry %s is damaged or of another format, and will be made anew", path)
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def _keep(self, name: str, data: bytes) -> None:
        with self._writing:
            self._unwritten.pop(name, None)
            # A seed that its backend replaces must not be found again.
            if self._write(name, data) and name not in self._seeds:
                return
            self._unwritten[name] = data
            while sum(map(len, self._unwritten.values())) > _MOST_UNWRITTEN_BYTES:
                del self._unwritten[next(iter(self._unwritten))]

    def _write(self, name: str, data: bytes) -> bool:
        if not self._on_disk or name in self._private:
            return False
        header = _header(name, data)
        if len(header) + len(data) > limits.store_bytes:
            _log.info("%d compiled bytes are not stored: see armpy.limits.store_bytes", len(data))
            return False
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._make_room(len(header) + len(data))
            descriptor, draft = tempfile.mkstemp(prefix="draft-", dir=self._folder)
            try:
                with open(descriptor, "wb") as file:
                    file.writelines([header, data])
                os.replace(draft, self._folder / name)
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            _log.info("compiled bytes are not stored, so the next process will compile again: %s", error)
            return False
        return True

    def _make_room(self, nbytes: int) -> None:
        """Remove the least recently used. Listing the folder for each of many small entries would be slow."""
        self._folder_bytes += nbytes
        if self._folder_bytes <= limits.store_bytes and time.monotonic() < self._measured + 1:
            return
        files = []
        for entry in list(os.scandir(self._folder)):
            with suppress(OSError):
                if entry.is_file():
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        self._folder_bytes, self._measured = nbytes + sum(size for _, size, _ in files), time.monotonic()
        for _, size, path in sorted(files):
            if self._folder_bytes <= limits.store_bytes:
                return
            Path(path).unlink(missing_ok=True)
            self._folder_bytes -= size


def _header(name: str, data: bytes) -> bytes:
    checksum = hashlib.sha256(name.encode())
    checksum.update(data)
    return _FORMAT + checksum.digest()
