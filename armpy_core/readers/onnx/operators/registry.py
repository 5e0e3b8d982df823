"""The table of operators.

A lowering is `f(b, *inputs, **attributes)`, and its signature is its schema: positional parameters are the
node's inputs, and an attribute goes to the parameter of its name. One parameter can therefore take what is
an attribute in old opsets and an input in new ones. A parameter named `wanted` gets, for each of the
node's outputs, whether it has a name. A lowering may return more outputs than the node has, or
NotImplemented to have the node replaced by the function body that ONNX defines for it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from armpy_core.errors import ModelError, UnsupportedError
from armpy_core.graph import Tensor
from armpy_core.readers.model import Lowered, Lowering

NEWEST_OPSET = 29

_Lower = TypeVar("_Lower", bound=Callable[..., Lowered])


@dataclass(frozen=True)
class Operator:
    name: str
    since: int
    lower: Callable[..., Any]
    passes_to: Callable[..., Any] | None = None
    then: Callable[[Lowering, Tensor, Tensor], Lowered] | None = None

    def bind(
        self, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any]
    ) -> Callable[..., Any]:
        """The lowering with its attributes filled in, once they and the inputs are seen to fit it."""
        for name in attributes:
            if name not in self._parameters or name == "wanted":
                raise UnsupportedError(f"the attribute {name!r} of {self.name} is not supported")
        if "wanted" in self._parameters:
            attributes = {**attributes, "wanted": tuple(map(bool, outputs))}
        positional = 0
        for name, parameter in self._parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional = len(inputs)
                continue
            given = name in attributes
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                given = given or (positional < len(inputs) and inputs[positional] != "")
                positional += 1
            if not given and parameter.default is parameter.empty:
                raise ModelError(f"{self.name} lacks its {name!r}")
        if len(inputs) > positional:
            raise ModelError(f"{self.name} takes at most {positional} inputs, not {len(inputs)}")
        return partial(self.lower, **attributes)

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        """All but the builder, with those that `**attributes` stands for in its place."""
        own = list(inspect.signature(self.lower).parameters.values())[1:]
        if self.passes_to:
            further = inspect.signature(self.passes_to).parameters.values()
            own[-1:] = [p for p in further if p.kind is p.KEYWORD_ONLY and p.default is not p.empty]
        return {parameter.name: parameter for parameter in own}


_OPERATORS: dict[str, list[Operator]] = {}


def operator(
    name: str,
    since: int = 1,
    passes_to: Callable[..., Any] | None = None,
    then: Callable[[Lowering, Tensor, Tensor], Lowered] | None = None,
) -> Callable[[_Lower], _Lower]:
    """Decorate the lowering of `name`, for opsets from `since` until another lowering takes over.

    One that takes `**attributes` names the function that it passes them to. One whose own work
    decides the size of its output returns a padded result and a count, which `then` makes the output of.
    """

    def register(lower: _Lower) -> _Lower:
        _OPERATORS.setdefault(name, []).append(Operator(name, since, lower, passes_to, then))
        return lower

    return register


def find_operator(name: str, opset: int) -> Operator | None:
    versions = [version for version in _OPERATORS.get(name, ()) if version.since <= opset]
    return max(versions, key=lambda version: version.since, default=None)


def lowering_of(name: str, opset: int = NEWEST_OPSET) -> Callable[..., Any]:
    """For an operator that is defined in terms of another."""
    if not (found := find_operator(name, opset)):
        raise ModelError(f"there is no {name} in opset {opset}")
    return found.lower
