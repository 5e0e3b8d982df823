"""A Graph as plain data. Pickles and saved networks hold it, so it is a stored format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from armpy_core.graph import Graph, Node, Quantization, Tensor, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.readers.graphs import unfused


def pack_graph(graph: Graph) -> dict[str, Any]:
    """In Python's and NumPy's own types. A tensor is known by its place in "tensors"."""
    places: dict[Tensor, int] = {}

    def place(tensor: Tensor) -> int:
        return places.setdefault(tensor, len(places))

    packed = {
        "inputs": {name: place(x) for name, x in graph.inputs.items()},
        "outputs": {name: place(y) for name, y in graph.outputs.items()},
        "nodes": [
            (node.op, node.name, [*map(place, node.inputs)], place(node.output), _pack_attrs(node.attrs))
            for node in unfused(graph.nodes)
        ],
    }
    tensors = [
        (x.shape, x.dtype.name, _pack_quantization(x.info.quantization), x.value if x.is_constant else None)
        for x in places
    ]
    return packed | {"tensors": tensors}


def unpack_graph(packed: Mapping[str, Any]) -> Graph:
    tensors = []
    for shape, dtype, parameters, value in packed["tensors"]:
        info = TensorInfo(shape, dtype, parameters and Quantization(*parameters))
        tensors.append(Tensor(info) if value is None else constant(np.asarray(value), info.quantization))
    nodes = [
        Node(op, tuple(tensors[x] for x in inputs), (tensors[output],), _unpack_attrs(attrs), name)
        for op, name, inputs, output, attrs in packed["nodes"]
    ]
    inputs, outputs = (
        {name: tensors[x] for name, x in packed[side].items()} for side in ("inputs", "outputs")
    )
    return Graph(inputs, outputs, tuple(nodes))


def _pack_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return _with_quantizations(_pack_quantization, attrs)


def _unpack_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return _with_quantizations(lambda packed: Quantization(*packed), attrs)


def _with_quantizations(convert: Callable[[Any], Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    converted = dict(attrs)
    if attrs.get("quantization"):
        converted["quantization"] = convert(attrs["quantization"])
    if "input_quantizations" in attrs:
        converted["input_quantizations"] = tuple(map(convert, attrs["input_quantizations"]))
    return converted


def _pack_quantization(quantization: Quantization | None) -> tuple[Any, ...] | None:
    return (quantization.scale, quantization.zero_point, quantization.axis) if quantization else None
