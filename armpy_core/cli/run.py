"""`armpy run`"""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from armpy_core._files import replacing
from armpy_core.cli import options as shared
from armpy_core.cli.inputs import read_inputs, sample_inputs
from armpy_core.cli.labels import best_guesses, read_labels
from armpy_core.cli.output import print_json, print_table, say
from armpy_core.errors import InputError
from armpy_core.graph import Array, TensorInfo

_VALUES_IN_JSON = 16
_VALUES_PRINTED = 4


def run(
    model: shared.ModelArgument,
    inputs: shared.InputArguments = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Class names, one a line: print the best scores.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many labels to print.")] = 5,
    mean: shared.MeanOption = None,
    scale: shared.ScaleOption = None,
    bgr: shared.BgrOption = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the outputs to a .npz file, or one to a .npy.")
    ] = None,
    output: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Return this tensor, from anywhere in the model. Repeatable."),
    ] = None,
    random: Annotated[bool, typer.Option("--random", help="Make up the inputs that are not given.")] = False,
    shape: shared.ShapeOption = None,
    backend: shared.BackendOption = None,
    option: shared.SettingOption = None,
    precision: shared.PrecisionOption = "float32",
    signature: shared.SignatureOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Run a model on arrays or images, and summarise its outputs."""
    names = read_labels(labels) if labels else None
    normalization = shared.parse_normalization(mean, scale, bgr)
    if save and save.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"--save writes a .npz or .npy file, not {save}")
    with shared.opened_network(
        model, backend, option, precision, outputs=output or None, signature=signature
    ) as network:
        infos, backends = network.outputs, network.backends
        if save and save.suffix.lower() == ".npy" and len(infos) > 1:
            raise InputError(f"a .npy file holds one array, but there are {len(infos)} outputs: use .npz")
        results = network.run(
            (sample_inputs if random else read_inputs)(network, inputs, shape, normalization)
        )
    if save:
        _save(results, save)
    summaries = {name: _summary(y) for name, y in results.items()}
    scored, guesses = best_guesses(results, infos, names, top) if names else (None, [])
    if as_json:
        ranking = {"top": {"output": scored, "items": guesses}} if names else {}
        print_json({"backends": backends, "outputs": summaries, **ranking})
        return
    rows = [
        (
            name,
            TensorInfo(y.shape, y.dtype),
            *(_shown(summaries[name][key]) for key in ("min", "max", "mean", "values")),
        )
        for name, y in results.items()
    ]
    print_table(("output", "type", "min", "max", "mean", "values"), rows, right=("min", "max", "mean"))
    for item in guesses:
        say()
        ranks = [(f"{guess.score:.4f}", guess.index, guess.label) for guess in item]
        print_table(("score", "index", "label"), ranks, right=("score", "index"))


def _summary(y: Array) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        least, most, mean = (y.min(), y.max(), y.mean(dtype=np.float64)) if y.size else (None, None, None)
    values = y.ravel()[:_VALUES_IN_JSON].tolist()
    return {"shape": y.shape, "dtype": y.dtype, "min": least, "max": most, "mean": mean, "values": values}


def _shown(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(_shown, value[:_VALUES_PRINTED])) + (" ..." if value[_VALUES_PRINTED:] else "")
    return f"{value:.5g}" if isinstance(value, float | np.floating) else "" if value is None else str(value)


def _save(results: Mapping[str, Array], path: Path) -> None:
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(file, next(iter(results.values())))
            return
        # np.savez would take an output named "file" or "allow_pickle" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, y in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, y)
