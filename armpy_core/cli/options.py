"""Arguments and options that commands share. Annotate a parameter with one of the aliases."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from armpy_core._defaults import FLOAT32
from armpy_core.cli.images import Normalization
from armpy_core.errors import InputError
from armpy_core.runtime.loading import load_with
from armpy_core.runtime.network import Network
from armpy_core.runtime.settings import Settings

_T = TypeVar("_T")


def _named_or_not(context: typer.Context, precision: str) -> str:
    source = context.get_parameter_source("precision")
    return FLOAT32 if source and source.name == "DEFAULT" else precision


ModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX or TFLite file, or a saved network.")
]
InputArguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="A .npy or .npz file or an image, as FILE or NAME=FILE; or numbers, as NAME=16000.",
    ),
]
BackendOption = Annotated[
    list[str] | None,
    typer.Option(
        "--backend", "-b", metavar="NAME[,NAME]", help="Backends in order of preference. Default: all usable."
    ),
]
SettingOption = Annotated[
    list[str] | None,
    typer.Option("--option", "-O", metavar="BACKEND.KEY=VALUE", help="A backend's option. Repeatable."),
]
PrecisionOption = Annotated[
    str,
    typer.Option(
        "--precision",
        metavar="TYPE",
        help="float32, or float16 for half-size storage.",
        callback=_named_or_not,
    ),
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=SIZES",
        help="An input's shape (ids=1x128) or a symbolic size (batch=4). Repeatable.",
    ),
]
SignatureOption = Annotated[
    str | None, typer.Option("--signature", metavar="NAME", help="One of a TFLite file's signatures.")
]
MeanOption = Annotated[
    str | None,
    typer.Option("--mean", metavar="M[,M,M]", help="An image becomes (pixel - mean) * scale, from 0..255."),
]
ScaleOption = Annotated[
    str | None,
    typer.Option("--scale", metavar="S[,S,S]", help="A number or a fraction. With neither option: 1/255."),
]
BgrOption = Annotated[bool, typer.Option("--bgr", help="Give an image's channels as blue, green, red.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def parse_backends(values: Sequence[str] | None) -> list[str] | None:
    """`-b a,b` and `-b a -b b` both give ["a", "b"]."""
    return [name.strip() for value in values for name in value.split(",")] if values else None


def parse_options(values: Sequence[str] | None) -> dict[str, dict[str, Any]]:
    """The `options` of `load`. A value is read as JSON if it is that, else as a list if it has commas."""
    options: dict[str, dict[str, Any]] = {}
    for text in values or ():
        target, equals, value = text.partition("=")
        backend, _, key = target.rpartition(".")
        if not (backend and key and equals):
            raise InputError(f"--option takes BACKEND.KEY=VALUE, not {text!r}")
        try:
            parsed = json.loads(value)
        except ValueError:
            parsed = value.split(",") if "," in value else value
        options.setdefault(backend, {})[key] = parsed
    return options


def options_of(backends: Sequence[str], options: Mapping[str, _T]) -> dict[str, _T]:
    """For a command that loads a model more than once, the options that concern `backends`."""
    return {name: each for name, each in options.items() if name in backends}


def parse_normalization(mean: str | None, scale: str | None, bgr: bool) -> Normalization | None:
    if mean is None and scale is None and not bgr:
        return None
    return Normalization(_numbers("--mean", mean), _numbers("--scale", scale), bgr)


def _numbers(option: str, text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        fractions = [part.partition("/") for part in text.split(",")]
        return tuple(float(above) / float(below if slash else 1) for above, slash, below in fractions)
    except (ValueError, ZeroDivisionError):
        raise InputError(
            f"{option} takes numbers such as 127.5 or 1/58.4,1/57.1,1/57.4, not {text!r}"
        ) from None


def split_shape(text: str) -> tuple[str, list[str]]:
    name, _, sizes = text.rpartition("=")
    return name, sizes.strip("[]() ").lower().replace("x", " ").replace(",", " ").split()


def parse_shapes(values: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in values or ():
        name, parts = split_shape(text)
        if not name or not all(part.isdecimal() for part in parts):
            raise InputError(f"--shape takes NAME=SIZES, such as ids=1x128 or batch=4, not {text!r}")
        shapes[name] = tuple(map(int, parts))
    return shapes


def opened_network(
    model: Path, backends: Sequence[str] | None, options: Sequence[str] | None, precision: str, **more: Any
) -> Network:
    """Load as the command line asks. `more` are further settings."""
    return load_with(
        model, Settings(parse_backends(backends), parse_options(options), precision, **more), None
    )
