"""Decides where each tensor of a placed graph lives. A plan holds descriptions only, and no memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from armpy_core.backend.opened import Backend
from armpy_core.errors import cannot_run
from armpy_core.graph import Graph, Node, Tensor, TensorInfo, derived_size, is_symbolic, typical_size
from armpy_core.planning.appending import Cache
from armpy_core.planning.placement import place


class Port(NamedTuple):
    """An input or output of the graph, on one backend. `root` is the tensor whose memory it is."""

    name: str
    is_output: bool
    backend: Backend
    root: Tensor
    info: TensorInfo


class Plan:
    def __init__(
        self,
        graph: Graph,
        backends: Sequence[Backend],
        problems: Sequence[tuple[str, str]] = (),
        in_detail: bool = False,
    ) -> None:
        """Raises one UnsupportedError for `problems` and all that no backend takes."""
        self.placement = place(graph, backends, in_detail)
        # A stream's inputs that it appends to, and those that it hands on as they are. The planner adds them.
        self.caches: Mapping[str, Cache] = {}
        self.unchanged: Collection[str] = ()
        # Their memory is the stream's.
        self.appended = {node.output for node in graph.nodes if node.op == "append"}
        self.graph = self.placement.graph
        self.steps = self.placement.steps
        self.root = self.placement.root
        self.ports = [] if self.placement.problems else self._output_ports()
        if problems or self.placement.problems:
            raise cannot_run([*problems, *self.placement.problems])
        readers = self._readers()
        for name, x in graph.inputs.items():
            self.ports += [Port(name, False, backend, x, x.info) for backend in readers.get(x, ())]
        # For each tensor that crosses between backends: the one that computes it, then those that read it.
        self.crossings = {
            y: (backend, *others)
            for backend, node in self.steps
            for y in node.outputs
            if (others := [reader for reader in readers.get(y, ()) if reader is not backend])
        }
        self.block_sizes: dict[Backend, list[int]] = {backend: [] for backend, _ in self.steps}
        self.blocks = self._share_blocks()
        self.empty_outputs = {name: y for name, y in graph.outputs.items() if not y.size}
        self.symbolic_nodes = {node for _, node in self.steps if node.is_symbolic}
        sizes = [size for sizes in self.block_sizes.values() for size in sizes]
        sizes += [port.info.nbytes for port in self.ports if port.root not in self.appended]
        sizes += [y.info.nbytes for y in self.crossings]
        # The memory of one execution, without weights and what backends allocate for themselves.
        self.nbytes = sum(sizes)
        self.varying_bytes = tuple(dict.fromkeys(filter(is_symbolic, sizes)))

    def _readers(self) -> dict[Tensor, dict[Backend, None]]:
        readers: dict[Tensor, dict[Backend, None]] = {}
        for backend, node in self.steps:
            for x in node.inputs:
                readers.setdefault(self.root(x), {})[backend] = None
        return readers

    def _output_ports(self) -> list[Port]:
        """An output is computed in place if it has its memory to itself; else a reshape copies it there."""
        owners = {y: backend for backend, node in self.steps for y in node.outputs}
        readers = self._readers()
        outputs = {name: y for name, y in self.graph.outputs.items() if y.size}
        claims = Counter(self.root(y) for y in outputs.values())
        ports = []
        for name, y in outputs.items():
            root = self.root(y)
            owner = owners.get(root)
            if owner and claims[root] == 1 and readers.get(root, {}).keys() <= {owner}:
                ports.append(Port(name, True, owner, root, y.info))
                continue
            copy = Node("reshape", (root,), (Tensor(y.info),), {"shape": y.shape}, name)
            for step in self.placement.assign(copy, preferred=owner):
                self.steps.append(step)
                ports.append(Port(name, True, step.backend, copy.output, y.info))
        return ports

    def _share_blocks(self) -> dict[Tensor, int]:
        """The block of each other tensor, among its backend's. Tensors whose lives do not overlap share."""
        elsewhere = {*(port.root for port in self.ports), *self.crossings}
        last_use = {self.root(x): i for i, (_, n) in enumerate(self.steps) for x in (*n.outputs, *n.inputs)}
        free: dict[Backend, list[int]] = {backend: [] for backend in self.block_sizes}
        blocks: dict[Tensor, int] = {}
        users: dict[tuple[Backend, int], dict[int, None]] = {}
        for i, (backend, node) in enumerate(self.steps):
            for y in node.outputs:
                if y not in elsewhere:
                    blocks[y] = _take_block(
                        self.block_sizes[backend], free[backend], typical_size(y.info.nbytes)
                    )
                    users.setdefault((backend, blocks[y]), {})[y.info.nbytes] = None
            for x in dict.fromkeys(map(self.root, (*node.inputs, *node.outputs))):
                if x in blocks and last_use[x] == i:
                    free[backend].append(blocks[x])
        for (backend, block), sizes in users.items():
            self.block_sizes[backend][block] = (
                derived_size(max, *sizes) if len(sizes) > 1 else next(iter(sizes))
            )
        return blocks


# Looking no further back keeps planning linear, and recently used blocks are still in the cache.
_BLOCKS_CONSIDERED = 32


def _take_block(sizes: list[int], free: list[int], nbytes: int) -> int:
    """The tightest free block that fits, else the largest one grown to fit, else a new one."""
    if not free:
        sizes.append(nbytes)
        return len(sizes) - 1
    recent = range(len(free) - 1, max(len(free) - _BLOCKS_CONSIDERED, 0) - 1, -1)
    block = free.pop(min(recent, key=lambda i: (sizes[free[i]] < nbytes, abs(sizes[free[i]] - nbytes))))
    sizes[block] = max(sizes[block], nbytes)
    return block
