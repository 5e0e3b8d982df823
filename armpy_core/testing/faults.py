"""The ways in which a backend fails a case, and the words for each."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum

import numpy as np

from armpy_core.backend.nodes import is_elementwise
from armpy_core.errors import ArmpyError
from armpy_core.graph import Array, Node, Tensor
from armpy_core.testing.expected import Range

_MOST_ELEMENTS_SHOWN = 48
_NO_PLUGINS = {"armpy_core", "pluggy", "numpy", *sys.stdlib_module_names}
_MOST_PIECES_SHOWN = 16


class Fault(StrEnum):
    WRONG_VALUES = "wrong values"
    WRONG_FUSION = "a fused node differs from its subgraph"
    WRONG_GRAPH = "right nodes give a wrong graph"
    STRAY_WRITE = "a write outside the output"
    INPUT_WRITTEN = "a write to an input"
    IMPORT_COPIES = "an import that copies"
    OLD_OUTPUT_KEPT = "a reconfigure that keeps the old output"
    OLD_INPUT_KEPT = "a reconfigure that keeps an old input"
    OLD_WORKLOAD_BROKEN = "a reconfigure that breaks the old workload"
    SHARED_STATE = "a second workload that breaks the first"
    WRONG_FOREIGN = "a wrong import of a device array"
    WRONG_COPY = "a wrong copy"
    WRONG_RESIZE = "a wrong resize"
    WRONG_RELOAD = "compiled bytes that do not stand alone"
    LEAKED_BLOCKS = "leaked blocks"
    LEAKED_ARRAYS = "leaked arrays"
    LEAKED_WORKLOADS = "leaked workloads"
    EXCEPTION = "an exception"


class Failure(Exception):
    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(f"{fault}: {detail}")
        self.fault, self.detail = fault, detail


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    kind = "" if isinstance(error, ArmpyError) else f"{type(error).__name__}: "
    return Failure(Fault.EXCEPTION, f"{kind}{error}{_place_in_plugin(error)}")


def _place_in_plugin(error: BaseException) -> str:
    """The last line that ran in the first package that the core called, which may have called others."""
    while isinstance(error, ArmpyError) and error.__cause__:
        error = error.__cause__
    plugin, place = None, ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _NO_PLUGINS and package == (plugin := plugin or package):
            place = f"\nraised at {frame.f_code.co_filename}:{line}, in {frame.f_code.co_name}"
    return place


@contextmanager
def blamed_on(fault: Fault, circumstance: str = "") -> Iterator[None]:
    """For repeating what has been right once: whatever goes wrong now is `fault`."""
    try:
        yield
    except Exception as error:
        raise Failure(fault, ": ".join(filter(None, [circumstance, as_failure(error).detail]))) from error


def difference(actual: Array, allowed: Range) -> str | None:
    """Which elements are wrong and how, or None if all are right."""
    wrong = np.argwhere(np.atleast_1d(allowed.excludes(actual)))
    if not len(wrong):
        return None
    region = ", ".join(f"{low}:{high + 1}" for low, high in zip(wrong.min(0), wrong.max(0), strict=True))
    first = tuple(wrong[0].tolist())
    got, low, high = (np.atleast_1d(x)[first] for x in (_as_stored(actual), *allowed))
    wanted = _number(low) if _number(low) == _number(high) else f"{_number(low)} to {_number(high)}"
    return (
        f"{len(wrong)} of {actual.size} elements are wrong, all within [{region}]; "
        f"at {list(first)} it gave {_number(got)}, not {wanted}"
    )


def listing(node: Node, values: Mapping[Tensor, Array]) -> str:
    """The node with its attributes and pieces, and its inputs if they are small."""
    pieces = node.subgraph.nodes if node.subgraph else ()
    lines = [_call(node), *(f"  of {_call(piece)}" for piece in pieces[:_MOST_PIECES_SHOWN])]
    if len(pieces) > _MOST_PIECES_SHOWN:
        lines.append(f"  and of {len(pieces) - _MOST_PIECES_SHOWN} more")
    if sum(values[x].size for x in node.inputs) <= _MOST_ELEMENTS_SHOWN:
        lines += [f"  input {i} = {values[x].tolist()}" for i, x in enumerate(node.inputs)]
    return "\n".join(lines)


def first_wrong_operands(node: Node, values: Mapping[Tensor, Array], actual: Array, allowed: Range) -> str:
    """An elementwise node's failure, cut down to one element."""
    if not is_elementwise(node):
        return ""
    first = tuple(np.argwhere(allowed.excludes(actual))[0])
    operands = (_number(np.broadcast_to(values[x], actual.shape)[first]) for x in node.inputs)
    return f", for {node.op}({', '.join(operands)})"


def _call(node: Node) -> str:
    inputs = [f"{'constant ' * x.is_constant}{x.info}" for x in node.inputs]
    attrs = [] if node.subgraph else [f"{key}={value}" for key, value in node.attrs.items()]
    return f"{node.op}({', '.join(inputs + attrs)}) -> {', '.join(str(y.info) for y in node.outputs)}"


def _as_stored(x: Array) -> Array:
    return x.view(np.uint8) if x.dtype.kind == "b" else x


def _number(value: np.generic) -> str:
    return f"{value:.13g}" if isinstance(value, np.floating) else str(value.item() + 0)
