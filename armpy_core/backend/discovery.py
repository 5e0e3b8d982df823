"""Finds plugins and checks them, so that a bad one is set aside with its reason and harms no other."""

from __future__ import annotations

import inspect
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path

import pluggy

from armpy_core.backend import hooks
from armpy_core.backend.contract import BackendInfo
from armpy_core.backend.fingerprints import digest_of_files
from armpy_core.errors import BackendError

ENTRY_POINT_GROUP = "armpy"
NAME_RULE = "a backend's name is letters and digits, joined by '_' or '-', and starts with a letter"


@dataclass(eq=False)
class Plugin:
    """A backend that is installed or registered. Its code is imported on first use."""

    name: str
    distribution: str
    version: str
    load: Callable[[], object]
    conflict: str = ""

    @cached_property
    def manager(self) -> pluggy.PluginManager:
        """A manager that holds this plugin alone, so that no other can answer in its place."""
        if self.conflict:
            raise BackendError(self.conflict)
        try:
            implementation = self.load()
        except (Exception, SystemExit) as error:
            raise BackendError(f"it fails to import: {type(error).__name__}: {error}") from error
        manager, info = _checked(implementation)
        if info.name != self.name:
            raise BackendError(f"its entry point is named {self.name!r}, but it calls itself {info.name!r}")
        return manager

    @property
    def is_default(self) -> bool:
        """Whether it is tried when no backend is named. A broken one is, so that its fault is reported."""
        try:
            return not self.manager.hook.armpy_backend().only_when_named
        except BackendError:
            return True

    @cached_property
    def revision(self) -> str:
        """The version, and a digest of the Python sources: an author changes those, and not the number."""
        implementation = self.manager.get_plugin(self.name)
        module = inspect.getmodule(implementation.armpy_backend)  # type: ignore[union-attr]
        source = Path(getattr(module, "__file__", None) or "")
        if not (module and source.is_file()):
            return self.version
        paths = sorted(source.parent.rglob("*.py")) if module.__package__ else [source]
        return f"{self.version}+{digest_of_files(paths)}"


_registered: dict[str, Plugin] = {}
_registering = threading.Lock()


def plugin_of(implementation: object) -> Plugin:
    """The plugin for a module or an object with hook implementations."""
    try:
        _, info = _checked(implementation)
    except BackendError as error:
        raise BackendError(f"{implementation!r} is not a usable backend: {error}") from error.__cause__
    return Plugin(info.name, "registered in code", "", lambda: implementation)


def register(implementation: object) -> Callable[[], None]:
    """Add a backend without installing it. Calling the result removes it again."""
    plugin = plugin_of(implementation)
    with _registering:
        if any(other.name == plugin.name for other in plugins()):
            raise BackendError(f"the backend name {plugin.name!r} is taken")
        _registered[plugin.name] = plugin

    def unregister() -> None:
        if _registered.get(plugin.name) is plugin:
            del _registered[plugin.name]

    return unregister


def is_valid_name(name: object) -> bool:
    """Such a name also serves in the names of a module and a distribution."""
    return isinstance(name, str) and bool(re.fullmatch(r"[A-Za-z]([-_]?[A-Za-z0-9])*", name))


def plugins() -> list[Plugin]:
    """All plugins by name. Of several with one name, the first has it."""
    return sorted([*_installed(), *_registered.values()], key=lambda plugin: plugin.name)


@cache
def _installed() -> list[Plugin]:
    from importlib.metadata import entry_points

    found = []
    for point in entry_points(group=ENTRY_POINT_GROUP):
        assert point.dist
        found.append(Plugin(point.name, point.dist.name or point.name, point.dist.version, point.load))

    # A name belongs to the distribution that is named after it, so that a newcomer cannot displace that.
    def claim(plugin: Plugin) -> tuple[str, bool, str]:
        namesake = f"armpy-{plugin.name}".replace("_", "-") == plugin.distribution.lower().replace("_", "-")
        return plugin.name, not namesake, plugin.distribution

    found.sort(key=claim)
    owners: dict[str, Plugin] = {}
    for plugin in found:
        if (owner := owners.setdefault(plugin.name, plugin)) is not plugin:
            plugin.conflict = f"the name {plugin.name!r} is taken by {owner.distribution}"
    return found


def _checked(implementation: object) -> tuple[pluggy.PluginManager, BackendInfo]:
    # The version comes first: a plugin for a newer API may have hooks that look like mistakes here.
    info = _introduction(implementation)
    if info.api_version > hooks.API_VERSION:
        raise BackendError(
            f"it needs backend API {info.api_version}, but this armpy-core has {hooks.API_VERSION}: "
            "upgrade armpy-core"
        )
    manager = pluggy.PluginManager("armpy")
    manager.add_hookspecs(hooks)
    specified = list(vars(manager.hook))
    try:
        manager.register(implementation, info.name)
    except Exception as error:
        raise BackendError(f"its hooks do not match the specification: {error}") from error
    _require_known_hooks(implementation, manager, specified)
    for name, caller in vars(manager.hook).items():
        if name in hooks.REQUIRED_HOOKS and not caller.get_hookimpls():
            raise BackendError(f"it lacks the hook {name}")
        for hook in caller.get_hookimpls():
            for argument in inspect.signature(hook.function).parameters.values():
                if argument.default is not argument.empty or argument.kind is argument.KEYWORD_ONLY:
                    raise BackendError(
                        f"argument {argument.name!r} of {name} has a default or is keyword-only, "
                        "so it would never get its value"
                    )
    return manager, info


def _require_known_hooks(implementation: object, manager: pluggy.PluginManager, specified: list[str]) -> None:
    """pluggy would never call a hook that is misspelt or lacks its decorator, and would not say so."""
    implemented = {
        name: each for name, caller in vars(manager.hook).items() for each in caller.get_hookimpls()
    }
    functions = (name for name in dir(implementation) if name.startswith("armpy_"))
    for name in [*implemented, *functions]:
        if name in implemented and (name in specified or implemented[name].optionalhook):
            continue
        if name in specified:
            raise BackendError(f"{name} lacks the @hookimpl decorator")
        if name in implemented or inspect.isroutine(inspect.getattr_static(implementation, name, None)):
            (nearest,) = get_close_matches(name, specified, 1, 0)
            raise BackendError(f"there is no hook {name}: did you mean {nearest}?")


def _introduction(implementation: object) -> BackendInfo:
    introduce = getattr(implementation, "armpy_backend", None)
    if introduce is None:
        raise BackendError("it lacks the hook armpy_backend")
    try:
        info = introduce()
    except (Exception, SystemExit) as error:
        raise BackendError(f"armpy_backend failed: {type(error).__name__}: {error}") from error
    if not (isinstance(info, BackendInfo) and isinstance(info.api_version, int)):
        raise BackendError(f"armpy_backend must return a BackendInfo(name, api_version), not {info!r}")
    if not is_valid_name(info.name):
        raise BackendError(f"{NAME_RULE}, unlike {info.name!r}")
    return info
