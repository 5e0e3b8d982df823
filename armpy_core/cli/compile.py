"""`armpy compile`"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from armpy_core import tools
from armpy_core.cli import options as shared
from armpy_core.cli.inputs import read_inputs
from armpy_core.cli.output import byte_size, print_json, say
from armpy_core.errors import InputError

_Shapes: TypeAlias = Mapping[str, Sequence[int | range]]

_SIZE_OR_RANGE = re.compile(r"(\d+)(?:\.\.(\d+)(?::0*([1-9]\d*))?)?")


def compile(
    model: shared.ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")],
    inputs: shared.InputArguments = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SIZES",
            help="An input's shape (ids=1x128) or a symbolic size (batch=4). A size may be a range: "
            "length=1..512, or height=32..640:32 in steps of 32. Repeatable, with one name too.",
        ),
    ] = None,
    backend: shared.BackendOption = None,
    option: shared.SettingOption = None,
    precision: shared.PrecisionOption = "float32",
    signature: shared.SignatureOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Compile a model for these shapes or inputs, and save it as one file that starts quickly."""
    if output.exists() and model.exists() and output.samefile(model) and output.suffix != ".armpy":
        raise InputError(f"{output} is the model itself: name another file, such as {model.stem}.armpy")
    sets, runs, source = _sets_of_shapes(shape or ()), 0, model
    for first in _largest_and_smallest(sets):
        with shared.opened_network(source, backend, option, precision, signature=signature) as network:
            given = read_inputs(network, inputs, [text for text in shape or () if ".." not in text])
            runs += sum(
                tools.prepare(network, each, given) for each in (first, *(x for x in sets if x != first))
            )
            network.save(output)
            source, backends = output, network.backends
    nbytes = output.stat().st_size
    if as_json:
        print_json({"file": output, "nbytes": nbytes, "runs": runs, "backends": backends})
    else:
        devices = "; ".join(f"{name}, {device}" for name, device in backends.items())
        say(f"Saved {output} ({byte_size(nbytes)}) for {devices}")


def _largest_and_smallest(sets: Sequence[_Shapes]) -> list[_Shapes]:
    """A backend may pack weights for the first size that it meets, and its later kernels depend on that."""
    ends: list[dict[str, list[int]]] = [
        {name: [n[end] if isinstance(n, range) else n for n in shape] for name, shape in each.items()}
        for each in sets
        for end in (-1, 0)
    ]
    ends.sort(key=lambda each: sum(map(math.prod, each.values())))
    return [ends[0]] if ends[0] == ends[-1] else [ends[-1], ends[0]]


def _sets_of_shapes(texts: Sequence[str]) -> Sequence[_Shapes]:
    """A name that comes again begins a new set, which keeps the other shapes of the one before."""
    sets: list[dict[str, list[int | range]]] = [{}]
    named: set[str] = set()
    for text in texts:
        name, parts = shared.split_shape(text)
        matches = [match for part in parts if (match := _SIZE_OR_RANGE.fullmatch(part))]
        if not name or len(matches) < len(parts):
            raise InputError(f"--shape takes NAME=SIZES, such as ids=1x128 or length=1..512, not {text!r}")
        if any(match[2] and int(match[2]) < int(match[1]) for match in matches):
            raise InputError(f"a range in --shape must rise, unlike {text!r}")
        if name in named:
            sets.append(dict(sets[-1]))
            named.clear()
        named.add(name)
        sets[-1][name] = [
            range(int(first), int(last) + 1, int(step or 1)) if last else int(first)
            for first, last, step in (match.groups() for match in matches)
        ]
    return sets
