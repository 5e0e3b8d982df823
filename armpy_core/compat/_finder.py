"""Answers Python's import system with the drop-ins, under the names of the original runtimes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module, metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_ONNXRUNTIME = ("onnxruntime", "_ort_errors")
# Each module, and those of this package whose exports it has.
SERVED: dict[str, tuple[str, ...]] = {
    "onnxruntime": ("onnxruntime",),
    "onnxruntime.backend": ("_ort_backend",),
    "onnxruntime.backend.backend": ("_ort_backend",),
    "onnxruntime.capi": (),
    "onnxruntime.capi._pybind_state": _ONNXRUNTIME,
    "onnxruntime.capi.onnxruntime_inference_collection": ("onnxruntime",),
    "onnxruntime.capi.onnxruntime_pybind11_state": _ONNXRUNTIME,
    "ai_edge_litert": (),
    "ai_edge_litert.interpreter": ("litert",),
    "tflite_runtime": (),
    "tflite_runtime.interpreter": ("litert",),
}
# The releases whose interfaces the drop-ins follow. Libraries ask, to know what they may call.
VERSIONS = {"onnxruntime": "1.32.0", "ai_edge_litert": "2.4.1", "tflite_runtime": "2.14.0"}
PACKAGES = frozenset(VERSIONS)
# A process that `multiprocessing` spawns inherits sys.path but no finder, so modules there install one.
WORKERS_FOLDER = str(Path(__file__).with_name("_workers"))


class Finder:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in SERVED:
            return None
        loader: Any = self
        spec = ModuleSpec(name, loader, origin=__file__, is_package=bool(_children(name, list(SERVED))))
        spec.has_location = True
        if name in PACKAGES:
            # The original's tools, such as onnxruntime.quantization, stay within reach.
            original = PathFinder.find_spec(name, [folder for folder in sys.path if folder != WORKERS_FOLDER])
            folders = original and original.submodule_search_locations
            spec.submodule_search_locations = list(folders or [os.path.join(WORKERS_FOLDER, name)])
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        name, namespace = module.__name__, vars(module)
        for source in (import_module(f"armpy_core.compat.{each}") for each in SERVED[name]):
            namespace.update({export: getattr(source, export) for export in source.__all__})
        if name in PACKAGES:
            namespace["__version__"] = VERSIONS[name]
        for child in _children(name, list(sys.modules)):
            namespace[child] = sys.modules[f"{name}.{child}"]

        def missing(attribute: str) -> ModuleType:
            # Programs reach onnxruntime.capi without importing it, since the original does that itself.
            if f"{name}.{attribute}" in SERVED:
                return import_module(f"{name}.{attribute}")
            raise AttributeError(f"module {name!r} is armpy's drop-in, which has no {attribute!r}")

        namespace["__getattr__"] = missing

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        """For a library that asks by name whether a runtime is installed, when it is not."""
        name = ((context and context.name) or "").lower().replace("-", "_")
        if name in PACKAGES and not any(metadata.MetadataPathFinder.find_distributions(context)):
            yield _Distribution(name)


class _Distribution(metadata.Distribution):
    def __init__(self, package: str) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        text = f"Metadata-Version: 2.1\nName: {self._package}\nVersion: {VERSIONS[self._package]}\n"
        return text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(WORKERS_FOLDER, path)


def _children(package: str, names: Sequence[str]) -> list[str]:
    return [child for parent, _, child in (name.rpartition(".") for name in names) if parent == package]
