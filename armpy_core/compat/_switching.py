"""Makes a whole program import the drop-ins in place of the runtimes."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from importlib import import_module
from types import ModuleType
from typing import Any

from armpy_core._defaults import FLOAT32
from armpy_core.compat._finder import PACKAGES, SERVED, WORKERS_FOLDER, Finder
from armpy_core.compat._networks import Choice, installed

_CHOICE_FOR_WORKERS = "ARMPY_INSTALLED"

_finder = Finder()
# The originals' modules that were imported before the switch.
_set_aside: dict[str, ModuleType] = {}


def install(
    backends: Sequence[str | object] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    precision: str = FLOAT32,
) -> Callable[[], None]:
    """Run `onnxruntime`, `ai_edge_litert.interpreter` and `tflite_runtime.interpreter` on armpy from now on.

    Call it before importing the libraries that use them. The arguments are those of `armpy.load`.
    Returns a function that undoes it. Sessions and interpreters that exist by then stay on armpy.
    """
    choice = Choice(copy(backends), {} if options is None else copy(options), precision)
    if backends is not None or options is not None or precision != "float32":
        # Left to the first model, a mistake would show inside a library, which may swallow it.
        choice.usable_backends()
    if not installed and (holders := _holders_of_originals()):
        warnings.warn(
            f"these modules have imported a runtime already, and keep it: {', '.join(holders)}. "
            "Call armpy_core.compat.install() before importing them",
            stacklevel=2,
        )
    return _install(choice)


def install_in_worker(package: str) -> None:
    """Called while a process that `multiprocessing` has started imports `package` from WORKERS_FOLDER."""
    del sys.modules[package]
    _install(Choice(**json.loads(os.environ.get(_CHOICE_FOR_WORKERS, "{}"))))
    import_module(package)


def _install(choice: Choice) -> Callable[[], None]:
    if not installed:
        _switch()
    installed.append(choice)
    _tell_workers()

    def undo() -> None:
        if any(each is choice for each in installed):
            installed[:] = [each for each in installed if each is not choice]
            _tell_workers()
            if not installed:
                _switch_back()

    return undo


def _switch() -> None:
    _set_aside.update(_modules_of_runtimes())
    for name in SERVED:
        sys.modules.pop(name, None)
    sys.meta_path.insert(0, _finder)
    sys.path.insert(0, WORKERS_FOLDER)


def _switch_back() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _finder]
    sys.path[:] = [folder for folder in sys.path if folder != WORKERS_FOLDER]
    # The originals' own tools go too, if they were imported over the drop-ins.
    for name in _modules_of_runtimes():
        del sys.modules[name]
    sys.modules.update(_set_aside)
    _set_aside.clear()


def _tell_workers() -> None:
    if installed:
        # A plugin object or a context arrives as its name, which a worker then refuses with an error.
        named = {key: x for key, x in vars(installed[-1]).items() if x is not FLOAT32}
        os.environ[_CHOICE_FOR_WORKERS] = json.dumps(named, default=_as_json)
    else:
        os.environ.pop(_CHOICE_FOR_WORKERS, None)


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, set | frozenset) else str(value)


def _modules_of_runtimes() -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] in PACKAGES}


def _holders_of_originals() -> list[str]:
    """The packages that have a global name for one of the originals, or for its session or interpreter."""
    modules = [module for name in SERVED if (module := sys.modules.get(name))]
    if not modules:
        return []
    classes = [vars(module).get(name) for module in modules for name in ("InferenceSession", "Interpreter")]
    originals = {id(each) for each in (*modules, *classes) if each}
    holders = {
        name.partition(".")[0]
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and not originals.isdisjoint(map(id, [*vars(module).values()]))
    }
    return sorted(holders - PACKAGES)
