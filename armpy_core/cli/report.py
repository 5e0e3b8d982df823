"""`armpy report`: one file about this machine's devices, for a user to send to a backend's authors."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from armpy_core import tools
from armpy_core._files import replacing
from armpy_core.backend.discovery import plugins
from armpy_core.backend.opened import open_plugin
from armpy_core.cli import options as shared
from armpy_core.cli.output import as_json, progress_bar, say
from armpy_core.errors import ArmpyError, InputError
from armpy_core.graph import Graph
from armpy_core.ops import GraphBuilder

_FORMAT = 1
_RUNS = 10


def report(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.json")] = Path("armpy-report.json"),
    sample: Annotated[int, typer.Option(min=1, metavar="N", help="How many cases of the kit to run.")] = 40,
    backend: shared.BackendOption = None,
    option: shared.SettingOption = None,
    precision: shared.PrecisionOption = "float32",
) -> None:
    """Write a file with each backend's device, probes, a sample of the kit and timings. Nothing is sent."""
    from importlib.metadata import version

    installed = {plugin.name: f"{plugin.distribution} {plugin.version}" for plugin in plugins()}
    options, wanted = shared.parse_options(option), shared.parse_backends(backend)
    names = wanted or list(installed)
    if unknown := [name for name in (*names, *options) if name.partition(":")[0] not in installed]:
        raise InputError(f"there is no backend {unknown[0]!r} (installed: {', '.join(installed) or 'none'})")
    file = _File(output)
    file.content |= {
        "format": _FORMAT,
        "armpy-core": version("armpy-core"),
        "installed": installed,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": platform.platform(),
        "precision": precision,
        "backends": {},
    }
    for name in names:
        found = file.content["backends"][name] = {"options": options.get(name, {})}
        _examine(file, found, name, precision, sample)
        say(f"{name}: {found.get('kit', {}).get('summary') or '; '.join(found['errors'].values())}")
    file.save()
    say(f"Wrote {output}. Read it before you send it; it holds nothing of your models.")


class _File:
    """It is written before each step, so that a driver which ends the process leaves the step's name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.content: dict[str, Any] = {}

    def save(self, during: str = "") -> None:
        text = as_json(self.content | ({"ended during": during} if during else {}))
        # A compiler's messages name files in the user's folders.
        if (home := Path.home()).name:
            text = text.replace(as_json(str(home))[1:-1], "~")
        with replacing(self._path) as file:
            file.write(f"{text}\n".encode())


def _examine(file: _File, found: dict[str, Any], name: str, precision: str, sample: int) -> None:
    from armpy_core import testing

    options, errors = found["options"], found.setdefault("errors", {})

    @contextmanager
    def step(what: str) -> Iterator[None]:
        file.save(f"{name}: {what}")
        try:
            yield
        except InputError:
            raise
        except ArmpyError as error:
            errors[what] = str(error)

    with step("opening and probing"), closing(open_plugin(name, options, precision)) as opened:
        found |= {"device": opened.device.name, "devices": opened.devices()}
        found["details"] = opened.describe()
    if "device" not in found:
        return
    with step("the kit"), progress_bar(f"Checking {name}") as advance:

        def progress(case: str, done: int, total: int) -> None:
            file.save(f"{name}: the case {case}")
            advance(done, total)

        checked = testing.check(name, options, precision, sample=sample, progress=progress)
        found["kit"] = {"summary": checked.summary, "failed": list(map(asdict, checked.failed))}
    timings = found["seconds"] = {}
    with progress_bar(f"Timing {name}") as advance:
        for done, (layer, make) in enumerate(_LAYERS.items()):
            advance(done, len(_LAYERS))
            with step(f"timing {layer}"):
                timing = tools.bench(make(), [name], {name: options}, precision, runs=_RUNS)
                timings[layer] = {"compile": timing.compile, "median": timing.median, "min": timing.min}


def _layer(op: str, *shapes: tuple[int, ...], dtype: type = np.float32, **attrs: Any) -> Callable[[], Graph]:
    """Of two shapes the second is that of weights. A run includes copying the input and the result."""

    def make() -> Graph:
        b = GraphBuilder()
        operands = [
            b.input(f"x{i}", shape, dtype) for i, shape in enumerate(shapes) if len(shapes) != 2 or not i
        ]
        if len(shapes) == 2:
            weights = np.random.default_rng(0).integers(-9, 10, shapes[1])
            operands.append(b.constant(weights, np.float32 if dtype is np.float32 else np.int8))
        return b.build({"y": b.apply(op, *operands, **attrs)})

    return make


_PADS = ((1, 1), (1, 1))
_LAYERS: Mapping[str, Callable[[], Graph]] = {
    "one element": _layer("exp", (1,)),
    "4 MiB in and out": _layer("abs", (1 << 20,)),
    "product 512x1024x512": _layer("matmul", (512, 1024), (1024, 512)),
    "product 1x2048x2048": _layer("matmul", (1, 2048), (2048, 2048)),
    "product of bytes 128x512x128": _layer("matmul", (128, 512), (512, 128), dtype=np.uint8),
    "convolution 3x3 28x28x128": _layer("conv2d", (1, 28, 28, 128), (128, 3, 3, 128), pads=_PADS),
    "depthwise 3x3 56x56x144": _layer("conv2d", (1, 56, 56, 144), (144, 3, 3, 1), pads=_PADS, groups=144),
    "attention 12x256x64": _layer("attention", *[(1, 12, 256, 64)] * 3, scale=0.125),
}
