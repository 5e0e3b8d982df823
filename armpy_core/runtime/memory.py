"""The memory of one execution, on each backend that has a part in it."""

from __future__ import annotations

from functools import partial

from armpy_core.backend.contract import Allocator, Handle, Import, page_aligned
from armpy_core.backend.opened import Backend
from armpy_core.backend.replacement import Release, release_all
from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.runtime.links import Link, copying_link, imported_link
from armpy_core.runtime.plan import Plan
from armpy_core.runtime.wiring import Key, Socket


class Memory:
    """`places` has the block or handle of each tensor that is no view, on each backend that touches it."""

    def __init__(self, plan: Plan) -> None:
        self.allocators: dict[Backend, Allocator] = {}
        self.places: dict[tuple[Backend, Tensor], object] = {}
        self.sockets: dict[Key, list[Socket]] = {}
        self.crossing_links: dict[tuple[Backend, Tensor], Link] = {}
        self._releases: list[Release] = []
        try:
            self._allocate_scratch(plan)
            self._allocate_ports(plan)
            self._allocate_crossings(plan)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        releases, self._releases = self._releases, []
        try:
            release_all(reversed(releases))
        finally:
            for held in (self.places, self.sockets, self.crossing_links, self.allocators):
                held.clear()

    def _allocate_scratch(self, plan: Plan) -> None:
        blocks = {}
        for backend, sizes in plan.block_sizes.items():
            self.allocators[backend] = backend.allocator()
            self._releases.append(self.allocators[backend].close)
            blocks[backend] = [self._block(backend, size) for size in sizes]
        for backend, node in plan.steps:
            for y in node.outputs:
                if y in plan.blocks:
                    self.places[backend, y] = blocks[backend][plan.blocks[y]]

    def _allocate_ports(self, plan: Plan) -> None:
        for port in plan.ports:
            own = self.places[port.backend, port.root] = self._own_handle(port.backend, port.info)
            socket = Socket(port, self.allocators[port.backend], own)
            self.sockets.setdefault((port.name, port.is_output), []).append(socket)

    def _allocate_crossings(self, plan: Plan) -> None:
        """Backends meet in a host array, which each of them imports if it can."""
        for tensor, (source, readers) in plan.crossings.items():
            meeting_place = page_aligned(tensor.info)
            for backend in (source, *readers):
                link = self._link(backend, meeting_place, backend is source)
                self.crossing_links[backend, tensor] = link
                self.places[backend, tensor] = link.handle

    def _link(self, backend: Backend, array: Array, is_output: bool) -> Link:
        allocator = self.allocators[backend]
        answer = backend.import_memory(allocator, array, is_output)
        if not isinstance(answer, Import):
            own = self._own_handle(backend, TensorInfo(array.shape, array.dtype))
            return copying_link(allocator, own, array, is_output, f"{backend.name}: {answer}")
        link = imported_link(answer, backend.name, array, is_output)
        self._releases.append(link.release)
        return link

    def _block(self, backend: Backend, nbytes: int) -> object:
        allocator = self.allocators[backend]
        with backend.blame(f"to allocate {nbytes} bytes"):
            block = allocator.allocate(nbytes)
        self._releases.append(partial(allocator.release, block))
        return block

    def _own_handle(self, backend: Backend, info: TensorInfo) -> Handle:
        block = self._block(backend, info.nbytes)
        with backend.blame("to view a block"):
            return self.allocators[backend].view(block, info)
