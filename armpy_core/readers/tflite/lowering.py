"""Finds the lowering for one operator of a file, and holds it to what the file declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from inspect import Parameter, signature

import numpy as np

from armpy_core.errors import ModelError, UnsupportedError
from armpy_core.graph import Tensor, TensorInfo
from armpy_core.ops.quantized.stored import label
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowered, Lowering
from armpy_core.readers.tflite.bindings import damage_as_model_error
from armpy_core.readers.tflite.file import FileOperator
from armpy_core.readers.tflite.operator import BUILTIN, COMPLEX, CUSTOM, UPDATED_INPUTS, Lower, Operator
from armpy_core.readers.tflite.tensors import FileTensor


def lowering_of(name: str, operator: FileOperator, tensors: Sequence[FileTensor]) -> Lower:
    """What a call needs. It gives the operator's outputs, and then its `updated_inputs`."""
    kind, options = operator.kind, operator.options
    if operator.is_custom and kind.startswith("Flex"):
        raise UnsupportedError(f"the Flex operator {kind!r}, which only TensorFlow itself can run")
    if kind not in (CUSTOM if operator.is_custom else BUILTIN):
        what = f"custom operator {kind!r}" if operator.is_custom else f"operator {kind}"
        raise UnsupportedError(f"the TFLite {what}")
    if operator.is_custom:
        lower, parse_options = CUSTOM[kind]
        with damage_as_model_error():
            options = parse_options(operator.custom_options)
    else:
        lower = BUILTIN[kind]
    require_counts(name, operator, *_input_counts(lower))
    if any(index >= 0 and tensors[index].is_complex for index in (*operator.inputs, *operator.outputs)):
        if kind not in COMPLEX:
            raise UnsupportedError(f"{kind} of complex numbers")
        lower = partial(
            COMPLEX[kind], [index >= 0 and tensors[index].is_complex for index in operator.inputs]
        )

    def lowered(indices: Sequence[int]) -> list[TensorInfo]:
        return [tensors[index].lowered_info for index in indices]

    op = Operator(options, [tensors[i].info for i in operator.outputs], lowered(operator.intermediates))
    results = lowered([*operator.outputs, *updated_inputs(operator)])
    return _TypedLowering(kind, lower, op, lowered(operator.inputs), results)


def updated_inputs(operator: FileOperator) -> list[int]:
    return [index for at, index in enumerate(operator.inputs) if at in UPDATED_INPUTS.get(operator.kind, ())]


def require_counts(
    name: str, operator: FileOperator, least: int, most: float, outputs: int | None = None
) -> None:
    """It needs from `least` to `most` inputs, and that many `outputs`: by default, any but none."""
    given = operator.inputs
    gives = bool(operator.outputs) if outputs is None else len(operator.outputs) == outputs
    fits = least <= len(given) <= most and -1 not in given[:least] and gives
    require(fits, f"operator {name!r}: {operator.kind} has the wrong number of inputs or outputs")


@cache
def _input_counts(lower: Lower) -> tuple[int, float]:
    parameters = list(signature(lower).parameters.values())[2:]
    single = [p for p in parameters if p.kind is not Parameter.VAR_POSITIONAL]
    return sum(p.default is Parameter.empty for p in single), len(single) if single == parameters else np.inf


@dataclass(frozen=True)
class _TypedLowering:
    """Holds an operator's inputs and results to the types and quantizations that the file declares."""

    kind: str
    lower: Lower
    op: Operator
    inputs: list[TensorInfo]
    results: list[TensorInfo]

    def __call__(self, b: Lowering, *inputs: Tensor | None) -> Lowered:
        labelled = [x and label(b, x, info) for x, info in zip(inputs, self.inputs, strict=True)]
        try:
            with np.errstate(all="ignore"):
                lowered = self.lower(b, self.op, *labelled)
        except ModelError as error:
            raise ModelError(f"{self.kind}: {error}") from None
        results = [lowered] if isinstance(lowered, Tensor) else lowered
        if not isinstance(results, Sequence):
            return results
        require(len(results) == len(self.results), f"{self.kind} has the wrong number of outputs")
        for y, info in zip(results, self.results, strict=True):
            if y is not None and y.dtype != info.dtype:
                raise ModelError(f"{self.kind} gives {y.dtype} here, but the file declares {info.dtype}")
        return [y and label(b, y, info) for y, info in zip(results, self.results, strict=True)]
