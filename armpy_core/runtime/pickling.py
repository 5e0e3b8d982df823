"""What the pickle of a Network holds: the parts of a saved network, and its backends and options.

It is a stored format. Release 0.1.0 writes no "compiled", and passes over it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from armpy_core.errors import ModelError
from armpy_core.graph import Graph
from armpy_core.readers.model import Compiled, Files
from armpy_core.readers.packed_graphs import pack_graph, unpack_graph
from armpy_core.runtime.settings import Settings

VERSION = 1


def pack(content: Files | Graph, compiled: Sequence[Compiled], settings: Settings) -> dict[str, Any]:
    """Python's and NumPy's own types alone, so that no class of ours is part of the format."""
    state = {
        "version": VERSION,
        "settings": dict(vars(settings)),
        "compiled": [(dict(identity), dict(entries)) for identity, entries in compiled if entries],
    }
    if isinstance(content, Graph):
        return state | {"graph": pack_graph(content)}
    return state | {"model": content.model, "weights": dict(content.weights)}


def unpack(state: Mapping[str, Any]) -> tuple[Files | Graph, list[Compiled], Settings]:
    if state["version"] != VERSION:
        raise ModelError(
            f"this Network was pickled in format {state['version']}, but this armpy-core reads format "
            f"{VERSION}: install the same armpy-core on both sides"
        )
    content = unpack_graph(state["graph"]) if "graph" in state else Files(state["model"], state["weights"])
    return content, [Compiled(*each) for each in state.get("compiled", ())], Settings(**state["settings"])
