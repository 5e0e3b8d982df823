"""`armpy backends`: every plugin, and whether it works."""

from contextlib import closing
from dataclasses import dataclass, field

import typer

from armpy_core.backend.discovery import Plugin, plugins
from armpy_core.backend.opened import HOW_TO_INSTALL, Backend
from armpy_core.cli.options import JsonOption
from armpy_core.cli.output import complain, print_json, say
from armpy_core.errors import ArmpyError


@dataclass
class _Status:
    name: str
    distribution: str
    version: str
    usable: bool = False
    device: str | None = None
    devices: list[str] = field(default_factory=list)
    problem: str | None = None


def backends(json: JsonOption = False) -> None:
    """List each backend with its version, devices and status. Exits 0 if at least one works."""
    statuses = [_try(plugin) for plugin in plugins()]
    if json:
        print_json(statuses)
    else:
        for status in statuses:
            _print(status)
    if not any(status.usable for status in statuses):
        complain("error", f"no backend is usable. Try {HOW_TO_INSTALL}.")
        raise typer.Exit(1)


def _try(plugin: Plugin) -> _Status:
    status = _Status(plugin.name, plugin.distribution, plugin.version)
    try:
        with closing(Backend(plugin, plugin.name, {}, "float32")) as backend:
            status.usable, status.device = True, backend.device.name
            status.devices = backend.devices()
    except ArmpyError as error:
        status.problem = str(error).removeprefix(f"backend {plugin.name!r} is unusable: ")
    return status


def _print(status: _Status) -> None:
    verdict, style = ("usable", "bold") if status.usable else ("unusable", "bold red")
    origin = f"{status.distribution} {status.version}".strip()
    say(f"{status.name} ({origin}): {verdict}", style)
    if status.usable:
        say(f"  opens: {status.device}")
    if len(status.devices) > 1:
        for device in status.devices:
            say(f"  device: {device}")
    for line in (status.problem or "").splitlines():
        say(f"  {line}")
