"""Turns a command's INPUT arguments into arrays."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from armpy_core.cli.images import Normalization, image_array, read_image
from armpy_core.cli.options import parse_shapes
from armpy_core.errors import InputError
from armpy_core.graph import Array, TensorInfo
from armpy_core.runtime.network import Network
from armpy_core.tools.samples import fix_shapes, random_inputs

_NUMPY_SUFFIXES = (".npy", ".npz")


def sample_inputs(
    network: Network,
    arguments: Sequence[str] | None,
    shapes: Sequence[str] | None,
    normalization: Normalization | None = None,
) -> dict[str, Array]:
    """The inputs that `arguments` give, and random values for the others. `shapes` are those of --shape."""
    return random_inputs(
        network, parse_shapes(shapes), read_inputs(network, arguments, shapes, normalization)
    )


def read_inputs(
    network: Network,
    arguments: Sequence[str] | None,
    shapes: Sequence[str] | None,
    normalization: Normalization | None = None,
) -> dict[str, Array]:
    """Files without a name go to the inputs that are left, in the model's order."""
    inputs = network.inputs
    known_shapes = fix_shapes(network, parse_shapes(shapes), {})
    named: dict[str, Any] = {}
    unnamed = []
    for argument in arguments or ():
        name, source = _split(argument, inputs)
        for key, value in _read(source, name).items():
            if key is None:
                unnamed.append(value)
            elif key in named:
                raise InputError(f"input {key!r} is given twice")
            else:
                named[key] = value
    left = [name for name in inputs if name not in named]
    if len(unnamed) > len(left):
        raise InputError(f"there are more files than inputs: the model takes {', '.join(map(repr, inputs))}")
    named.update(zip(left, unnamed, strict=False))

    images = [name for name, value in named.items() if isinstance(value, Path)]
    if normalization and not images:
        raise InputError("--mean, --scale and --bgr apply to images, and no input is one")
    for name in images:
        shape = known_shapes.get(name, ())
        info = TensorInfo(shape, inputs[name].dtype, inputs[name].quantization)
        named[name] = image_array(read_image(named[name]), name, info, normalization or Normalization())
    return named


def _split(argument: str, names: Collection[str]) -> tuple[str | None, str]:
    """Both names and paths may hold "=", so an existing file or a known name decides where to cut."""
    if "=" not in argument or os.path.exists(argument):
        return None, argument
    known = [name for name in names if argument.startswith(f"{name}=")]
    name = max(known, key=len) if known else argument.partition("=")[0]
    source = os.path.expanduser(argument[len(name) + 1 :])
    if not known and os.path.exists(source) and not source.lower().endswith(_NUMPY_SUFFIXES):
        raise InputError(f"the model has no input {name!r}, only {', '.join(map(repr, names))}")
    return name, source


def _read(source: str, name: str | None) -> Mapping[str | None, Any]:
    """Arrays or numbers by name. An image stays a path until its input is known."""
    if name is not None and not os.path.exists(source):
        try:
            return {name: json.loads(source)}
        except ValueError:
            raise InputError(f"input {name!r}: {source!r} is neither a file nor numbers") from None
    path = Path(source)
    if path.suffix.lower() not in _NUMPY_SUFFIXES:
        return {name: path}
    arrays = _read_numpy(path)
    if len(arrays) == 1 and (name is not None or "arr_0" in arrays):
        return {name: next(iter(arrays.values()))}
    if name is None:
        return dict(arrays.items())
    if name not in arrays:
        raise InputError(f"{path} has no array {name!r}, only {', '.join(map(repr, arrays))}")
    return {name: arrays[name]}


def _read_numpy(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            return {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        # Damage shows as any error of the zip, zlib or header parser.
        except Exception as error:
            cause = (
                "it is no array of numbers, and pickles are never read" if "pickle" in str(error) else error
            )
            raise InputError(f"cannot read {path}: {cause}") from None
