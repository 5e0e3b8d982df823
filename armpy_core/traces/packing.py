"""Graphs, symbolic sizes and the functions that they refer to, as JSON.

A tuple is a list. Any other object is `{"": place}`, and is made by the call that `calls` has in that place.
"""

from __future__ import annotations

import json
import operator
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from armpy_core.graph import Array, Graph, Node, Quantization, Size, Tensor, TensorInfo
from armpy_core.graph.size import SizeSpace
from armpy_core.graph.storable import STORABLE
from armpy_core.graph.tensor import constant

# Of constants that can be neither read from the model's file nor computed from such.
_MOST_CONSTANT_BYTES = 8 << 20
_PLAIN = frozenset({type(None), bool, int, float, str})


class NotStorable(Exception):
    pass


def pack(value: object, known: Mapping[str, object]) -> bytes:
    """The `known` objects are only named, and `unpack` is given its own under the same names."""
    packer = _Packer(known)
    packed = packer.packed(value)
    return json.dumps([packer.calls, packed], separators=(",", ":")).encode()


def unpack(data: bytes, known: Mapping[str, object]) -> Any:
    calls, packed = json.loads(data)
    made: list[object] = []

    def unpacked(items: list[Any]) -> tuple[Any, ...]:
        return tuple(
            [unpacked(x) if type(x) is list else made[x[""]] if type(x) is dict else x for x in items]
        )

    makers: dict[str, Callable[..., object]] = {**_FUNCTIONS, "known": known.__getitem__}
    for name, *arguments in calls:
        made.append((makers.get(name) or _function(name))(*unpacked(arguments)))
    return unpacked([packed])[0]


class _Packer:
    def __init__(self, known: Mapping[str, object]) -> None:
        self.calls: list[list[object]] = []
        self._known = {id(value): name for name, value in known.items()}
        # With the object, so that no other takes its id.
        self._references: dict[int, tuple[dict[str, int], object]] = {}
        self._constant_bytes = 0

    def packed(self, value: Any) -> object:
        if type(value) in _PLAIN:
            return value
        if type(value) is tuple:
            return [x if type(x) is int else self.packed(x) for x in value]
        if id(value) not in self._references:
            name, *arguments = self._call_that_makes(value)
            self.calls.append([name, *map(self.packed, arguments)])
            self._references[id(value)] = {"": len(self.calls) - 1}, value
        return self._references[id(value)][0]

    def _call_that_makes(self, value: Any) -> tuple[Any, ...]:
        if id(value) in self._known:
            return "known", self._known[id(value)]
        match value:
            case Tensor(_recipe=partial() as recipe):
                return _name_of(recipe.func), *recipe.args
            case Tensor(is_constant=False):
                return "tensor", value.shape, value.dtype, value.info.quantization
            case Tensor():
                self._constant_bytes += value.info.nbytes
                if value._load or self._constant_bytes > _MOST_CONSTANT_BYTES:
                    raise NotStorable(f"{value} would have to be copied")
                return "constant", value.value, value.info.quantization
            case Size():
                return "size", value._space, value._terms
            case dict():
                return "dict", tuple(value.items())
            case list() | frozenset():
                return type(value).__name__, tuple(value if type(value) is list else sorted(value))
            case np.dtype():
                return "dtype", value.str
            case np.ndarray() | np.generic():
                text = b64encode(value.tobytes()).decode()
                return "array" if type(value) is np.ndarray else "scalar", text, value.dtype, value.shape
            case partial() if not value.keywords:
                return "partial", value.func, *value.args
            case _ if hasattr(value, "__name__"):
                return "function", _name_of(value)
        name = _name_of(type(value))
        parts = [getattr(value, x.name) for x in fields(value) if x.init] if is_dataclass(value) else value
        return name, *parts


def _name_of(function: Any) -> str:
    own = getattr(function, "__name__", "")
    for name, table in ((own, _FUNCTIONS), (f"{getattr(function, '__module__', '')}:{own}", STORABLE)):
        if table.get(name) is function:
            return name
    raise NotStorable(f"{function!r} is not storable")


def _function(name: str) -> Callable[..., Any]:
    if name.startswith("armpy_core.") and name not in STORABLE:
        import_module(name.partition(":")[0])
    return _FUNCTIONS.get(name) or STORABLE[name]


def _array(text: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    return np.frombuffer(b64decode(text), dtype).reshape(shape)


_OTHERS: tuple[Callable[..., Any], ...] = (
    *(dict, list, frozenset, partial, operator.floordiv, np.dtype, np.arange),
    *(Graph, Node, Quantization, TensorInfo, constant),
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {each.__name__: each for each in _OTHERS} | {
    "function": _function,
    "array": _array,
    "scalar": lambda *array: _array(*array)[()],
    "size": SizeSpace.unplanned_size,
    "tensor": lambda *info: Tensor(TensorInfo(*info)),
}
