"""Opens backends for a model."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armpy_core._progress import Progress
from armpy_core.backend.discovery import plugin_of, plugins
from armpy_core.backend.opened import HOW_TO_INSTALL, Backend, open_plugin
from armpy_core.backend.releasing import release_all
from armpy_core.errors import BackendError, FallbackWarning, InputError
from armpy_core.graph import TensorInfo
from armpy_core.readers.model import Model
from armpy_core.runtime.runner import Runner
from armpy_core.runtime.saving import seed
from armpy_core.runtime.settings import Settings, default_backends, named_in_environment


def open_runner(model: Model, settings: Settings, progress: Progress | None = None) -> Runner:
    """The runner has compiled nothing yet. The caller closes it."""
    opened: list[Backend] = []
    settings = settings.completed_by(model.saved)
    try:
        if settings.outputs is not None:
            model = _with_outputs(model, settings.outputs)
        wanted = settings.wanted_backends()
        _open_all(opened, wanted, settings.options, settings.precision)
        if model.saved:
            seed(opened, model.saved.compiled, model.label)
        return Runner(model, opened, settings.keep_state, progress, warn_of_fallback=not wanted)
    except BaseException:
        release_all([*(backend.close for backend in opened), model.close])
        raise


def open_beside(runner: Runner, settings: Settings, backend: str) -> Runner:
    """A second runner of the same model, on one backend. Close it before the first, which owns the model."""
    model = replace(runner.model, close=lambda: None, saved=None)
    return open_runner(model, replace(settings, backends=[backend], outputs=None))


def usable_backends(settings: Settings | None = None) -> list[str]:
    """The names of those that open, the fastest first. By default they get no options."""
    opened: list[Backend] = []
    try:
        wanted = (settings.backends or named_in_environment()) if settings else None
        settings = settings or Settings()
        _open_all(opened, wanted, settings.options, settings.precision)
        return [backend.name for backend in opened]
    finally:
        release_all(backend.close for backend in opened)


def _with_outputs(model: Model, names: Sequence[str]) -> Model:
    if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
        raise InputError(f"outputs is a list of at least one tensor name, not {names!r}")
    stored = {name: x.info for name, x in (*model.constants.items(), *model.defaults.items())}
    declared = {**stored, **model.inputs, **model.outputs}
    known = {*declared, *(name for call in model.calls for name in call.outputs if name)}
    for name in names:
        if name not in known and not model.unsupported:
            raise InputError(f"the model has no tensor {name!r}.{_tensor_hint(model, name, known)}")
    return replace(
        model,
        outputs={name: declared.get(name, TensorInfo((), np.float32)) for name in names},
        unranked=model.unranked | {name for name in names if name not in declared},
    )


def _tensor_hint(model: Model, name: str, known: set[str]) -> str:
    from difflib import get_close_matches

    if results := [y for call in model.calls if call.name == name for y in call.outputs if y]:
        return f" The node of that name computes {', '.join(map(repr, results))}."
    similar = get_close_matches(name, known)
    return f" Similar names: {', '.join(map(repr, similar))}." if similar else ""


def _open_all(
    opened: list[Backend],
    wanted: Sequence[str | object] | None,
    options: Mapping[str, Mapping[str, Any]],
    precision: str,
) -> None:
    if wanted is not None and (not isinstance(wanted, list | tuple) or not wanted):
        raise InputError(f"backends is a list of at least one name, such as ['cl', 'ref'], not {wanted!r}")
    if not isinstance(options, Mapping) or not all(isinstance(each, Mapping) for each in options.values()):
        raise InputError("options has a dict for each backend, such as {'cl': {'device': 'gpu'}}")
    installed = list(dict.fromkeys(plugin.name for plugin in plugins()))
    chosen = wanted or list(dict.fromkeys(default_backends()))
    names = [each if isinstance(each, str) else plugin_of(each).name for each in chosen]
    if len(set(names)) < len(names):
        raise InputError(f"a backend is listed twice in {names}: name the second 'NAME:LABEL'")
    if unknown := [name for name in options if name not in names and name not in installed]:
        raise InputError(f"there are options for {unknown[0]!r}, which is no backend")

    failures = []
    for name, backend in zip(names, chosen, strict=True):
        try:
            opened.append(open_plugin(backend, options.get(name), precision))
        except BackendError as error:
            if wanted or options.get(name):
                raise
            failures.append(str(error))
    if not opened:
        raise BackendError("\n".join([*failures, f"No backend is usable. Try {HOW_TO_INSTALL}."]))
    if wanted is None:
        opened.sort(key=lambda backend: -backend.device.speed)
    if failures:
        message = f"running on {', '.join(backend.name for backend in opened)}, because {'; '.join(failures)}"
        warnings.warn(message, FallbackWarning, stacklevel=5)
