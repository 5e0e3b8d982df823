"""Makes a Model of an ONNX file."""

from __future__ import annotations

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Tensor, TensorInfo
from armpy_core.ops.registry import require
from armpy_core.readers.model import Model
from armpy_core.readers.onnx.domains import with_implied_opsets
from armpy_core.readers.onnx.file.decode import decode_model
from armpy_core.readers.onnx.file.definitions import ValueDef
from armpy_core.readers.onnx.file.tensors import Foreign
from armpy_core.readers.onnx.scope import Names, Scope
from armpy_core.readers.onnx.translator import Translator
from armpy_core.readers.storage import Storage


def read_onnx(storage: Storage) -> Model:
    model = decode_model(storage)
    graph = model.graph
    require(graph.outputs, "the graph has no output")
    require(all(value.name for value in (*graph.inputs, *graph.outputs)), "an input or output has no name")
    translator = Translator(Names(graph.defines), model.functions)
    scope = Scope(with_implied_opsets(model.opsets), keeps_names=True)

    inputs, defaults = {}, {}
    for value in graph.inputs:
        initializer = graph.initializers.get(value.name)
        if isinstance(initializer, Tensor):
            defaults[value.name] = initializer
        elif initializer is None:
            if value.dtype is None:
                raise ModelError(f"input {value.name!r} has no element type")
            inputs[value.name] = _info(value)
    scope.names.update({name: name for name in (*inputs, *defaults)})
    constants = {name: value for name, value in graph.initializers.items() if name not in defaults}
    calls = translator.translate(graph.nodes, scope, constants)

    for value in (*graph.inputs, *graph.outputs):
        if isinstance(value.dtype, Foreign) and (value.name in inputs or value in graph.outputs):
            translator.refuse(value.name, value.dtype.reason)
    for value in graph.outputs:
        translator.refuse_foreign(value.name, [scope.find(value.name, "the graph's output")])
    outputs = {value.name: _info(value) for value in graph.outputs}
    return Model(
        inputs,
        outputs,
        translator.constants,
        translator.layers.with_layers(calls, outputs),
        defaults=defaults,
        unsupported=translator.unsupported,
        unranked=frozenset(_unranked(graph.inputs) | (_unranked(graph.outputs) - inputs.keys())),
        metadata=model.metadata,
        header=model.header,
        content=storage.files,
        close=storage.close,
    )


def _unranked(values: tuple[ValueDef, ...]) -> set[str]:
    return {value.name for value in values if value.shape is None}


def _info(value: ValueDef) -> TensorInfo:
    shape = [f"{value.name}_{axis}" if size is None else size for axis, size in enumerate(value.shape or ())]
    return TensorInfo(shape, value.dtype if isinstance(value.dtype, np.dtype) else np.float32)
