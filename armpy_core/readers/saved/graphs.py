"""A Graph as sections of a saved network: JSON, and the data of each constant."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from armpy_core.graph import Array, Graph
from armpy_core.readers.packed_graphs import pack_graph, unpack_graph
from armpy_core.readers.saved.container import require


def graph_sections(graph: Graph) -> list[tuple[str, str, bytes]]:
    constants: list[tuple[str, str, bytes]] = []

    def as_json(value: object) -> object:
        if isinstance(value, np.dtype):
            return {"type": value.name}
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a {type(value).__name__} in a graph cannot be saved")
        name = str(len(constants))
        constants.append(
            ("constant", name, value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
        )
        return name

    packed = pack_graph(graph)
    packed["tensors"] = [(*info, x if x is None else np.asarray(x)) for *info, x in packed["tensors"]]
    text = json.dumps(packed, default=as_json)
    return [("graph", "", text.encode()), *constants]


def graph_of(text: bytes, bytes_of_constant: Callable[[str], Array]) -> Graph:
    """Raises what `damage_as_model_error` catches. Operators check their own attributes later."""
    packed = json.loads(text)
    tensors = []
    for shape, type_name, quantization, section in packed["tensors"]:
        require(all(type(size) is int and size >= 0 for size in shape), "a tensor has a bad shape")
        dtype, value = _dtype(type_name), None
        if section is not None:
            value = bytes_of_constant(section).view(dtype.newbyteorder("<")).reshape(shape)
            value = value.astype(dtype, copy=False)
        tensors.append((shape, dtype, quantization, value))
    nodes = [
        (op, name, inputs, output, {key: _attribute(value) for key, value in attrs.items()})
        for op, name, inputs, output, attrs in packed["nodes"]
    ]
    graph = unpack_graph(packed | {"tensors": tensors, "nodes": nodes})
    known = set(graph.inputs.values())
    for node in graph.nodes:
        require(type(node.op) is type(node.name) is str, "a node has no name")
        require(all(x.is_constant or x in known for x in node.inputs), f"node {node.name!r} lacks an input")
        known.add(node.output)
    require(all(y.is_constant or y in known for y in graph.outputs.values()), "no node computes an output")
    return graph


def _attribute(value: Any) -> Any:
    if isinstance(value, dict):
        return _dtype(value["type"])
    return tuple(map(_attribute, value)) if isinstance(value, list) else value


def _dtype(name: str) -> np.dtype[Any]:
    require(name.isalnum() and np.dtype(name).kind in "biuf", f"a tensor has the type {name!r}")
    return np.dtype(name)
