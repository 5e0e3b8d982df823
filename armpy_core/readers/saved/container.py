"""The file of a saved network: a header, an index and sections. docs/saving.md gives the layout.

It is a stored format. Whatever format 1 says here, it says for good.
"""

from __future__ import annotations

import hashlib
import json
import struct
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

from armpy_core.errors import ModelError
from armpy_core.readers.storage import Storage

MAGIC = b"\x89ARMPY\r\n"
VERSION = 1

# The magic bytes, the format's version, and the size and SHA-256 of the index.
_HEADER = struct.Struct("<8sIQ32s")
_WORTH_A_THREAD = 8 << 20  # Bytes.


class Section(NamedTuple):
    kind: str
    name: str
    offset: int
    size: int


def write(file: BinaryIO, fields: Mapping[str, Any], sections: Sequence[tuple[str, str, bytes]]) -> None:
    """`fields` go into the index. Each section is given as (kind, name, data)."""
    listed = [
        {"kind": kind, "name": name, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for kind, name, data in sections
    ]
    index = json.dumps({**fields, "sections": listed}).encode()
    file.write(_HEADER.pack(MAGIC, VERSION, len(index), hashlib.sha256(index).digest()))
    file.writelines([index, *(data for _, _, data in sections)])


@contextmanager
def checked(storage: Storage, label: str) -> Iterator[tuple[dict[str, Any], list[Section]]]:
    """The index's fields and the sections. Damage to a section is raised on leaving, before other errors."""
    _require_length(storage, _HEADER.size, label)
    _, version, index_size, checksum = _HEADER.unpack(storage.read(0, _HEADER.size).data)
    if version != VERSION:
        raise ModelError(
            f"{label} is a saved network of format {version}, and this armpy-core reads format {VERSION}: "
            "upgrade it, or save the network again from its model"
        )
    end = _HEADER.size + index_size
    _require_length(storage, end, label)
    with damage_as_model_error(label):
        require(_sha256(storage, _HEADER.size, index_size) == checksum, "its index fails its checksum")
        fields = json.loads(storage.read(_HEADER.size, index_size).tobytes())
        checksums: dict[Section, str] = {}
        for entry in fields.pop("sections"):
            section = Section(entry["kind"], entry["name"], end, entry["size"])
            require([*map(type, section)] == [str, str, int, int] and section.size >= 0, "a section is amiss")
            checksums[section] = entry["sha256"]
            end += section.size
    _require_length(storage, end, label)
    with damage_as_model_error(label):
        require(end == storage.size, f"it has {storage.size - end} bytes too many")
    found: dict[Section, str] = {}

    def compute(sections: Iterable[Section]) -> None:
        found.update((each, _sha256(storage, each.offset, each.size).hex()) for each in sections)

    # Hashing lets go of Python's lock, so a large model is checked on another core while it is parsed.
    thread = threading.Thread(target=compute, args=[[x for x in checksums if x.size > _WORTH_A_THREAD]])
    with suppress(RuntimeError):  # No thread starts while Python shuts down.
        thread.start()
    try:
        yield fields, list(checksums)
    finally:
        if thread.is_alive():
            thread.join()
        compute([section for section in checksums if section not in found])
        with damage_as_model_error(label):
            for section, expected in checksums.items():
                require(
                    found[section] == expected, f"a section of the kind {section.kind!r} fails its checksum"
                )


def require(condition: object, problem: str) -> None:
    """For use within `damage_as_model_error`."""
    if not condition:
        raise ValueError(problem)


@contextmanager
def damage_as_model_error(label: str) -> Iterator[None]:
    """JSON of the wrong form shows as one of these errors."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ModelError(f"{label} is a damaged saved network: {cause}") from None


def _require_length(storage: Storage, least: int, label: str) -> None:
    if storage.size < least:
        raise ModelError(f"{label} is a truncated saved network: it has {storage.size} bytes, not {least}")


def _sha256(storage: Storage, offset: int, size: int) -> bytes:
    with storage.mapped() as data, memoryview(data) as whole, whole[offset : offset + size] as part:
        return hashlib.sha256(part).digest()
