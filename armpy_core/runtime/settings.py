"""What a caller asks of `load`, and which backends that means."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from armpy_core._defaults import FLOAT32, Unnamed
from armpy_core.backend.discovery import plugins
from armpy_core.errors import BackendError
from armpy_core.readers.model import Saved


@dataclass(frozen=True)
class Settings:
    """The arguments of `load` that decide what a network computes, and where."""

    backends: Sequence[str | object] | None = None
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    precision: str = FLOAT32
    signature: str | None = None
    keep_state: bool = False
    outputs: Sequence[str] | None = None

    def completed_by(self, saved: Saved | None) -> Settings:
        """What the caller has left out is as it was when the network was saved."""
        saved = saved or Saved(())
        # Names that were saved are those of the signature that was saved.
        same_signature = self.signature in (None, saved.signature)
        return replace(
            self,
            precision=saved.precision if isinstance(self.precision, Unnamed) else self.precision,
            signature=saved.signature if same_signature else self.signature,
            keep_state=bool(self.keep_state or saved.keep_state),
            outputs=saved.outputs if self.outputs is None and same_signature else self.outputs,
        )

    def wanted_backends(self) -> Sequence[str | object] | None:
        """None if the choice is armpy's."""
        return named_in_environment() if self.backends is None else self.backends


def default_backends() -> Iterator[str]:
    """Each is imported in its turn. A name that two claim comes twice."""
    return (plugin.name for plugin in plugins() if plugin.is_default)


def named_in_environment() -> list[str] | None:
    names = os.environ.get("ARMPY_BACKENDS", "").replace(",", " ").split()
    installed = list(dict.fromkeys(plugin.name for plugin in plugins())) if names else []
    if unknown := [name for name in names if name.partition(":")[0] not in installed]:
        raise BackendError(f"ARMPY_BACKENDS names {unknown[0]!r}, but the backends are {installed}")
    return names or None
