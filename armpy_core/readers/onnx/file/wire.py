"""The protocol buffer wire format, read without copying: https://protobuf.dev/programming-guides/encoding"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Array
from armpy_core.readers.storage import Buffer

# The wire types.
_VARINT, _FIXED64, _DELIMITED, _GROUP_START, _GROUP_END, _FIXED32 = range(6)
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}
_FIXED_KINDS = {size: kind for kind, size in _FIXED_BYTES.items()}


def damaged(problem: str) -> ModelError:
    return ModelError(f"this is not an ONNX or TFLite model, or it is truncated or damaged: {problem}")


class Message:
    """The fields of one message, by number. It may come in several `parts`, which are read as one.

    Of a single number or text that is given twice, the last counts. Each method sees only the wire types
    that its kind of field can have: any other makes the field an unknown one, which is passed over.
    """

    __slots__ = ("_data", "_spans", "parts")

    def __init__(self, data: Buffer, *parts: slice) -> None:
        self._data, self.parts = data, parts
        self._spans: dict[int, list[slice]] = {}
        for part in parts:
            self._scan(part.start, part.stop)

    def spans(self, field: int, kind: int = _DELIMITED) -> list[slice]:
        return self._spans.get(field << 3 | kind, [])

    def integer(self, field: int, bits: int = 64) -> int:
        """An int64 or, with 32 `bits`, an int32."""
        spans = self.spans(field, _VARINT)
        return self._signed(spans[-1], bits) if spans else 0

    def has_integer(self, field: int) -> bool:
        return bool(self.spans(field, _VARINT))

    def enum(self, field: int, count: int) -> int:
        """Its values are 0 to `count` - 1. Any other is passed over."""
        values = (self._signed(span, 32) for span in reversed(self.spans(field, _VARINT)))
        return next((value for value in values if 0 <= value < count), 0)

    def integers(self, field: int) -> Array:
        """A repeated integer field, as int64."""
        if not self.spans(field):
            return np.array([self._signed(span, 64) for span in self.spans(field, _VARINT)], np.int64)
        if any(span.stop > span.start and self._data[span.stop - 1] >= 128 for span in self.spans(field)):
            raise damaged("a list of integers ends inside a number")
        return _packed_varints(self._joined(self._repeated(field, _VARINT)))

    def real(self, field: int) -> float:
        spans = self.spans(field, _FIXED32)
        return float(np.frombuffer(self._data[spans[-1]], "<f4")[0]) if spans else 0.0

    def float_spans(self, field: int, itemsize: int) -> list[slice]:
        """Where a repeated field of floats or doubles lies."""
        spans = self._repeated(field, _FIXED_KINDS[itemsize])
        if any((span.stop - span.start) % itemsize for span in spans):
            raise damaged("a list of floats ends inside a number")
        return spans

    def floats(self, field: int) -> Array:
        return self.octets(self.float_spans(field, 4)).view("<f4")

    def octets(self, spans: list[slice]) -> Array:
        return np.frombuffer(self._joined(spans), np.uint8)

    def texts(self, field: int) -> list[str]:
        return [self._data[span].decode(errors="backslashreplace") for span in self.spans(field)]

    def text(self, field: int) -> str:
        spans = self._spans.get(field << 3 | _DELIMITED)
        return self._data[spans[-1]].decode(errors="backslashreplace") if spans else ""

    def messages(self, field: int) -> list[Message]:
        return [Message(self._data, span) for span in self.spans(field)]

    def message(self, field: int) -> Message:
        """One that is given twice is merged, and an absent one is empty."""
        return Message(self._data, *self.spans(field))

    def one_of(self, delimited: Sequence[int], integers: Sequence[int] = ()) -> int | None:
        """Which field of a `oneof` is set. Setting one clears the others, so what came earlier is dropped."""
        keys = [field << 3 | _DELIMITED for field in delimited] + [field << 3 for field in integers]
        given = sorted((self._spans[key][-1].start, key) for key in keys if key in self._spans)
        if not given:
            return None
        chosen = given.pop()[1]
        if given:
            self._spans[chosen] = [span for span in self._spans[chosen] if span.start > given[-1][0]]
        return chosen >> 3

    def _scan(self, at: int, end: int) -> None:
        data = self._data
        groups: list[int] = []  # ONNX has none, so they are unknown fields, as is all that is in them.
        while at < end:
            key, start = data[at], at + 1
            # Most fields are short texts or messages, with one byte each for their key and their size.
            is_plain = 8 < key < 128 and key & 7 == _DELIMITED and start < end and not groups
            if is_plain and (size := data[start]) < 128 and start + size < end:
                at = start + 1 + size
                self._spans.setdefault(key, []).append(slice(start + 1, at))
                continue
            key, start = _varint(data, at, end)
            field, kind = key >> 3, key & 7
            closes_no_group = kind == _GROUP_END and groups[-1:] != [field]
            if not 0 < field < 1 << 29 or kind > _FIXED32 or closes_no_group:
                raise damaged(f"byte {at} starts no field")
            if kind == _VARINT:
                at = _varint(data, start, end)[1]
            elif kind == _DELIMITED:
                size, start = _varint(data, start, end)
                at = start + size
            else:
                at = start + _FIXED_BYTES.get(kind, 0)
            if at > end:
                raise damaged(f"the field at byte {start} runs past the end")
            if kind == _GROUP_START:
                groups.append(field)
            elif kind == _GROUP_END:
                groups.pop()
            elif not groups:
                self._spans.setdefault(key, []).append(slice(start, at))
        if groups:
            raise damaged(f"a group is still open at byte {end}")

    def _signed(self, span: slice, bits: int) -> int:
        number = _varint(self._data, span.start, span.stop)[0] & (1 << bits) - 1
        return number - (number >> bits - 1 << bits)

    def _repeated(self, field: int, kind: int) -> list[slice]:
        """Numbers may come one by one, in packed runs, or both ways in turn. Their bytes are the same."""
        return sorted(self.spans(field, kind) + self.spans(field), key=lambda span: span.start)

    def _joined(self, spans: list[slice]) -> bytes:
        return b"".join(self._data[span] for span in spans)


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
    ends = np.flatnonzero(octets < 128)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max(initial=0) > 10:
        raise damaged("a number in a list of integers does not end")
    numbers = np.zeros(len(ends), np.uint64)
    for back in range(lengths.max(initial=0)):
        longer = lengths > back
        numbers[longer] = numbers[longer] << 7 | octets[ends[longer] - back] & 127
    return numbers.view(np.int64)
