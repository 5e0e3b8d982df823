"""ONNX Runtime's own operator sets."""

from dataclasses import replace

from armpy_core.errors import UnsupportedError
from armpy_core.readers.onnx.file.definitions import NodeDef, Opsets
from armpy_core.readers.onnx.operators.registry import NEWEST_OPSET

MICROSOFT = "com.microsoft"

# ONNX Runtime had these before the standard did, or for more types.
_STANDARD_TWINS = frozenset({"QuantizeLinear", "DequantizeLinear", "Gelu", "Trilu", "GridSample", "GatherND"})
_PRIVATE_LAYOUTS = frozenset({"com.microsoft.nchwc", "com.ms.internal.nhwc"})
_FOR_ONE_PROCESSOR = frozenset({"EPContext", "NhwcFusedConv"})


def with_implied_opsets(opsets: Opsets) -> Opsets:
    """ONNX Runtime needs no import of its own set, so not all of its tools write one."""
    implied = {"": NEWEST_OPSET} if MICROSOFT in opsets else {}
    return {**implied, MICROSOFT: 1, **opsets}


def in_standard_form(node: NodeDef) -> NodeDef:
    return replace(node, domain="") if node.domain == MICROSOFT and node.op_type in _STANDARD_TWINS else node


def require_portable(node: NodeDef) -> None:
    if node.domain in _PRIVATE_LAYOUTS or (node.domain == MICROSOFT and node.op_type in _FOR_ONE_PROCESSOR):
        raise UnsupportedError(
            f"ONNX Runtime has optimized this file for one processor ({node.domain}): load the original, "
            "or save it again with graph_optimization_level = ORT_ENABLE_EXTENDED"
        )
