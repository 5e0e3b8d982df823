"""`armpy exec`: a Python program, with the drop-ins in place of ONNX Runtime and LiteRT."""

from __future__ import annotations

import atexit
import os
import runpy
import sys
import warnings
from collections import Counter
from importlib.util import find_spec
from typing import Annotated

import typer

from armpy_core._text import printable
from armpy_core.cli import options as shared
from armpy_core.compat import install
from armpy_core.compat._networks import Use, watchers
from armpy_core.errors import InputError

# All that follows the program's name is the program's own.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}

_PYTHONS_SHOWWARNING = warnings.showwarning


def exec(
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="A Python script, or with -m a module.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGUMENT]...", help="Its own.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as `python -m` does.")] = False,
    backends: shared.BackendOption = None,
    options: shared.SettingOption = None,
    precision: shared.PrecisionOption = "float32",
) -> None:
    """Run a Python program with ONNX Runtime and LiteRT switched to armpy."""
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(program))
    sys.path.insert(0, folder)
    if not (find_spec(program.partition(".")[0] or "?") if is_module else os.path.exists(program)):
        raise InputError(f"there is no {'module' if is_module else 'script'} {program!r}")
    install(shared.parse_backends(backends), shared.parse_options(options) or None, precision)
    uses: list[Use] = []
    watchers.append(uses)
    # Exit handlers run last to first, after all threads have ended. So this sees all that the program does.
    atexit.register(_report, uses, os.getpid())
    sys.argv[:] = [program, *(arguments or ())]
    warnings.showwarning = _PYTHONS_SHOWWARNING
    raise SystemExit(_exit_code_of(program, is_module))


def _exit_code_of(program: str, is_module: bool) -> int:
    """Ends as Python would: the command's handling of errors is not for the program's."""
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
    except SystemExit as finished:
        if finished.code is None or isinstance(finished.code, int):
            return finished.code or 0
        print(finished.code, file=sys.stderr)
        return 1
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _report(uses: list[Use], process: int) -> None:
    """A forked child has its parent's exit handlers."""
    if os.getpid() != process:
        return
    runs: Counter[tuple[str, str]] = Counter()
    for use in uses:
        for place, count in use.runs_elsewhere.items():
            runs[use.label, place] += count
        runs[use.label, _places(use)] += use.runs - use.runs_elsewhere.total()
    lines = [
        f"{label}: {count} run{'s' * (count != 1)} on {places}" if places else f"{label}: not loaded"
        for (label, places), count in runs.items()
    ]
    for line in lines or ["this process gave no model to ONNX Runtime or LiteRT"]:
        print(f"armpy: {printable(line)}", file=sys.stderr)


def _places(use: Use) -> str:
    return "; what it declines, on ".join(f"{name}, {device}" for name, device in use.backends.items())
