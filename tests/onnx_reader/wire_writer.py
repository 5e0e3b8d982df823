"""Writes a protobuf message in any of the ways that the wire format allows."""

import struct

from google.protobuf.descriptor import FieldDescriptor as Field

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
FIXED = {Field.TYPE_FLOAT: (FIXED32, "<f"), Field.TYPE_DOUBLE: (FIXED64, "<d")}


def wire_type(field):
    if field.type in (Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE):
        return DELIMITED
    return FIXED[field.type][0] if field.type in FIXED else VARINT


class Encoder:
    """`rng` is a `random.Random`."""

    def __init__(self, rng):
        self.rng = rng

    def message(self, message):
        return b"".join(self.records(message))

    def records(self, message):
        """Fields may be interleaved, as long as the records of each stay in order."""
        queues = [self.field(field, value) for field, value in message.ListFields()]
        queues += [[self.unknown(message.DESCRIPTOR)] for _ in range(2) if self.sometimes()]
        turns = [i for i, queue in enumerate(queues) for _ in queue]
        self.rng.shuffle(turns)
        return [queues[i].pop(0) for i in turns]

    def field(self, field, value):
        if field.type == Field.TYPE_MESSAGE and hasattr(value, "add"):
            return [self.record(field.number, DELIMITED, self.message(each)) for each in value]
        if hasattr(value, "append"):
            return self.repeated(field, list(value))
        if field.type == Field.TYPE_MESSAGE:
            parts = [b"".join(run) for run in self.runs(self.records(value))]
            records = [self.record(field.number, DELIMITED, part) for part in parts]
        else:
            records = [self.overwritten(field)] if self.sometimes() else []
            records.append(self.record(field.number, wire_type(field), self.payload(field, value)))
        if field.enum_type and self.sometimes():
            records.append(self.record(field.number, VARINT, self.varint(99)))
        if field.containing_oneof and self.sometimes():
            other = self.rng.choice([each for each in field.containing_oneof.fields if each is not field])
            records = [self.overwritten(field), self.overwritten(other), *records]
        return records

    def repeated(self, field, values):
        records, kind = [], wire_type(field)
        for run in self.runs([self.payload(field, value) for value in values]):
            if kind != DELIMITED and self.rng.random() < 0.5:
                records.append(self.record(field.number, DELIMITED, b"".join(run)))
            else:
                records += [self.record(field.number, kind, payload) for payload in run]
        return records

    def overwritten(self, field):
        if field.type == Field.TYPE_MESSAGE:
            # For a tensor's type, a shape of one axis.
            stale = b"\x12\x04\x0a\x02\x08\x07" if field.name == "tensor_type" else b""
        else:
            stale = self.payload(
                field, {Field.TYPE_STRING: "old", Field.TYPE_BYTES: b"old"}.get(field.type, 1)
            )
        return self.record(field.number, wire_type(field), stale)

    def unknown(self, descriptor):
        """A field of a new number, or of a known number and a wire type that it cannot have."""
        known = self.rng.choice(descriptor.fields)
        kind = self.rng.choice([VARINT, FIXED64, DELIMITED, GROUP_START, FIXED32])
        could_be_known = kind == wire_type(known) or (kind == DELIMITED and known.default_value == [])
        number = self.rng.choice([1000, 2**29 - 1]) if could_be_known or self.sometimes() else known.number
        if kind == GROUP_START:
            inside = self.overwritten(known) + self.unknown(descriptor)
            return self.record(number, kind, inside) + self.record(number, GROUP_END, b"")
        size = {FIXED64: 8, FIXED32: 4}.get(kind, 3)
        return self.record(number, kind, self.varint(300) if kind == VARINT else self.rng.randbytes(size))

    def payload(self, field, value):
        if field.type in FIXED:
            return struct.pack(FIXED[field.type][1], value)
        if isinstance(value, str | bytes):
            return value.encode() if isinstance(value, str) else value
        if field.type in (Field.TYPE_INT32, Field.TYPE_ENUM) and self.sometimes():
            # Only the low 32 bits count.
            return self.varint(value % 2**32 + self.rng.randrange(2) * 2**40)
        return self.varint(value % 2**64)

    def record(self, number, kind, payload):
        length = self.varint(len(payload), longest=5) if kind == DELIMITED else b""
        return self.varint(number << 3 | kind, longest=5) + length + payload

    def varint(self, number, longest=10):
        size = max(1, -(-number.bit_length() // 7))
        size = self.rng.randint(size, longest) if self.sometimes() else size
        return bytes(number >> 7 * i & 127 | 128 * (i < size - 1) for i in range(size))

    def runs(self, items):
        """One or more, of which some may be empty."""
        cuts = sorted(self.rng.randint(0, len(items)) for _ in range(self.rng.randrange(4)))
        return [items[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(items)], strict=True)]

    def sometimes(self):
        return self.rng.random() < 0.25
