"""`armpy check`: the conformance kit on one backend."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from armpy_core.cli.options import JsonOption, PrecisionOption, parse_options
from armpy_core.cli.output import complain, print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    from armpy_core.testing import Report

_MOST_FAILURES_IN_FULL = 5
_MOST_REASONS = 8


def check(
    name: Annotated[str, typer.Argument(metavar="NAME", help="An installed backend.")],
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
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Name each case as it starts, and show every failure.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Test a backend with the conformance kit. Exits 0 if some case passed and none failed."""
    from armpy_core import testing

    qualified = [text if text.startswith(f"{name}.") else f"{name}.{text}" for text in options or ()]
    with progress_bar("Checking") as advance:

        def progress(case: str, done: int, total: int) -> None:
            if verbose:
                # Standard error is not buffered, so its last line names a case that crashes the process.
                typer.echo(case, err=True)
            else:
                advance(done, total)

        report = testing.check(
            name,
            parse_options(qualified).get(name),
            precision,
            keywords=keywords or (),
            sample=sample,
            seed=seed,
            progress=progress,
        )
    if json:
        print_json({"ok": report.ok, **vars(report)})
    else:
        _print(report, verbose)
    if not (report.passed or report.failed):
        complain("error", "the backend declined every case, so nothing was checked")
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
