"""`armpy profile`"""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from armpy_core import tools
from armpy_core._files import replacing
from armpy_core.cli import options as shared
from armpy_core.cli.inputs import sample_inputs
from armpy_core.cli.output import duration, print_json, print_table, progress_bar, say, shortened
from armpy_core.tools.profiling import Entry


def profile(
    model: shared.ModelArgument,
    inputs: shared.InputArguments = None,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="How many runs to take the median of.")] = 5,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="List the N slowest; 0 lists all.")] = 20,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write a trace that Perfetto opens.")
    ] = None,
    shape: shared.ShapeOption = None,
    backend: shared.BackendOption = None,
    option: shared.SettingOption = None,
    precision: shared.PrecisionOption = "float32",
    signature: shared.SignatureOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Show the device's time for each workload, and the time of transfers."""
    with (
        shared.opened_network(model, backend, option, precision, signature=signature) as network,
        progress_bar("Profiling") as progress,
    ):
        backends = network.backends
        report = tools.profile(network, sample_inputs(network, inputs, shape), runs=runs, progress=progress)
    if trace:
        with replacing(trace) as file:
            file.write(json.dumps(report.to_trace()).encode())
    if as_json:
        entries = {"workloads": report.workloads, "transfers": report.transfers}
        print_json({"backends": backends, "run_seconds": report.run_seconds, **entries})
        return
    total = sum(entry.seconds for entry in (*report.workloads, *report.transfers)) or 1
    _print_slowest("workload", report.workloads, top, total)
    _print_slowest("transfer", report.transfers, top, total)
    say(f"A run with nothing watching takes {duration(report.run_seconds)}.")


def _print_slowest(kind: str, entries: Sequence[Entry], top: int, total: float) -> None:
    slowest = sorted(entries, key=lambda entry: -entry.seconds)[: top or None]
    rows = [
        (
            duration(each.seconds),
            f"{each.seconds / total:.1%}",
            each.calls,
            each.backend,
            each.op,
            ", ".join(map(shortened, each.nodes)),
        )
        for each in slowest
    ]
    print_table(("time", "share", "calls", "backend", kind, "of"), rows, right=("time", "share", "calls"))
    seconds = sum(entry.seconds for entry in entries)
    say(f"All {kind}s ({len(entries)}): {duration(seconds)}, {seconds / total:.1%}\n")
