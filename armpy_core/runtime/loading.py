"""Reads a model, opens backends for it, and makes the network."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from armpy_core.backend.discovery import plugin_of, plugins
from armpy_core.backend.opened import HOW_TO_INSTALL, Backend, open_backend
from armpy_core.backend.replacement import release_all
from armpy_core.errors import BackendError, FallbackWarning, InputError, cannot_run
from armpy_core.graph import Graph
from armpy_core.readers import read
from armpy_core.runtime.engine import Engine
from armpy_core.runtime.network import Network

if TYPE_CHECKING:
    import onnx


def load(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto | Graph,
    backends: Sequence[str | object] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    precision: str = "float32",
    *,
    signature: str | None = None,
    keep_state: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Network:
    """Load an ONNX or TFLite model, or a Graph.

    `backends` are names or plugin objects in order of preference, and no other is used. By default every
    usable backend takes part, the fastest first. `options` has each backend's options under its name.
    `precision="float16"` lets backends store float32 tensors in half their size.
    `signature` picks one of a TFLite file's. `keep_state` carries its variable tensors from run to run.
    `progress(done, total)` is called as workloads are compiled, now and for each new input shape.
    """
    parsed = read(model, signature)
    opened: list[Backend] = []
    try:
        _open_all(opened, backends, {} if options is None else options, precision)
        engine = Engine(parsed, opened, keep_state, progress, warn_of_fallback=backends is None)
    except BaseException:
        release_all(backend.close for backend in opened)
        raise
    try:
        network = Network(engine)
        if parsed.unsupported:
            raise cannot_run(parsed.unsupported)
    except BaseException:
        engine.close()
        raise
    return network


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
    names = [each if isinstance(each, str) else plugin_of(each).name for each in wanted or installed]
    if len(set(names)) < len(names):
        raise InputError(f"a backend is listed twice in {names}: name the second 'NAME:LABEL'")
    if unknown := [name for name in options if name not in names and name not in installed]:
        raise InputError(f"there are options for {unknown[0]!r}, which is no backend")

    failures = []
    for name, backend in zip(names, wanted or installed, strict=True):
        try:
            opened.append(open_backend(backend, options.get(name), precision))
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
        warnings.warn(message, FallbackWarning, stacklevel=3)
