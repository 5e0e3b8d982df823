"""`armpy bench`"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer

from armpy_core import tools
from armpy_core.cli import options as shared
from armpy_core.cli.inputs import sample_inputs
from armpy_core.cli.output import complain, duration, print_json, print_table, progress_bar, say
from armpy_core.errors import UnsupportedError
from armpy_core.readers import read
from armpy_core.runtime.opening import usable_backends
from armpy_core.runtime.settings import Settings
from armpy_core.tools.timing import Timing

_ROWS = ("load", "compile", "first", "min", "median", "mean", "p90", "p99", "max")


def bench(
    model: shared.ModelArgument,
    inputs: shared.InputArguments = None,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="How many steady runs to time.")] = 30,
    shape: shared.ShapeOption = None,
    backend: Annotated[
        list[str] | None,
        typer.Option(
            "--backend",
            "-b",
            metavar="NAME[,NAME]",
            help="The backends of one column. Repeatable. Default: each usable one, backed by the slower.",
        ),
    ] = None,
    option: shared.SettingOption = None,
    precision: shared.PrecisionOption = "float32",
    signature: shared.SignatureOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Time loading, compiling, the first run and steady runs, with backends side by side."""
    options = shared.parse_options(option)
    # Opening all of them now finds mistakes early, and spares the first column the imports.
    everyone = list(dict.fromkeys(shared.parse_backends(backend) or ()))
    read(model, signature).close()
    usable = usable_backends(Settings(everyone or None, options, precision))
    columns = [shared.parse_backends([each]) or [] for each in backend or ()]

    timings, refusals = [], []
    for names in columns or [usable[i:] for i in range(len(usable))]:
        with progress_bar(f"Timing {','.join(names)}") as progress:
            try:
                timing = tools.bench(
                    model,
                    names,
                    shared.options_of(names, options),
                    precision,
                    signature=signature,
                    inputs=partial(sample_inputs, arguments=inputs, shapes=shape),
                    runs=runs,
                    progress=progress,
                )
                timings.append(timing)
            except UnsupportedError as error:
                refusals.append(f"on {','.join(names)}: {error}")
    if timings:
        (print_json if as_json else _print_timings)(timings)
    if refusals and (backend or not timings):
        raise UnsupportedError("\n".join(refusals))
    for refusal in refusals:
        complain("warning", refusal)


def _print_timings(timings: Sequence[Timing]) -> None:
    headings = [",".join(timing.backends) for timing in timings]
    rows = [(row, *(duration(getattr(timing, row)) for timing in timings)) for row in _ROWS]
    if len(timings) > 1:
        best = min(timing.median for timing in timings)
        rows.append(("median / best", *(f"{timing.median / best:.2f}" for timing in timings)))
    print_table(("", *headings), rows, right=headings)
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in timings[0].shapes.items())
    say(f"\n{timings[0].runs} steady runs of {shapes or 'no inputs'}\n")
    print_table(
        ("backend", "device"), {k: v for timing in timings for k, v in timing.backends.items()}.items()
    )
