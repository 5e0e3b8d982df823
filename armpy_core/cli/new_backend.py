"""`armpy new-backend`: a small package to start a backend from."""

import shlex
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from armpy_core.backend.discovery import NAME_RULE, is_valid_name, plugins
from armpy_core.cli.output import say
from armpy_core.errors import InputError


def new_backend(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What users will call the backend.")],
    folder: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Default: ./armpy-NAME.")
    ] = None,
    engine: Annotated[
        bool, typer.Option("--engine", help="One that compiles whole subgraphs, not a table of kernels.")
    ] = False,
) -> None:
    """Write a backend package that installs, passes `armpy check` and runs matrix products."""
    if not is_valid_name(name):
        raise InputError(f"{NAME_RULE}, unlike {name!r}")
    module = _module_of(name)
    # pip would replace the package of a backend whose name differs only in case, '-' or '_'.
    owners = {_module_of(plugin.name): plugin.distribution for plugin in plugins()}
    if owner := (owners | {"armpy_core": "armpy-core"}).get(module):
        raise InputError(f"the name {name!r} is taken by {owner}")
    distribution = module.replace("_", "-")
    folder = folder or Path(distribution)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is not an empty folder")

    folder.mkdir(parents=True, exist_ok=True)
    code, libraries = ("engine.py", '"onnx>=1.19"') if engine else ("backend.py", '"numpy>=2.0"')
    targets = {"pyproject.toml": "pyproject.toml", code: f"{module}.py", "README.md": "README.md"}
    for source, target in targets.items():
        template = Template((files("armpy_core.cli") / "templates" / f"{source}.template").read_text("utf-8"))
        text = template.substitute(name=name, module=module, distribution=distribution, libraries=libraries)
        (folder / target).write_text(text, "utf-8")
    path = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    say(f"Wrote {folder / module}.py and its package. Next:\n\n  pip install -e {path}\n  armpy check {name}")


def _module_of(name: str) -> str:
    return f"armpy_{name.lower().replace('-', '_')}"
