"""Every error and warning that armpy raises on purpose."""

from collections.abc import Iterable


class ArmpyError(Exception):
    """The base of all armpy errors."""


class ModelError(ArmpyError):
    """The model file or graph is unreadable or contradicts itself."""


class UnsupportedError(ArmpyError):
    """The model is valid, but parts of it cannot run. The message lists them all."""


class InputError(ArmpyError):
    """An input or an argument is not what the network expects."""


class BindError(ArmpyError):
    """An array cannot be bound as asked."""


class BackendError(ArmpyError):
    """A backend is missing, unusable or has failed."""


class FallbackWarning(UserWarning):
    """Work runs on a slower backend than the best one installed."""


def cannot_run(problems: Iterable[tuple[str, str]]) -> UnsupportedError:
    """One error for all (node name, reason) pairs, with a line for each distinct reason."""
    nodes_by_reason: dict[str, dict[str, None]] = {}
    for name, reason in problems:
        nodes_by_reason.setdefault(reason, {})[name] = None
    lines = []
    for reason, names in nodes_by_reason.items():
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        lines.append(f"  - {reason} (at {next(iter(names))!r}{more})")
    return UnsupportedError("\n".join(["These parts of the model cannot run:", *lines]))
