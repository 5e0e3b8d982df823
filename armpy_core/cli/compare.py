"""`armpy compare`"""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from armpy_core import tools
from armpy_core.cli import options as shared
from armpy_core.cli.inputs import sample_inputs
from armpy_core.cli.output import print_json, print_table, say
from armpy_core.errors import InputError
from armpy_core.runtime.loading import load
from armpy_core.runtime.network import Network
from armpy_core.runtime.opening import usable_backends
from armpy_core.tools.comparing import Comparison
from armpy_core.tools.nans import NanOrigin


def compare(
    model: shared.ModelArgument,
    inputs: shared.InputArguments = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="NAME[,NAME]", help="The reference, in float32. Default: the slowest backend."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(metavar="ERROR", help="The largest relative error that counts as agreement.")
    ] = 1e-4,
    shape: shared.ShapeOption = None,
    backend: shared.BackendOption = None,
    option: shared.SettingOption = None,
    precision: shared.PrecisionOption = "float32",
    signature: shared.SignatureOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Run a model on two backends, and name the first node where they diverge. Exits with 1 if they do.

    It also names the node that makes a NaN, even where both agree on it.
    """
    options = shared.parse_options(option)
    tested = shared.parse_backends(backend)
    trusted = shared.parse_backends([against]) if against else usable_backends()[-1:]
    assert trusted
    # A backend that is labelled for the reference alone would be unknown on the other side.
    theirs_alone = {name for name in trusted if ":" in name}.difference(tested or ())
    own_options = {name: each for name, each in options.items() if name not in theirs_alone}
    with (
        load(model, tested, own_options, precision, signature=signature) as network,
        _reference(model, trusted, shared.options_of(trusted, options), signature) as reference,
    ):
        sides = {"backends": network.backends, "against": reference.backends}
        if list(network.backends) == trusted and precision == "float32":
            raise InputError(
                f"both sides would run on {','.join(trusted)}: name others with --backend or --against"
            )
        report = tools.compare(network, reference, sample_inputs(network, inputs, shape), tolerance=tolerance)
    if as_json:
        print_json({**sides, **vars(report)})
    else:
        _print_comparison(report, " against ".join(",".join(names) for names in sides.values()))
        if report.first_nan:
            _print_nan(report.first_nan)
    if not report.agree:
        raise typer.Exit(1)


def _reference(model: Path, backends: list[str], options: dict[str, Any], signature: str | None) -> Network:
    with warnings.catch_warnings():
        # A saved network was not saved for this side.
        warnings.filterwarnings("ignore", ".* is compiled again: ")
        return load(model, backends, options, "float32", signature=signature)


def _print_comparison(report: Comparison, sides: str) -> None:
    print_table(("output", "error"), [(name, f"{error:.2g}") for name, error in report.output_errors.items()])
    say()
    if report.agree:
        say(f"{sides}: all {report.tensors_compared} tensors agree within {report.tolerance:g}.", "green")
    elif first := report.first_divergence:
        say(f"{sides}: they first diverge at {', '.join(map(repr, first.nodes))}", "bold red")
        say(f"  {first.op} on {first.backend} has an error of {first.error:.2g}, above {report.tolerance:g}")
        if first.got is None:
            say("  the shapes differ")
        else:
            say(f"  element {list(first.index)} is {first.got:.7g}, and should be {first.expected:.7g}")
    else:
        say(
            f"{sides}: the outputs differ, though no node does by more than {report.tolerance:g}.", "bold red"
        )
        say("  A small difference may have picked another branch: try a lower --tolerance.")


def _print_nan(origin: NanOrigin) -> None:
    nodes = ", ".join(map(repr, origin.nodes))
    if origin.reaches_outputs:
        say(f"The outputs hold NaN, first made at {nodes}", "bold red")
    else:
        say(f"A NaN that does not reach the outputs is first made at {nodes}")
    say(f"  {origin.op} on {origin.backend} makes element {list(origin.index)} from {origin.cause}")
