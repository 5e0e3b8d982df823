"""The conformance kit, which tells whether a backend is right. `armpy check` and pytest run it too."""

from armpy_core.testing.cases import load_case
from armpy_core.testing.kit import Report, Result, check

__all__ = ["Report", "Result", "check", "load_case"]
