"""Carries a network's settings, and what its backends have compiled, into a saved file and back."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

from armpy_core._limits import limits
from armpy_core._text import printable
from armpy_core.backend.opened import Backend
from armpy_core.readers.model import Compiled

# The fields of a store's identity, as a warning calls them.
_WORDS = {"release": "armpy-core", "version": "the backend's version", "device": "the device"}


def compiled_by(backends: Sequence[Backend], earlier: Sequence[Compiled]) -> list[Compiled]:
    """With what the network was loaded with, whether or not it has needed that yet."""
    entries: dict[tuple[tuple[str, str], ...], dict[str, bytes]] = {}
    for backend in backends:
        # One backend may be open twice.
        own = entries.setdefault(tuple(backend.store.identity.items()), {})
        if limits.trust_saved_code and not own and (inherited := _match(backend, earlier)):
            own.update(inherited.entries)
        own.update(backend.store.entries())
    return [Compiled(dict(identity), own) for identity, own in entries.items()]


def seed(backends: Sequence[Backend], saved: Sequence[Compiled], label: str) -> None:
    """Give each backend what was compiled for it, and say why any must compile again."""
    if not limits.trust_saved_code and any(each.entries for each in saved):
        _warn(label, "armpy.limits.trust_saved_code is off")
        return
    matches = [_match(backend, saved) for backend in backends]
    for backend, match in zip(backends, matches, strict=True):
        if match:
            backend.store.seed(match.entries)
    lost = [each for each in saved if each.entries and not any(each is match for match in matches)]
    # The first backend gets all the work that it takes, so it matters even where nothing was compiled.
    if saved and not (lost or matches[0]):
        lost = [saved[0]]
    if lost:
        _warn(label, "; ".join(_why_lost(each.identity, backends) for each in lost))


def _warn(label: str, reason: str) -> None:
    warnings.warn(printable(f"{label} is compiled again: {reason}"), stacklevel=6)


def _match(backend: Backend, saved: Sequence[Compiled]) -> Compiled | None:
    return next((each for each in saved if each.identity == backend.store.identity), None)


def _why_lost(then: Mapping[str, str], backends: Sequence[Backend]) -> str:
    name, identities = then["backend"], [backend.store.identity for backend in backends]
    now = next((each for each in identities if each["backend"] == name and each != then), None)
    if now is None:
        return f"it was saved on backend {name!r}, and now runs on {backends[0].name!r}"
    changes = [
        f"{_WORDS.get(field, f'the {field}')} {then.get(field)!r} (now {now.get(field)!r})"
        for field in {**then, **now}
        if then.get(field) != now.get(field)
    ]
    return f"it was saved on backend {name!r} with {' and '.join(changes)}"
