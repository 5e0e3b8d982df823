"""`armpy tune`"""

from __future__ import annotations

from typing import Annotated

import typer

from armpy_core import tools
from armpy_core.cli import options as shared
from armpy_core.cli.inputs import sample_inputs
from armpy_core.cli.output import print_json, print_table, progress_bar, say


def tune(
    model: shared.ModelArgument,
    inputs: shared.InputArguments = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to search.")] = 60,
    shape: shared.ShapeOption = None,
    backend: shared.BackendOption = None,
    option: shared.SettingOption = None,
    precision: shared.PrecisionOption = "float32",
    signature: shared.SignatureOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Search for the quickest kernels on this device, and keep them for later loads."""
    with (
        shared.opened_network(model, backend, option, precision, signature=signature) as network,
        progress_bar("Tuning") as progress,
    ):
        reports = tools.tune(
            network, sample_inputs(network, inputs, shape), seconds=seconds, progress=progress
        )
    if as_json:
        print_json(reports)
        return
    for name, report in reports.items():
        print_table(("backend", name), report.items())
    if not reports:
        say("No backend that runs this model has anything to tune.")
