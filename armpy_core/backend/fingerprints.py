"""Names a graph by its content, alike in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from armpy_core.graph import Array, Graph, Tensor

# Plans share their constants, so each is read once.
_constant_digests: WeakKeyDictionary[Tensor, str] = WeakKeyDictionary()


def fingerprint(graph: Graph) -> str:
    """64 hexadecimal digits that cover the operators, attributes, types, sizes and weights, but no name."""
    numbers = {x: i for i, x in enumerate(graph.inputs.values())}

    def named(x: Tensor) -> object:
        return (x.info, _constant_digest(x)) if x.is_constant else numbers[x]

    parts: list[object] = [[x.info for x in graph.inputs.values()]]
    for node in graph.nodes:
        inputs, body = [*map(named, node.inputs)], node.subgraph and fingerprint(node.subgraph)
        parts.append((node.op, inputs, node.attrs, body, [y.info for y in node.outputs]))
        for y in node.outputs:
            numbers[y] = len(numbers)
    parts.append([*map(named, graph.outputs.values())])
    return digest(parts)


def digest(value: object) -> str:
    """Of plain data, whatever the order of its dicts and sets."""
    return hashlib.sha256(spelled_out(value).encode("utf-8", "backslashreplace")).hexdigest()


def digest_of_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def spelled_out(value: object) -> str:
    """Like `repr`, which however shortens arrays, and orders sets differently in each process."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelled_out, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{key!r}: {spelled_out(each)}' for key, each in value.items()))}}}"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(spelled_out, value)))}}}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{_array_digest(value)}"
    if isinstance(value, Tensor):
        return spelled_out((value.info, _constant_digest(value)))
    if is_dataclass(value):
        return type(value).__name__ + spelled_out([getattr(value, field.name) for field in fields(value)])
    return repr(value.item() if isinstance(value, np.generic) else value)


def _constant_digest(constant: Tensor) -> str:
    if constant not in _constant_digests:
        _constant_digests[constant] = _array_digest(constant.value)
    return _constant_digests[constant]


def _array_digest(array: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()
