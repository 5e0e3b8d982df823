"""Writes and reads saved networks: a model, its settings, and what its backends have compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, BinaryIO

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Graph
from armpy_core.readers.model import Compiled, Files, Model, Saved
from armpy_core.readers.saved import container
from armpy_core.readers.saved.container import Section, damage_as_model_error, require
from armpy_core.readers.saved.graphs import graph_of, graph_sections
from armpy_core.readers.storage import Buffer, Storage


def write_saved(file: BinaryIO, content: Files | Graph, saved: Saved) -> None:
    if isinstance(content, Graph):
        sections = graph_sections(content)
    else:
        sections = [("model", "", content.model), *(("weights", *each) for each in content.weights.items())]
    for number, compiled in enumerate(saved.compiled):
        sections += [("compiled", f"{number}/{name}", data) for name, data in compiled.entries.items()]
    sections += [("trace", *each) for each in saved.traces.items()]
    settings = {name: getattr(saved, name) for name in ("precision", "signature", "keep_state", "outputs")}
    backends = [dict(compiled.identity) for compiled in saved.compiled]
    container.write(file, {"settings": settings, "backends": backends}, sections)


def read_saved(file: Storage, label: str, read_model: Callable[[Storage | Graph, Saved], Model]) -> Model:
    """`read_model` is given the model inside, as a Graph or as a file of its own."""
    with container.checked(file, label) as (fields, sections):
        inside, saved = _parts(file, label, fields, sections)
        return replace(read_model(inside, saved), saved=saved, close=file.close)


def _parts(
    file: Storage, label: str, fields: Mapping[str, Any], sections: Sequence[Section]
) -> tuple[Storage | Graph, Saved]:
    by_kind: dict[str, dict[str, Section]] = {}
    for section in sections:
        by_kind.setdefault(section.kind, {})[section.name] = section
    with damage_as_model_error(label):
        compiled = [
            Compiled(_texts(identity), _Entries(file, by_kind.get("compiled", {}), f"{number}/"))
            for number, identity in enumerate(fields["backends"])
        ]
        traces = _Entries(file, by_kind.get("trace", {}), "")
        saved = _saved(fields["settings"], compiled)._replace(traces=traces)
        if "graph" not in by_kind:
            return _ModelInside(file, by_kind["model"][""], by_kind.get("weights", {})), saved
        text = _data(file, by_kind["graph"][""]).tobytes()
        return graph_of(text, lambda name: _data(file, by_kind["constant"][name])), saved


def _saved(settings: Mapping[str, Any], compiled: Sequence[Compiled]) -> Saved:
    saved = Saved(compiled, *(settings[name] for name in ("precision", "signature", "keep_state", "outputs")))
    outputs = saved.outputs
    require(saved.precision in ("float32", "float16"), f"its precision is {saved.precision!r}")
    require(isinstance(saved.signature, str | None) and type(saved.keep_state) is bool, "a setting is amiss")
    require(outputs is None or (type(outputs) is list and {*map(type, outputs)} == {str}), "it lacks outputs")
    return saved


def _texts(identity: Any) -> dict[str, str]:
    require("backend" in identity and {*map(type, identity.values())} == {str}, "a backend is amiss")
    return dict(identity)


def _data(file: Storage, section: Section) -> Array:
    return file.read(section.offset, section.size)


class _Entries(Mapping[str, bytes]):
    """A backend's compiled bytes, or the traces. Each is read when it is wanted."""

    def __init__(self, file: Storage, sections: Mapping[str, Section], prefix: str) -> None:
        self._file = file
        self._sections = {
            x.name.removeprefix(prefix): x for x in sections.values() if x.name.startswith(prefix)
        }

    def __getitem__(self, name: str) -> bytes:
        return _data(self._file, self._sections[name]).tobytes()

    def __iter__(self) -> Iterator[str]:
        return iter(self._sections)

    def __len__(self) -> int:
        return len(self._sections)


class _ModelInside:
    """The Storage of an ONNX or TFLite file that lies in a section, with its weight files in others."""

    def __init__(self, file: Storage, section: Section, weights: Mapping[str, Section]) -> None:
        self._file = file
        self.neighbours = {location: _ModelInside(file, each, {}) for location, each in weights.items()}
        self.start, self.size = section.offset, section.size

    def read(self, offset: int, size: int) -> Array:
        return self._file.read(offset, size)

    def beside(self, location: str) -> Storage:
        if location not in self.neighbours:
            raise ModelError(f"the saved network lacks the weight file {location!r}")
        return self.neighbours[location]

    def files(self) -> Files:
        weights = {location: each.files().model for location, each in self.neighbours.items()}
        return Files(self.read(self.start, self.size).tobytes(), weights)

    def mapped(self) -> AbstractContextManager[Buffer]:
        return self._file.mapped()

    def close(self) -> None:
        self._file.close()
