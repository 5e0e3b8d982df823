"""Resource variables. Which variable a handle stands for is known from the file, so no run sees a handle."""

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.ops.quantized.stored import label, zero_of
from armpy_core.ops.registry import require
from armpy_core.readers.model import Call, Lowering
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.tflite.bindings import text
from armpy_core.readers.tflite.file import FileOperator
from armpy_core.readers.tflite.folding import folded
from armpy_core.readers.tflite.lowering import require_counts
from armpy_core.readers.tflite.scope import Scope, Variable, renaming, structural

# A resource variable's name in a model's state starts with this, and is the same in every signature.
RESOURCE_PREFIX = "resource:"


@structural("VAR_HANDLE")
def _handle(scope: Scope, operator: FileOperator, name: str) -> None:
    require_counts(name, operator, 0, 0, outputs=1)
    container, shared_name = (text(operator.options.get(part)) for part in ("Container", "SharedName"))
    scope.handles[operator.outputs[0]] = Variable(f"{RESOURCE_PREFIX}{container}/{shared_name}")


@structural("READ_VARIABLE")
def _read(scope: Scope, operator: FileOperator, name: str) -> None:
    require_counts(name, operator, 1, 1, outputs=1)
    variable, info = _variable(scope, operator), scope.tensors[operator.outputs[0]].lowered_info
    scope.note_unsupported(name, operator.outputs)
    translation = scope.translation
    has_value = variable in scope.assigned or variable in translation.first_values
    could_have = len(scope.path) > 1 or len(translation.file.signatures) > 1 or translation.unsupported
    require(has_value or could_have, f"operator {name!r} reads {variable.name!r}, which nothing has assigned")

    def lower(b: Lowering, x: Tensor) -> Tensor:
        require(
            x.dtype == info.dtype, f"READ_VARIABLE gives {x.dtype} here, but the file declares {info.dtype}"
        )
        return label(b, x, info)

    scope.calls.append(
        Call(name, (scope.value_of(variable, info),), (scope.write(operator.outputs[0]),), lower)
    )


@structural("ASSIGN_VARIABLE")
def _assign(scope: Scope, operator: FileOperator, name: str) -> None:
    require_counts(name, operator, 2, 2, outputs=0)
    variable, source = _variable(scope, operator), operator.inputs[1]
    scope.note_unsupported(name, [source])
    value = scope.read(source, f"operator {name!r}")
    scope.calls.append(renaming(name, [value], [scope.assign(variable, scope.tensors[source].lowered_info)]))


def _variable(scope: Scope, operator: FileOperator) -> Variable:
    if operator.inputs[0] not in scope.handles:
        raise UnsupportedError(f"{operator.kind} with a handle that comes from no VAR_HANDLE")
    return scope.handles[operator.inputs[0]]


@structural("CALL_ONCE")
def _call_once(scope: Scope, operator: FileOperator, name: str) -> None:
    """What the subgraph assigns is worked out now, and is the state that a network starts from."""
    require_counts(name, operator, 0, 0, outputs=0)
    translation, number = scope.translation, operator.options["InitSubgraphIndex"]
    if number in translation.called_once:
        return
    translation.called_once.add(number)
    setup = scope.called(number, ())
    if len(scope.path) > 1 or not scope.entering.keys().isdisjoint(setup.assigned):
        raise UnsupportedError("CALL_ONCE in a branch or loop, or after its variables were used")
    if not translation.unsupported:
        before = {
            start: constant(first_value(setup, variable)) for variable, (start, _) in setup.entering.items()
        }
        if (values := folded(setup.calls, before, translation.constants)) is None:
            raise UnsupportedError("CALL_ONCE of a subgraph that computes more than constants")
        translation.first_values |= {
            variable: values[last].value for variable, last in setup.assigned.items()
        }


def first_value(scope: Scope, variable: Variable) -> Array:
    """What CALL_ONCE assigned, or else zeros."""
    known = scope.translation.first_values.get(variable)
    return _zeros(scope.entering[variable][1]) if known is None else known


def _zeros(info: TensorInfo) -> Array:
    require_size(info.shape, info.dtype.itemsize)
    return np.broadcast_to(np.array(zero_of(info) if info.quantization else 0, info.dtype), info.shape)
