"""The protocol buffer wire format, read without copying: https://protobuf.dev/programming-guides/encoding"""

from __future__ import annotations

from mmap import mmap
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from armpy_core.errors import ModelError
from armpy_core.graph import Array

Buffer: TypeAlias = bytes | mmap

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def damaged(problem: str) -> ModelError:
    return ModelError(f"this is not an ONNX or TFLite model, or it is truncated or damaged: {problem}")


class Message:
    """The fields of one message, by number. Of a single field that is given twice, the last counts."""

    __slots__ = ("_data", "_numbers", "_spans", "span")

    def __init__(self, data: Buffer, span: slice) -> None:
        self._data, self.span = data, span
        self._numbers: dict[int, list[int]] = {}
        self._spans: dict[int, list[slice]] = {}
        at, end = span.start, span.stop
        while at < end:
            key, at = _varint(data, at, end)
            field, kind = key >> 3, key & 7
            if kind == _VARINT:
                number, at = _varint(data, at, end)
                self._numbers.setdefault(field, []).append(number - (number >> 63 << 64))
                continue
            if kind == _LENGTH_DELIMITED:
                size, at = _varint(data, at, end)
            elif not (size := _FIXED_BYTES.get(kind, 0)):
                raise damaged(f"byte {at - 1} starts no field")
            if at + size > end:
                raise damaged(f"the field at byte {at} runs past the end")
            self._spans.setdefault(field, []).append(slice(at, at + size))
            at += size

    def __contains__(self, field: int) -> bool:
        return field in self._spans or field in self._numbers

    def spans(self, field: int) -> list[slice]:
        return self._spans.get(field, [])

    def integer(self, field: int) -> int:
        return self._numbers.get(field, [0])[-1]

    def integers(self, field: int) -> Array:
        """A repeated integer field, packed or not, as int64."""
        if field in self._spans:
            return _packed_varints(self._joined(field))
        return np.array(self._numbers.get(field, ()), np.int64)

    def floats(self, field: int, dtype: DTypeLike = "<f4") -> Array:
        data = self._joined(field)
        if len(data) % np.dtype(dtype).itemsize:
            raise damaged("a list of floats ends inside a number")
        return np.frombuffer(data, dtype)

    def texts(self, field: int) -> list[str]:
        return [self._data[span].decode(errors="backslashreplace") for span in self.spans(field)]

    def text(self, field: int) -> str:
        return self.texts(field)[-1] if field in self._spans else ""

    def messages(self, field: int) -> list[Message]:
        return [Message(self._data, span) for span in self.spans(field)]

    def message(self, field: int) -> Message:
        """An absent message is an empty one."""
        return Message(self._data, self._spans.get(field, [slice(0, 0)])[-1])

    def _joined(self, field: int) -> bytes:
        return b"".join(self._data[span] for span in self.spans(field))


def _varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    """The unsigned number at `at`, and the position after it."""
    number = shift = 0
    while at < end and shift < 64:
        byte = data[at]
        at += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number & 0xFFFF_FFFF_FFFF_FFFF, at
        shift += 7
    raise damaged(f"the number at byte {at} does not end")


def _packed_varints(data: bytes) -> Array:
    octets = np.frombuffer(data, np.uint8)
    if data and data[-1] >= 128:
        raise damaged("a list of integers ends inside a number")
    ends = np.flatnonzero(octets < 128)
    lengths = np.diff(ends, prepend=-1)
    numbers = np.zeros(len(ends), np.uint64)
    for back in range(min(10, lengths.max(initial=0))):
        longer = lengths > back
        numbers[longer] = numbers[longer] << 7 | octets[ends[longer] - back] & 127
    return numbers.view(np.int64)
