"""Messages into definitions. The field numbers are those of onnx.proto, in the onnx package."""

from __future__ import annotations

from functools import partial
from typing import Any

from armpy_core._limits import limits
from armpy_core.errors import UnsupportedError
from armpy_core.readers.model import Header
from armpy_core.readers.onnx.file.definitions import (
    Attribute,
    FunctionDef,
    GraphDef,
    ModelDef,
    NodeDef,
    Opsets,
    ValueDef,
)
from armpy_core.readers.onnx.file.tensors import (
    DTYPES,
    Foreign,
    foreign_type,
    read_sparse_tensor,
    read_tensor,
    string_pairs,
)
from armpy_core.readers.onnx.file.wire import Message, damaged
from armpy_core.readers.storage import BytesStorage, Storage

# The field that holds the value, for each AttributeProto.AttributeType that operators use.
_FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _FLOATS, _INTS, _STRINGS, _SPARSE_TENSOR = *range(2, 10), 22
_VALUE_FIELDS = dict(enumerate(range(_FLOAT, _STRINGS + 1), start=1)) | {11: _SPARSE_TENSOR}
_ATTRIBUTE_TYPES = 15


def decode_model(storage: Storage) -> ModelDef:
    with storage.mapped() as data:
        return _model(Message(data, slice(storage.start, storage.start + storage.size)), storage)


def decode_function(data: bytes) -> FunctionDef:
    return _function(Message(data, slice(0, len(data))), BytesStorage(data))


def decode_attribute(data: bytes) -> Attribute:
    return _attribute(Message(data, slice(0, len(data))), BytesStorage(data), 0)


def require_shallow(depth: int) -> None:
    if depth > limits.nesting_depth:
        raise UnsupportedError("subgraphs and functions nest deeper than armpy.limits.nesting_depth")


def _model(message: Message, storage: Storage) -> ModelDef:
    if not message.spans(7):
        raise damaged("it has no graph")
    if not message.spans(8):
        raise damaged("it names no operator set")
    main = message.message(7)
    graph = _graph(main, storage, 0)
    functions = {
        (_domain(function.text(10)), function.text(1), function.text(13)): _function(function, storage)
        for function in message.messages(25)
    }
    header = Header(
        ir_version=message.integer(1),
        producer_name=message.text(2),
        domain=message.text(4),
        model_version=message.integer(5) if message.has_integer(5) else None,
        doc_string=message.text(6),
        graph_name=main.text(2),
        graph_doc_string=main.text(10),
        output_names=tuple(value.name for value in graph.outputs),
    )
    return ModelDef(
        graph, _opsets(message.messages(8)), functions, string_pairs(message.messages(14)), header
    )


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(messages: list[Message]) -> Opsets:
    return {_domain(opset.text(1)): opset.integer(2) for opset in messages}


def _function(message: Message, storage: Storage) -> FunctionDef:
    return FunctionDef(
        nodes=tuple(_node(node, storage, 0) for node in message.messages(7)),
        inputs=tuple(message.texts(4)),
        outputs=tuple(message.texts(5)),
        defaults={a.text(1): _attribute(a, storage, 0) for a in message.messages(11)},
        opsets=_opsets(message.messages(9)),
    )


def _graph(message: Message, storage: Storage, depth: int) -> GraphDef:
    require_shallow(depth)
    dense = [read_tensor(tensor, storage) for tensor in message.messages(5)]
    sparse = [read_sparse_tensor(tensor, storage) for tensor in message.messages(15)]
    return GraphDef(
        nodes=tuple(_node(node, storage, depth) for node in message.messages(1)),
        inputs=tuple(map(_value, message.messages(11))),
        outputs=tuple(map(_value, message.messages(12))),
        initializers=dict(dense + sparse),
    )


def _node(message: Message, storage: Storage, depth: int) -> NodeDef:
    return NodeDef(
        name=message.text(3),
        domain=_domain(message.text(7)),
        op_type=message.text(4),
        overload=message.text(8),
        inputs=tuple(message.texts(1)),
        outputs=tuple(message.texts(2)),
        attributes={a.text(1): _attribute(a, storage, depth) for a in message.messages(5)},
    )


def _attribute(message: Message, storage: Storage, depth: int) -> Attribute:
    reference, (span,) = message.text(21), message.parts
    value = None if reference else _attribute_value(message, storage, depth)
    return Attribute(value, reference, partial(storage.read, span.start, span.stop - span.start))


def _attribute_value(message: Message, storage: Storage, depth: int) -> Any:
    field = _VALUE_FIELDS.get(message.enum(20, _ATTRIBUTE_TYPES))
    if field == _INT:
        return message.integer(field)
    if field == _INTS:
        return tuple(message.integers(field).tolist())
    if field == _FLOAT:
        return message.real(field)
    if field == _FLOATS:
        return tuple(message.floats(field).tolist())
    if field == _STRING:
        return message.text(field)
    if field == _STRINGS:
        return tuple(message.texts(field))
    if field == _TENSOR:
        return read_tensor(message.message(field), storage)[1]
    if field == _SPARSE_TENSOR:
        return read_sparse_tensor(message.message(field), storage)[1]
    if field == _GRAPH:
        return _graph(message.message(field), storage, depth + 1)
    return Foreign(f"the type of the attribute {message.text(1)!r} is not supported")


def _value(message: Message) -> ValueDef:
    name, kind = message.text(1), message.message(2)
    if kind.one_of((1, 4, 5, 7, 8, 9)) not in (1, None):
        return ValueDef(name, Foreign("sequences, maps, optionals and sparse inputs are not supported"), None)
    tensor = kind.message(1)
    code = tensor.integer(1, bits=32)
    dtype = DTYPES[code] if code in DTYPES else Foreign(foreign_type(code)) if code else None
    shape = tuple(map(_size, tensor.message(2).messages(1))) if tensor.spans(2) else None
    return ValueDef(name, dtype, shape)


def _size(dimension: Message) -> int | str | None:
    """Some exporters write -1 or "?" for a size that they do not know."""
    if dimension.one_of(delimited=(2,), integers=(1,)) == 1:
        return dimension.integer(1) if dimension.integer(1) >= 0 else None
    return None if dimension.text(2) in ("", "?") else dimension.text(2)
