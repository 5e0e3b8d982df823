"""What the onnx package knows of the standard operators: their versions, and their function bodies.

The package is slow to import, so each function here imports it only when it is called.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.readers.onnx.file.decode import decode_attribute, decode_function
from armpy_core.readers.onnx.file.definitions import Attribute, FunctionDef, NodeDef, Opsets
from armpy_core.readers.onnx.scope import ScopedNode

# The element type and shape of each input, or None for an omitted one. A size may be left unknown.
InputTypes: TypeAlias = tuple[tuple[np.dtype[Any], tuple[int | None, ...]] | None, ...]


def require_unchanged(op_type: str, known: int, opset: int) -> None:
    """Refuse an operator that may mean something else in `opset` than in the newest `known` one."""
    import onnx

    schema = _schema("", op_type, opset)
    if opset > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"opset {opset} is newer than armpy and the installed onnx package")
    if schema and schema.since_version > known:
        raise UnsupportedError(f"{op_type} is supported up to opset {known}, not in opset {opset}")


def require_body(node: NodeDef, opset: int) -> None:
    schema = _schema(node.domain, node.op_type, opset)
    if not schema or not _body_versions(schema):
        old = f" in opset {opset}" if not node.domain and opset < 7 else ""
        raise UnsupportedError(f"the operator {node.operator!r} is not supported{old}")


def body(
    domain: str, node: ScopedNode, attributes: Mapping[str, Attribute], opsets: Opsets, types: InputTypes
) -> FunctionDef | None:
    """None if ONNX cannot give a body for these types."""
    import onnx

    schema = _schema(domain, node.op_type, opsets[domain])
    versions = _body_versions(schema)
    version = max((version for version in versions if version <= opsets[domain]), default=min(versions))
    proto = onnx.helper.make_node(node.op_type, node.inputs, node.outputs, domain=domain)
    for name, attribute in attributes.items():
        proto.attribute.append(onnx.AttributeProto.FromString(attribute.encoded().tobytes()))
        proto.attribute[-1].name = name
    # The builders of bodies are native code, and trust the node to be well formed.
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(opsets)
    onnx.checker.check_node(proto, context)
    if version in schema.function_opset_versions:
        function = decode_function(schema.get_function_with_opset_version(version))
    else:
        encoded_types = [
            onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x[0]), x[1])
            if x
            else onnx.TypeProto()
            for x in types
        ]
        encoded = schema.get_context_dependent_function_with_opset_version(
            version, proto.SerializeToString(), [x.SerializeToString() for x in encoded_types]
        )
        function = decode_function(encoded)
    if not function.nodes:
        return None
    defaults = {
        name: decode_attribute(attribute.default_value.SerializeToString())
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    }
    return replace(function, defaults=defaults, opsets={domain: version, **function.opsets})


def _schema(domain: str, op_type: str, opset: int) -> Any:
    """An OpSchema, whose type stub lacks the methods for function bodies, or None."""
    import onnx

    known = 0 <= opset < 2**31 and onnx.defs.has(op_type, opset, domain)
    return onnx.defs.get_schema(op_type, opset, domain) if known else None


def _body_versions(schema: Any) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
