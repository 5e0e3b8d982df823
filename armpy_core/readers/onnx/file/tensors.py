"""Element types, and TensorProto and SparseTensorProto as constants."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Shape, Tensor, TensorInfo
from armpy_core.graph.tensor import lazy_constant
from armpy_core.ops.registry import require
from armpy_core.readers.onnx.file.wire import Message
from armpy_core.readers.shared.sizes import MOST_AXES, require_size
from armpy_core.readers.storage import BytesStorage, Storage, stored_constant

# In the order of TensorProto.DataType.
_TYPE_NAMES = dict(
    enumerate(
        (
            *("undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
            *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
            *("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4"),
            *("float4e2m1", "float8e8m0", "uint2", "int2"),
        )
    )
)
DTYPES = {code: np.dtype(_TYPE_NAMES[code]) for code in (*range(1, 8), *range(9, 14))}

# Types that no backend has, with their bits and a type that holds each of their values.
_NARROW = {16: (16, "float32"), 21: (4, "uint8"), 22: (4, "int8"), 25: (2, "uint8"), 26: (2, "int8")}


class _Field(IntEnum):
    DIMS = 1
    DATA_TYPE = 2
    FLOAT_DATA = 4
    INT32_DATA = 5
    INT64_DATA = 7
    NAME = 8
    RAW_DATA = 9
    DOUBLE_DATA = 10
    UINT64_DATA = 11
    EXTERNAL_DATA = 13
    DATA_LOCATION = 14


@dataclass(frozen=True)
class Foreign:
    """A value of a type that armpy lacks. `widened` is a constant's data in a wider type, if one holds it."""

    reason: str
    widened: Tensor | None = None


def foreign_type(code: int) -> str:
    return f"the element type {_TYPE_NAMES.get(code, code)} is not supported"


def read_tensor(message: Message, storage: Storage) -> tuple[str, Tensor | Foreign]:
    name, code = message.text(_Field.NAME), message.integer(_Field.DATA_TYPE, bits=32)
    try:
        if code in DTYPES:
            shape, dtype = _shape(message, _Field.DIMS), DTYPES[code]
            file, offset = _place(message, storage, math.prod(shape) * dtype.itemsize, dtype.itemsize)
            require_size(shape, dtype.itemsize)
            return name, stored_constant(file, offset, TensorInfo(shape, dtype))
        if code in _NARROW:
            shape, (bits, wide) = _shape(message, _Field.DIMS), _NARROW[code]
            size = -(-math.prod(shape) * bits // 8)
            file, offset = _place(message, storage, size, -(-bits // 8))
            load = partial(file.read, file.start + offset, size)
            widened = _constant(shape, np.dtype(wide), lambda: _widen(load(), bits, wide)[: math.prod(shape)])
            return name, Foreign(foreign_type(code), widened)
    except ModelError as error:
        raise ModelError(f"tensor {name!r}: {error}") from None
    return name, Foreign(foreign_type(code))


def read_sparse_tensor(message: Message, storage: Storage) -> tuple[str, Tensor | Foreign]:
    (name, values), (_, indices) = (read_tensor(message.message(field), storage) for field in (1, 2))
    if isinstance(values, Foreign):
        return name, Foreign(values.reason)
    shape = _shape(message, 3)
    if isinstance(indices, Foreign) or indices.dtype != np.int64 or values.ndim != 1:
        raise ModelError(f"sparse tensor {name!r} needs a list of values, and int64 indices")
    require(indices.shape in (values.shape, (values.size, len(shape))), f"{name!r}: the indices do not fit")
    sizes = shape if indices.ndim == 2 else (math.prod(shape),)
    require_size(sizes, values.dtype.itemsize)
    coordinates = indices.value.reshape(values.size, len(sizes))
    require(((coordinates >= 0) & (coordinates < sizes)).all(), f"{name!r}: an index is outside the tensor")

    def load() -> Array:
        dense = np.zeros(sizes, values.dtype)
        dense[tuple(coordinates.T)] = values.value
        return dense

    require(sizes, f"sparse tensor {name!r} has no axis")
    return name, _constant(shape, values.dtype, load)


def string_pairs(messages: list[Message]) -> dict[str, str]:
    return {entry.text(1): entry.text(2) for entry in messages}


def _shape(message: Message, field: int) -> Shape:
    shape = tuple(message.integers(field).tolist())
    require(len(shape) <= MOST_AXES and min(shape, default=0) >= 0, "its shape is impossible")
    return shape


def _constant(shape: Shape, dtype: np.dtype[Any], load: Callable[[], Array]) -> Tensor:
    require_size(shape, dtype.itemsize)
    return lazy_constant(TensorInfo(shape, dtype), lambda: load().reshape(shape))


def _place(message: Message, storage: Storage, size: int, itemsize: int) -> tuple[Storage, int]:
    """What has the tensor's `size` bytes, from whichever field or file, and how far from its start."""
    if message.enum(_Field.DATA_LOCATION, 2):
        return _external_place(string_pairs(message.messages(_Field.EXTERNAL_DATA)), storage, size)
    raw = [span for span in message.spans(_Field.RAW_DATA)[-1:] if span.stop > span.start]
    spans = raw or message.float_spans(_Field.FLOAT_DATA, 4) + message.float_spans(_Field.DOUBLE_DATA, 8)
    if len(spans) == 1 and spans[0].stop - spans[0].start == size:
        return storage, spans[0].start - storage.start
    parts = [message.octets(spans)]
    for field in () if raw else (_Field.INT32_DATA, _Field.INT64_DATA, _Field.UINT64_DATA):
        parts.append(message.integers(field).astype(f"<u{itemsize}").view(np.uint8))
    data = np.concatenate(parts)
    require(data.size == size, f"its shape needs {size} bytes, but it has {data.size}")
    return BytesStorage(data.tobytes()), 0


def _external_place(entries: dict[str, str], storage: Storage, size: int) -> tuple[Storage, int]:
    location, offset = entries.get("location", ""), entries.get("offset", "0")
    require(offset.isdecimal() and len(offset) < 20, f"its offset {offset!r} is not a position in a file")
    length = entries.get("length", str(size))
    require(length == str(size), f"its shape needs {size} bytes, but its length is {length!r}")
    file = storage.beside(location)
    require(int(offset) + size <= file.size, f"it lies past the end of {location!r}, which may be truncated")
    return file, int(offset)


def _widen(data: Array, bits: int, dtype: str) -> Array:
    if bits == 16:
        return (data.view(np.uint16).astype(np.uint32) << 16).view(dtype)
    # Each element moves to the top of a byte and back, which extends the sign of a signed type.
    topmost = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return np.ravel(topmost.view(dtype) >> (8 - bits))
