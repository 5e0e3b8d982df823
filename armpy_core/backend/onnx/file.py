"""Encodes values as a ModelProto. Field numbers are those of onnx.proto.

The onnx package is not used: it is slow to import, and would copy each weight several times.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from armpy_core.backend.onnx.values import Value, apply
from armpy_core.errors import UnsupportedError
from armpy_core.graph import Array, Shape

_IR_VERSION, _OPSET = 8, 18
_MOST_BYTES = 2**31 - 1
_TYPE_CODES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
}

# A message is kept in pieces, so that weights are copied only when all is joined.
_Pieces: TypeAlias = list[bytes | memoryview]
Ports: TypeAlias = Mapping[str, tuple[Value, Shape]]


def encode_model(inputs: Ports, outputs: Ports) -> bytes:
    names = {value: name for name, (value, _) in inputs.items()}
    results = []
    for name, (value, _) in outputs.items():
        if name in inputs and inputs[name][0] is not value:
            raise UnsupportedError(f"in ONNX an input and an output cannot both be named {name!r}")
        if names.get(value) != name:
            results.append(value if value.op and value not in names else apply("Identity", value))
            names[results[-1]] = name
    prefix = "t"
    while any(name.startswith(prefix) for name in (*inputs, *outputs)):
        prefix += "_"

    graph = _field(2, "armpy")
    writes: dict[Value | None, list[str]] = {}
    for number, value in enumerate(_in_running_order(results)):
        name = names.setdefault(value, f"{prefix}{number}")
        if value.place:
            names[value] = writes[value.inputs[0]][value.place]
        elif value.array is not None:
            graph += _message(5, _tensor(name, value.array))
        elif value.op:
            reads = [names[x] if x else "" for x in value.inputs]
            writes[value] = [name, *(f"{prefix}{number}_{i}" for i in range(1, value.outputs))]
            graph += _message(1, _node(value, f"{value.op}_{number}", reads, writes[value]))
    for field, ports in ((11, inputs), (12, outputs)):
        for name, (value, shape) in ports.items():
            graph += _message(field, _value_info(name, value.dtype, shape))
    model = _field(1, _IR_VERSION) + _field(2, "armpy") + _message(7, graph) + _message(8, _field(2, _OPSET))
    if sum(map(len, model)) > _MOST_BYTES:
        raise UnsupportedError("the graph's weights are more than the 2 GiB that one ONNX file holds")
    return b"".join(model)


def _in_running_order(results: Iterable[Value]) -> Iterable[Value]:
    ordered: dict[Value, None] = {}
    stack = [(value, False) for value in results][::-1]
    while stack:
        value, inputs_done = stack.pop()
        if inputs_done:
            ordered[value] = None
        elif value not in ordered:
            stack.append((value, True))
            stack += [(x, False) for x in reversed(value.inputs) if x]
    return ordered


def _node(value: Value, name: str, reads: Iterable[str], writes: Iterable[str]) -> _Pieces:
    attributes = [piece for key, each in value.attrs.items() for piece in _message(5, _attribute(key, each))]
    return _field(1, *reads) + _field(2, *writes) + _field(3, name) + _field(4, value.op) + attributes


def _attribute(name: str, value: Any) -> _Pieces:
    """Its kind is FLOAT, INT or STRING, or that plus 5 for a list of them. The next field holds it."""
    is_list = isinstance(value, list | tuple)
    items = [_type_code(x) if isinstance(x, np.dtype) else x for x in (value if is_list else [value])]
    kind = (1 if isinstance(items[0], float) else 3 if isinstance(items[0], str) else 2) + 5 * is_list
    return _field(1, name) + _field(kind + 1, *items) + _field(20, kind)


def _tensor(name: str, array: Array) -> _Pieces:
    data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
    return (
        _field(1, *array.shape) + _field(2, _type_code(array.dtype)) + _field(8, name) + _message(9, [data])
    )


def _value_info(name: str, dtype: np.dtype[Any], shape: Shape) -> _Pieces:
    sizes = [piece for size in shape for piece in _message(1, _field(1, size))]
    return _field(1, name) + _message(2, _message(1, _field(1, _type_code(dtype)) + _message(2, sizes)))


def _type_code(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _TYPE_CODES:
        raise UnsupportedError(f"a tensor of {dtype} cannot be written as ONNX")
    return _TYPE_CODES[dtype.name]


def _field(number: int, *values: float | str) -> _Pieces:
    pieces: _Pieces = []
    for value in values:
        if isinstance(value, str):
            pieces += _message(number, [value.encode(errors="backslashreplace")])
        elif isinstance(value, float):
            pieces.append(_varint(number << 3 | 5) + struct.pack("<f", value))
        else:
            pieces.append(_varint(number << 3) + _varint(int(value) % 2**64))
    return pieces


def _message(number: int, pieces: _Pieces) -> _Pieces:
    return [_varint(number << 3 | 2) + _varint(sum(map(len, pieces))), *pieces]


def _varint(number: int) -> bytes:
    septets = [number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(septet | 128 for septet in septets[:-1]), septets[-1]])
