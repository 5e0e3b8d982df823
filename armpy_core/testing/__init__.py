"""The conformance kit, which tells whether a backend is right. `armpy check` and pytest run it too."""

from armpy_core.testing.cases import load_case
from armpy_core.testing.kit import check
from armpy_core.testing.models import check_model
from armpy_core.testing.report import Report, Result

__all__ = ["Report", "Result", "check", "check_model", "load_case"]
