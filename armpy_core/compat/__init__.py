"""The interfaces of other runtimes, on top of armpy."""

from armpy_core.compat._switching import install

__all__ = ["install"]
