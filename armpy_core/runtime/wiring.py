"""The part of an execution that a replacement changes: what its inputs and outputs are plugged into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from armpy_core.backend.contract import Allocator, Handle
from armpy_core.backend.replacement import Change, Configured, Release
from armpy_core.graph import TensorInfo
from armpy_core.runtime.links import Link
from armpy_core.runtime.plan import Plan, Port

# A name, and whether it is an output's: an input and an output may have the same.
Key: TypeAlias = tuple[str, bool]


class Slot(NamedTuple):
    """`place` counts through the inputs of the step's node, and then through its outputs."""

    step: int
    place: int
    info: TensorInfo


class Socket:
    """A port in one execution: memory of its own, and the slots of workloads that point at the port."""

    def __init__(self, port: Port, allocator: Allocator, own: Handle) -> None:
        self.name, self.is_output, self.backend, self.root, self.info = port
        self.allocator = allocator
        self.own = own
        self.slots: list[Slot] = []


class Wiring(NamedTuple):
    """Never changed, only replaced. `workloads` has those that touch a port, by their step."""

    arrays: Mapping[Key, Any]
    links: Mapping[Socket, Link]
    workloads: Mapping[int, Configured]

    def rewired(
        self, plan: Plan, arrays: Mapping[Key, Any], links: Mapping[Socket, Link], change: Change
    ) -> Wiring:
        """The wiring with these arrays and links in place. Each affected workload is reconfigured once."""
        handles: dict[int, list[Handle]] = {}
        for socket, link in links.items():
            if old := self.links.get(socket):
                change.superseded.append(old.release)
            if link.handle is (old.handle if old else socket.own):
                continue
            with socket.backend.blame(f"to view {socket.name!r}"):
                for step, place, info in socket.slots:
                    if step not in handles:
                        handles[step] = [*self.workloads[step].inputs, *self.workloads[step].outputs]
                    handles[step][place] = socket.allocator.view(link.handle, info)
        workloads = dict(self.workloads)
        for step, slots in handles.items():
            backend, node = plan.steps[step]
            count = len(node.inputs)
            workloads[step] = change.reconfigure(backend, node, workloads[step], slots[:count], slots[count:])
        return Wiring({**self.arrays, **arrays}, {**self.links, **links}, workloads)

    def releases(self) -> list[Release]:
        """In the order of making."""
        workloads = [configured.workload.release for configured in self.workloads.values()]
        return [*(link.release for link in self.links.values()), *workloads]
