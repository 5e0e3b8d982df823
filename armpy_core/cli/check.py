"""`armpy check`: the conformance kit on one backend."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from armpy_core.cli.inputs import sample_inputs
from armpy_core.cli.options import InputArguments, JsonOption, PrecisionOption, ShapeOption, parse_options
from armpy_core.cli.output import complain, print_json, print_table, progress_bar, say
from armpy_core.errors import InputError

if TYPE_CHECKING:
    from armpy_core.testing import Report

_MOST_FAILURES_IN_FULL = 5
_MOST_REASONS = 8


def check(
    name: Annotated[str, typer.Argument(metavar="NAME", help="An installed backend.")],
    inputs: InputArguments = None,
    options: Annotated[
        list[str] | None,
        typer.Option("--option", "-O", metavar="KEY=VALUE", help="An option of the backend. Repeatable."),
    ] = None,
    precision: PrecisionOption = "float32",
    keywords: Annotated[
        list[str] | None,
        typer.Option("-k", metavar="TEXT", help="Only cases with TEXT in their name; * matches anything."),
    ] = None,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Only N cases, drawn at random.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the sample.")] = 0,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="ERROR", help="A float may be off by this share of its tensor's largest value."),
    ] = None,
    steps: Annotated[int, typer.Option(metavar="N", help="A quantized integer may be off by N.")] = 0,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Check this model's partitions, in place of the cases."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The reference for --model. Default: the slowest backend."),
    ] = None,
    shape: ShapeOption = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Name each case as it starts, and show every failure.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Test a backend with the conformance kit. Exits 0 if some case passed and none failed."""
    from armpy_core import testing

    if model and (keywords or sample is not None):
        raise InputError("-k and --sample choose among the kit's cases, which --model does not run")
    if not model and (inputs or shape or against):
        raise InputError("inputs, --shape and --against need --model")
    qualified = [text if text.startswith(f"{name}.") else f"{name}.{text}" for text in options or ()]
    with progress_bar("Checking") as advance:

        def progress(case: str, done: int, total: int) -> None:
            if verbose:
                # Standard error is not buffered, so its last line names a case that crashes the process.
                typer.echo(case, err=True)
            else:
                advance(done, total)

        own = parse_options(qualified).get(name)
        if model:
            report = testing.check_model(
                name,
                model,
                own,
                precision,
                inputs=partial(sample_inputs, arguments=inputs, shapes=shape),
                against=against,
                tolerance=tolerance,
                steps=steps,
                progress=progress,
            )
        else:
            report = testing.check(
                name,
                own,
                precision,
                keywords=keywords or (),
                sample=sample,
                seed=seed,
                progress=progress,
                tolerance=tolerance or 0,
                steps=steps,
            )
    if json:
        print_json({"ok": report.ok, **vars(report)})
    else:
        _print(report, verbose)
    if not (report.passed or report.failed):
        complain("error", f"the backend declined every {'node' if model else 'case'}, so nothing was checked")
    raise typer.Exit(0 if report.ok else 1)


def _print(report: "Report", verbose: bool) -> None:
    if report.declined:
        reasons = Counter(result.detail for result in report.declined)
        common = reasons.most_common(None if verbose else _MOST_REASONS)
        rows = [(count, reason) for reason, count in common]
        if others := len(report.declined) - sum(count for count, _ in rows):
            rows.append((others, "(other reasons: --verbose lists them)"))
        print_table(["declined", "reason"], rows, right=["declined"])
        say()
    in_full = len(report.failed) if verbose else _MOST_FAILURES_IN_FULL
    for result in report.failed[:in_full]:
        say(f"FAILED {result}\n")
    for result in report.failed[in_full:]:
        say(f"FAILED {result.name}: {result.fault}")
    if report.checked:
        say("Checked " + ", ".join(f"{count} {what}" for what, count in sorted(report.checked.items())))
    say(report.summary, "green" if report.ok else "red")
