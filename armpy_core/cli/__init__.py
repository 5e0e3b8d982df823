"""The `armpy` command."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import typer

from armpy_core.cli.output import complain
from armpy_core.errors import ArmpyError, BackendError, ModelError, UnsupportedError

# Each is a function in the module of the same name.
_COMMANDS = (
    "run",
    "inspect",
    "bench",
    "profile",
    "compare",
    "tune",
    "compile",
    "exec",
    "backends",
    "check",
    "report",
    "new_backend",
)

# 1 is for a check or comparison that finds a fault, and 2 for any other mistake in arguments or files.
_EXIT_CODES = {ModelError: 3, UnsupportedError: 4, BackendError: 5}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        application = _application()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            application(arguments, prog_name="armpy")
    except SystemExit as finished:
        return int(finished.code or 0)
    except ArmpyError as error:
        complain("error", str(error))
        return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 2)
    except OSError as error:
        complain("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 2
    except MemoryError as error:
        complain("error", f"out of memory. {error}")
        return 2
    return 0


def _application() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def armpy() -> None:
        """Run, inspect and time ONNX and TFLite models."""

    for name in _COMMANDS:
        module = import_module(f"{__name__}.{name}")
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        app.command(name.replace("_", "-"), context_settings=settings)(getattr(module, name))
    return app
