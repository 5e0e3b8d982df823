"""SHA-256 of parts of files."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from armpy_core.readers.storage import Storage

_WORTH_A_THREAD = 8 << 20  # Bytes.


class Span(NamedTuple):
    storage: Storage
    offset: int
    size: int

    def sha256(self) -> bytes:
        if not self.size:  # An empty file cannot be mapped.
            return hashlib.sha256().digest()
        end = self.offset + self.size
        with self.storage.mapped() as data, memoryview(data) as whole, whole[self.offset : end] as part:
            return hashlib.sha256(part).digest()


@contextmanager
def hashing(spans: Sequence[Span], digests: dict[Span, str]) -> Iterator[None]:
    """Fill `digests`, by the time that the block is left in any way. Large spans take another core."""

    def compute(some: Iterable[Span]) -> None:
        digests.update((span, span.sha256().hex()) for span in some)

    thread = threading.Thread(target=compute, args=[[x for x in spans if x.size > _WORTH_A_THREAD]])
    with suppress(RuntimeError):  # No thread starts while Python shuts down.
        thread.start()
    try:
        yield
    finally:
        if thread.is_alive():
            thread.join()
        compute([span for span in spans if span not in digests])
