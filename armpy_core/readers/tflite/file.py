"""Reads a TFLite flatbuffer into plain data, and checks that all it points to lies inside it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Shape
from armpy_core.ops.registry import require
from armpy_core.readers.tflite.bindings import (
    OPERATOR_NAMES,
    array,
    damage_as_model_error,
    each,
    integer_field,
    integers,
    item,
    options_of,
    text,
)
from armpy_core.readers.tflite.tensors import FileTensor, read_tensor

_BUILTIN_CODE_FIELD = 3


class Options(dict[str, Any]):
    """An operator's options, by the names of the schema's accessors. One that is absent is 0."""

    def __missing__(self, name: str) -> int:
        return 0

    def integers(self, name: str) -> Shape:
        return integers(lambda: self[f"{name}AsNumpy"])


def flexible_options(
    raw: bytes, ints: Sequence[str], floats: Sequence[str] = (), defaults: Mapping[str, int] = {}
) -> Options:
    """A custom operator's options, from a FlexBuffer. Those in `defaults` are integers, and may be absent."""
    given, options = flexbuffers.GetRoot(raw).AsMap, Options(defaults)
    for name in (*ints, *floats, *defaults):
        try:
            options[name] = given[name].AsFloat if name in floats else given[name].AsInt
        except KeyError:
            if name not in defaults:
                raise ModelError(f"a custom operator lacks the option {name}") from None
    return options


@dataclass(frozen=True)
class FileOperator:
    """Tensors are known by their index. An omitted input is -1."""

    kind: str
    is_custom: bool
    inputs: Shape
    outputs: Shape
    intermediates: Shape
    options: Options
    custom_options: bytes


@dataclass(frozen=True)
class Subgraph:
    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: Shape
    outputs: Shape


@dataclass(frozen=True)
class Signature:
    """Public names for the inputs and outputs of a subgraph, each with its tensor's index."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class File:
    """A subgraph is read only on request, since a signature needs only some."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        with damage_as_model_error():
            self._model = tflite.Model.GetRootAs(data)
            version = self._model.Version()
            require(version == 3, f"the TFLite file has schema version {version}, and only 3 is known")
            self.subgraph_count: int = self._model.SubgraphsLength()
            self.description = text(self._model.Description())
            self.signatures = {
                text(entry.SignatureKey()): _signature(entry) for entry in each(self._model, "SignatureDefs")
            }

    @property
    def main_key(self) -> str | None:
        """The key of the first signature of the first subgraph."""
        return next((key for key, entry in self.signatures.items() if entry.subgraph == 0), None)

    def signature(self, key: str | None) -> Signature:
        """For None, the first subgraph under its tensors' own names."""
        return Signature(0, {}, {}) if key is None else self.signatures[key]

    def subgraph(self, index: int) -> Subgraph:
        with damage_as_model_error():
            require(0 <= index < self._model.SubgraphsLength(), f"the file has no subgraph {index}")
            graph = self._model.Subgraphs(index)
            kinds = [_operator_kind(code) for code in each(self._model, "OperatorCodes")]
            subgraph = Subgraph(
                [read_tensor(tensor, self._buffer(tensor.Buffer())) for tensor in each(graph, "Tensors")],
                [self._operator(operator, kinds) for operator in each(graph, "Operators")],
                integers(graph.InputsAsNumpy),
                integers(graph.OutputsAsNumpy),
            )
        used = {*subgraph.inputs, *subgraph.outputs}
        for operator in subgraph.operators:
            used.update(operator.outputs, operator.intermediates, set(operator.inputs) - {-1})
        for tensor in used:
            item(subgraph.tensors, tensor, "tensor")
        return subgraph

    def _buffer(self, index: int) -> Array:
        if index == 0:
            return np.empty(0, np.uint8)
        require(index < self._model.BuffersLength(), f"the file has no buffer {index}")
        buffer = self._model.Buffers(index)
        return self._bytes(buffer.DataAsNumpy, buffer.Offset(), buffer.Size())

    def _bytes(self, vector: Callable[[], Any], offset: int, size: int) -> Array:
        """Large files keep their data after the flatbuffer. An offset of 1 is a placeholder."""
        return np.frombuffer(self._data, np.uint8, size, offset) if offset > 1 else array(vector)

    def _operator(self, operator: Any, kinds: list[tuple[str, bool]]) -> FileOperator:
        kind, is_custom = item(kinds, operator.OpcodeIndex(), "operator code")
        custom_options = b""
        if is_custom:
            elsewhere = operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize()
            custom_options = self._bytes(operator.CustomOptionsAsNumpy, *elsewhere).tobytes()
        vectors = operator.InputsAsNumpy, operator.OutputsAsNumpy, operator.IntermediatesAsNumpy
        inputs, outputs, intermediates = map(integers, vectors)
        return FileOperator(
            kind, is_custom, inputs, outputs, intermediates, Options(options_of(operator)), custom_options
        )


def _signature(entry: Any) -> Signature:
    inputs, outputs = (
        {text(pair.Name()): pair.TensorIndex() for pair in each(entry, side)}
        for side in ("Inputs", "Outputs")
    )
    return Signature(entry.SubgraphIndex(), inputs, outputs)


def _operator_kind(entry: Any) -> tuple[str, bool]:
    # A file may set either field alone, and the bindings' BuiltinCode() then reads the newer one as ADD.
    code = max(entry.DeprecatedBuiltinCode(), integer_field(entry._tab, _BUILTIN_CODE_FIELD))
    if code == tflite.BuiltinOperator.CUSTOM:
        return text(entry.CustomCode()), True
    return OPERATOR_NAMES.get(code, f"number {code}"), False
