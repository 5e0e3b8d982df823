"""Writes small TFLite files."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite

# What the schema has gained since the bindings were made.
NEWER_CODES = {"STABLEHLO_CASE": 209, "StablehloCaseOptions": 23}


@dataclass(eq=False)
class Spec:
    """A tensor. Its `value` is stored in the file if it is `constant`, and is otherwise fed to the run."""

    dtype: object
    shape: tuple = ()
    scale: object = None
    zero: object = 0
    axis: int = 0
    value: np.ndarray | None = None
    constant: bool = False
    name: str | None = None
    blocks: tuple = ()  # (the Spec of a scale for each block, the size of a block)
    fields: dict = field(default_factory=dict)  # Set as they are in the schema's Tensor table.


@dataclass(eq=False)
class Op:
    """`options` is a Table, or bytes for a custom operator. An omitted input is None."""

    kind: str
    inputs: list
    outputs: list
    options: object = None
    intermediates: tuple = ()


@dataclass(eq=False)
class Graph:
    """A subgraph. It may be the value of an option, where it stands for its number."""

    inputs: list
    ops: list
    outputs: list


class Table:
    """A table of the schema, with fields named as its accessors are."""

    def __init__(self, kind, **fields):
        self.kind, self.fields = kind, {name: value for name, value in fields.items() if value is not None}

    def write(self, builder):
        values = {name: _write(builder, value) for name, value in self.fields.items()}
        getattr(tflite, f"{self.kind}Start")(builder)
        for name, value in values.items():
            getattr(tflite, f"{self.kind}Add{name}")(builder, value)
        return builder.EndObject()


class NewTable(Table):
    """One that the bindings lack. It has integers and vectors, given in the schema's order."""

    def write(self, builder):
        values = [_write(builder, value) for value in self.fields.values()]
        builder.StartObject(len(values))
        for slot, (given, value) in enumerate(zip(self.fields.values(), values, strict=True)):
            add = builder.PrependInt32Slot if isinstance(given, int) else builder.PrependUOffsetTRelativeSlot
            add(slot, value, 0)
        return builder.EndObject()


def _write(builder, value):
    if isinstance(value, Table):
        return value.write(builder)
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, bytes):
        builder.Prep(16, len(value))
        return builder.CreateByteVector(value)
    if isinstance(value, list):
        tables = [table.write(builder) for table in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    return value


def fed(value, dtype=None, **rest):
    value = np.asarray(value, dtype)
    return Spec(value.dtype, value.shape, value=value, **rest)


def const(value, dtype=None, **rest):
    return fed(value, dtype, constant=True, **rest)


def ints(value):
    return const(value, np.int32)


def tensors_of(ops, others=()):
    listed = [x for op in ops for x in (*op.inputs, *op.outputs, *op.intermediates) if x is not None]
    return list(dict.fromkeys([*listed, *others, *(x.blocks[0] for x in listed if x.blocks)]))


def feeds(*ops):
    """The values to run with, by tensor name."""
    return {x.name or f"t{i}": x.value for i, x in enumerate(tensors_of(ops)) if _is_fed(x)}


def _is_fed(x):
    return x.value is not None and not x.constant


def model_table(*subgraphs, outputs=None, signatures=None):
    """Each subgraph is a list of Ops, whose last gives its outputs. `signatures` maps a key to
    (subgraph number, {name: input}, {name: output}).
    """
    buffers, kinds, graphs = [Table("Buffer")], [], []
    listed = [
        Graph([*filter(_is_fed, tensors_of(ops))], ops, outputs or ops[-1].outputs) for ops in subgraphs
    ]
    # The list grows by the subgraphs that options name.
    for graph in listed:
        tensors = tensors_of(graph.ops, [*graph.inputs, *graph.outputs])
        graphs.append(
            Table(
                "SubGraph",
                Tensors=[_tensor(x, tensors, buffers) for x in tensors],
                Inputs=_indices(tensors, graph.inputs),
                Outputs=_indices(tensors, graph.outputs),
                Operators=[_operator(op, kinds, tensors, listed) for op in graph.ops],
            )
        )
    definitions = [_signature(key, subgraphs, *entry) for key, entry in (signatures or {}).items()]
    codes = [_code(kind) for kind in kinds]
    return Table(
        "Model", Version=3, OperatorCodes=codes, Subgraphs=graphs, Buffers=buffers, SignatureDefs=definitions
    )


def to_bytes(table):
    builder = flatbuffers.Builder()
    builder.Finish(table.write(builder), b"TFL3")
    return bytes(builder.Output())


def write(*ops, **rest):
    return to_bytes(model_table(ops, **rest))


def _indices(tensors, chosen):
    return np.array([-1 if x is None else tensors.index(x) for x in chosen], np.int32)


def _tensor(x, tensors, buffers):
    if x.constant:
        buffers.append(Table("Buffer", Data=x.value.tobytes()))
    quantization = None
    if x.scale is not None:
        scales = np.ravel(x.scale).astype(np.float32)
        zeros = np.broadcast_to(x.zero, scales.shape).astype(np.int64)
        quantization = Table(
            "QuantizationParameters", Scale=scales, ZeroPoint=zeros, QuantizedDimension=x.axis
        )
    if x.blocks:
        details = NewTable("Blocks", Scales=tensors.index(x.blocks[0]), ZeroPoints=-1, BlockSize=x.blocks[1])
        quantization = Table("QuantizationParameters", DetailsType=2, Details=details)
    fields = {
        "Name": x.name or f"t{tensors.index(x)}",
        "Shape": np.array(x.shape, np.int32),
        "Type": getattr(tflite.TensorType, np.dtype(x.dtype).name.upper()),
        "Buffer": len(buffers) - 1 if x.constant else 0,
        "Quantization": quantization,
    }
    return Table("Tensor", **fields | x.fields)


def _number(items, item):
    if item not in items:
        items.append(item)
    return items.index(item)


def _options(table, graphs):
    def numbered(value):
        if isinstance(value, tuple):
            return np.int32([numbered(graph) for graph in value])
        return _number(graphs, value) if isinstance(value, Graph) else value

    table = type(table)(table.kind, **{name: numbered(value) for name, value in table.fields.items()})
    union = "BuiltinOptions" if hasattr(tflite.BuiltinOptions, table.kind) else "BuiltinOptions2"
    return {union: table, f"{union}Type": (vars(getattr(tflite, union)) | NEWER_CODES)[table.kind]}


def _operator(op, kinds, tensors, graphs):
    return Table(
        "Operator",
        OpcodeIndex=_number(kinds, op.kind),
        Inputs=_indices(tensors, op.inputs),
        Outputs=_indices(tensors, op.outputs),
        Intermediates=_indices(tensors, op.intermediates),
        **(_options(op.options, graphs) if isinstance(op.options, Table) else {"CustomOptions": op.options}),
    )


def _code(kind):
    code = (vars(tflite.BuiltinOperator) | NEWER_CODES).get(kind, tflite.BuiltinOperator.CUSTOM)
    return Table(
        "OperatorCode",
        DeprecatedBuiltinCode=min(code, tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES),
        BuiltinCode=code,
        CustomCode=kind if code == tflite.BuiltinOperator.CUSTOM else None,
        Version=2 if kind == "BROADCAST_TO" else 1,
    )


def _signature(key, subgraphs, number, *sides):
    tensors = tensors_of(subgraphs[number])
    inputs, outputs = (
        [Table("TensorMap", Name=name, TensorIndex=tensors.index(x)) for name, x in side.items()]
        for side in sides
    )
    return Table("SignatureDef", SignatureKey=key, SubgraphIndex=number, Inputs=inputs, Outputs=outputs)
