"""The file of a saved network: a header, an index and sections. docs/saving.md gives the layout.

It is a stored format. Whatever format 1 says here, it says for good.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from armpy_core.errors import ModelError
from armpy_core.readers.hashing import Span, hashing
from armpy_core.readers.storage import Storage

MAGIC = b"\x89ARMPY\r\n"
VERSION = 1

# The magic bytes, the format's version, and the size and SHA-256 of the index.
_HEADER = struct.Struct("<8sIQ32s")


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
        index = Span(storage, _HEADER.size, index_size)
        require(index.sha256() == checksum, "its index fails its checksum")
        fields = json.loads(storage.read(index.offset, index.size).tobytes())
        checksums: dict[Section, str] = {}
        for entry in fields.pop("sections"):
            section = Section(entry["kind"], entry["name"], end, entry["size"])
            require([*map(type, section)] == [str, str, int, int] and section.size >= 0, "a section is amiss")
            checksums[section] = entry["sha256"]
            end += section.size
    _require_length(storage, end, label)
    with damage_as_model_error(label):
        require(end == storage.size, f"it has {storage.size - end} bytes too many")
    spans = {section: Span(storage, section.offset, section.size) for section in checksums}
    found: dict[Span, str] = {}
    try:
        with hashing(list(spans.values()), found):
            yield fields, list(checksums)
    finally:
        with damage_as_model_error(label):
            for section, expected in checksums.items():
                problem = f"a section of the kind {section.kind!r} fails its checksum"
                # A digest is missing only if hashing failed, whose error is on its way.
                require(found.get(spans[section], expected) == expected, problem)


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
