"""All that commands print. Text is never read as markup, and control characters are shown as escapes."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from time import monotonic

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from armpy_core._text import printable

_PATIENCE_SECONDS = 0.3
_WIDEST_COLUMN = 64


def say(text: str = "", style: str = "") -> None:
    """Print to standard output. `style` is one of Rich's, such as "bold" or "red"."""
    _console().print(_text(text, style))


def complain(kind: str, message: str) -> None:
    """Print an "error" or a "warning" to standard error."""
    label = Text(f"{kind}: ", "bold red" if kind == "error" else "yellow")
    _console(stderr=True).print(Text.assemble(label, _text(message)))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """A line for each row, never cut short. Columns whose heading is in `right` are aligned right."""
    cells = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        parts = []
        for heading, width, cell in zip(headings, widths, row, strict=True):
            padding = " " * (width - cell_len(cell))
            parts.append(padding + cell if heading in right else cell + padding)
        lines.append("  ".join(parts).rstrip())
    say(lines[0], "bold")
    if lines[1:]:
        say("\n".join(lines[1:]))


def print_json(value: object) -> None:
    print(as_json(value))


def as_json(value: object) -> str:
    """Strict JSON of dataclasses, containers and NumPy values. NaN and infinities become strings."""
    return json.dumps(_plain(value), indent=2)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total). The bar shows on a terminal, once the work proves slow."""
    console = _console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        auto_refresh=False,  # A drawing thread would disturb timings.
        redirect_stdout=False,
    )
    task = bar.add_task(printable(description))
    next_drawing = monotonic() + _PATIENCE_SECONDS

    def advance(done: int, total: int) -> None:
        nonlocal next_drawing
        if done >= total and bar.live.is_started:
            bar.stop()
        elif done < total and console.is_terminal and monotonic() >= next_drawing:
            bar.update(task, completed=done, total=total)
            bar.start()
            bar.refresh()
            next_drawing = monotonic() + 0.1

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def shortened(name: str) -> str:
    """The ends of a long name. Converters join the names of all the nodes that they merge."""
    kept = (_WIDEST_COLUMN - 3) // 2
    return name if len(name) <= _WIDEST_COLUMN else f"{name[:kept]}...{name[-kept:]}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def byte_size(nbytes: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes} B"


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    return Text("\n".join(map(printable, text.split("\n"))), style)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
