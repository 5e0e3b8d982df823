"""How the drop-ins load a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from armpy_core import Network, TensorInfo, load
from armpy_core.readers.model import Model


@dataclass(frozen=True)
class Choice:
    """Where and how to run: the arguments of `armpy.load` that have these names."""

    backends: Sequence[str | object] | None = None
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    precision: str = "float32"

    def load(self, model: Model, **arguments: Any) -> Network:
        return load(cast(Any, model), self.backends, self.options, self.precision, **arguments)

    def usable_backends(self) -> list[str]:
        """The names of those that a network would get, in its order."""
        # With a symbolic size, loading compiles nothing.
        passed_through = {"x": TensorInfo(("n",), "float32")}
        with self.load(Model(passed_through, passed_through, {}, [])) as network:
            return list(network.backends)
