"""How a binding's arrays reach the backends: straight into one execution, or by copying through stages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from armpy_core.backend.contract import Import
from armpy_core.backend.replacement import Change
from armpy_core.errors import BindError
from armpy_core.graph import Array, TensorInfo
from armpy_core.runtime.engine import Engine
from armpy_core.runtime.links import Link, copying_link, import_obstacle, imported_link, worst_mode
from armpy_core.runtime.stages import Stage
from armpy_core.runtime.wiring import Key, Socket, Wiring


class Direct:
    """For a model that is one stage."""

    def __init__(self, stage: Stage, infos: Mapping[str, TensorInfo], may_copy: bool) -> None:
        self.infos = {(name, False): info for name, info in infos.items()}
        self.infos.update({(name, True): y.info for name, y in stage.plan.graph.outputs.items()})
        self._stage, self._may_copy = stage, may_copy
        self._execution = stage.take()

    @property
    def arrays(self) -> Mapping[Key, Any]:
        return self._execution.wiring.state.arrays

    def replace(self, arrays: Mapping[Key, Any]) -> None:
        def prepare(before: Wiring, change: Change) -> Wiring:
            bound = {**before.arrays, **arrays}
            links = {}
            for key, array in arrays.items():
                overlapped = _require_own_memory(key, bound)
                for socket in self._execution.memory.sockets.get(key, ()):
                    links[socket] = self._link(socket, array, overlapped, change)
            _require_own_regions(links, {**before.links, **links})
            return before.rewired(self._stage.plan, arrays, links, change)

        self._execution.wiring.replace(prepare)

    def run(self) -> dict[str, Array]:
        indices = {name: self._on_host(name) for name, _, _ in self._stage.input_checks}
        return self._stage.run(self._execution, indices)

    def explain(self, name: str) -> tuple[str, str]:
        """The mode, which is the worst of all links under that name, and the reason."""
        links = [link for socket, link in self._execution.wiring.state.links.items() if socket.name == name]
        if not links:
            return "shared", "no workload reads or writes it"
        return worst_mode(links), "; ".join(dict.fromkeys(link.reason for link in links))

    def close(self) -> None:
        self._execution.close()

    def _link(self, socket: Socket, array: Any, overlapped: str | None, change: Change) -> Link:
        backend, allocator, on_host = socket.backend, socket.allocator, isinstance(array, np.ndarray)
        answer: Import | str
        if not backend.can_reconfigure:
            answer = "it cannot reconfigure its workloads"
        elif not on_host:
            answer = backend.import_foreign(allocator, array, socket.info, socket.is_output)
        elif overlapped and not backend.on_host:
            answer = f"the array overlaps input {overlapped!r}"
        else:
            answer = import_obstacle(array) or backend.import_memory(allocator, array, socket.is_output)
        if isinstance(answer, Import):
            link = imported_link(answer, backend.name, array, socket.is_output)
            change.made.append(link.release)
            return link
        reason = f"{backend.name}: {answer}"
        if not on_host:
            raise BindError(f"{socket.name!r} is not in host memory, and cannot be imported ({reason})")
        if not self._may_copy:
            raise BindError(f"{socket.name!r} would have to be copied ({reason})")
        return copying_link(allocator, socket.own, array, socket.is_output, reason)

    def _on_host(self, name: str) -> Array:
        array = self.arrays[name, False]
        if isinstance(array, np.ndarray):
            return array
        info = self.infos[name, False]
        copy = np.zeros(info.shape, info.dtype)
        for socket in self._execution.memory.sockets.get((name, False), ())[:1]:
            link = self._execution.wiring.state.links[socket]
            with socket.backend.blame(f"to read {name!r}"):
                if link.transfer:
                    link.transfer()
                socket.allocator.read(link.handle, copy)
                socket.allocator.finish()
        return copy


class Staged:
    """For a model whose plan depends on its data, so that its arrays cannot be tied to workloads."""

    def __init__(self, engine: Engine, infos: Mapping[str, TensorInfo], may_copy: bool, reason: str) -> None:
        if not may_copy:
            raise BindError(f"the arrays would have to be copied: {reason}")
        self.infos = {(name, False): info for name, info in infos.items()}
        self.arrays: Mapping[Key, Any] = {}
        self._engine, self._reason = engine, reason

    def replace(self, arrays: Mapping[Key, Any]) -> None:
        bound = {**self.arrays, **arrays}
        for key, array in arrays.items():
            if not isinstance(array, np.ndarray):
                raise BindError(f"{key[0]!r} must be in host memory: {self._reason}")
            _require_own_memory(key, bound)
        self.arrays = bound

    def run(self) -> dict[str, Array]:
        results = self._engine.run({name: x for (name, is_output), x in self.arrays.items() if not is_output})
        outputs = {name: y for (name, is_output), y in self.arrays.items() if is_output}
        for name, y in outputs.items():
            if y.shape != results[name].shape:
                raise BindError(f"output {name!r} came out as {results[name].shape}, not as bound {y.shape}")
        for name, y in outputs.items():
            y[...] = results[name]
        return results

    def explain(self, name: str) -> tuple[str, str]:
        return "copied", self._reason

    def close(self) -> None:
        self.arrays = {}


def _require_own_memory(key: Key, bound: Mapping[Key, Any]) -> str | None:
    """An output may overlap nothing. The result is another input that the input `key` overlaps."""
    array, overlapped = bound[key], None
    for other_key, other in bound.items():
        if other_key == key or not (isinstance(array, np.ndarray) and isinstance(other, np.ndarray)):
            continue
        if np.may_share_memory(array, other) and np.shares_memory(array, other):
            if key[1] or other_key[1]:
                raise _overlap(key[0], other_key[0])
            overlapped = other_key[0]
    return overlapped


def _require_own_regions(new: Mapping[Socket, Link], links: Mapping[Socket, Link]) -> None:
    """The same for arrays in device memory, whose place only their backend knows."""
    for socket, link in new.items():
        if not (region := link.imported and link.imported.region):
            continue
        for other, other_link in links.items():
            theirs = other_link.imported and other_link.imported.region
            if other is socket or not theirs or not (socket.is_output or other.is_output):
                continue
            if theirs[0] == region[0] and max(theirs[1], region[1]) < min(theirs[2], region[2]):
                raise _overlap(socket.name, other.name)


def _overlap(name: str, other: str) -> BindError:
    return BindError(f"{name!r} and {other!r} overlap, and an output needs its own memory")
