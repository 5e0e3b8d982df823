"""Turns an engine's subgraphs into programs, compiling each only if no network or process has before."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from armpy_core.backend.fingerprints import fingerprint
from armpy_core.backend.store import Store
from armpy_core.errors import ArmpyError
from armpy_core.graph import Graph

_Load = Callable[[bytes], object]
_log = logging.getLogger("armpy")


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """What `armpy_load` made of a subgraph's bytes. It lives as long as a plan has that subgraph."""

    fingerprint: str
    loaded: object
    was_stored: bool

    def __repr__(self) -> str:
        return f"{self.fingerprint[:12]}, {'from the store' if self.was_stored else 'compiled now'}"


class Programs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._living: WeakValueDictionary[str, Program] = WeakValueDictionary()
        self._making = threading.Lock()

    def of(self, graph: Graph, compile: Callable[[], bytes | str], load: _Load) -> Program | str:
        """The program, or the compiler's reason for refusing, which is stored as its bytes would be."""
        key = fingerprint(graph)
        with self._making:
            answer = self._living.get(key) or self._stored(key, load)
            if answer is None:
                with self._store.turn(key):
                    answer = self._stored(key, load) or self._compiled(key, compile(), load)
            if isinstance(answer, Program):
                self._living[key] = answer
            return answer

    def _stored(self, key: str, load: _Load) -> Program | str | None:
        if (compiled := self._store.get(f"subgraph {key}")) is not None:
            try:
                return Program(key, load(compiled), was_stored=True)
            except ArmpyError as error:
                _log.info("a stored subgraph will be compiled anew: %s", error)
        refusal = self._store.get(f"refusal {key}")
        return refusal.decode("utf-8", "replace") if refusal else None

    def _compiled(self, key: str, compiled: bytes | str, load: _Load) -> Program | str:
        if isinstance(compiled, str):
            reason = compiled or "it gave no reason"
            self._store.put(f"refusal {key}", reason.encode("utf-8", "replace"))
            return reason
        self._store.put(f"subgraph {key}", compiled)
        return Program(key, load(compiled), was_stored=False)
