"""`armpy tune`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from armpy_core import tools
from armpy_core.cli import options as shared
from armpy_core.cli.inputs import sample_inputs
from armpy_core.cli.output import print_json, print_table, progress_bar, say
from armpy_core.errors import InputError
from armpy_core.runtime.settings import Settings
from armpy_core.tools.tuning import tune_devices


def tune(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="Without one, the device is tuned in general.")
    ] = None,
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
    if model is None and (shape or signature):
        raise InputError("--shape and --signature need a model")
    with progress_bar("Tuning") as progress:
        if model is None:
            settings = Settings(shared.parse_backends(backend), shared.parse_options(option), precision)
            reports = tune_devices(settings, seconds, progress)
        else:
            with shared.opened_network(model, backend, option, precision, signature=signature) as network:
                given = sample_inputs(network, inputs, shape)
                reports = tools.tune(network, given, seconds=seconds, progress=progress)
    if as_json:
        print_json(reports)
        return
    for name, report in reports.items():
        print_table(("backend", name), report.items())
    if not reports:
        say(f"No backend{' that runs this model' if model else ''} has anything to tune.")
