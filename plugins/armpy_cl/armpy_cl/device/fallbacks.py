"""When the driver does not build or launch a node's kernels, plainer ones take their place."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import pyopencl as cl

from armpy_cl.device.library import check
from armpy_cl.device.network import ClDevice
from armpy_cl.device.queue import Queue
from armpy_cl.device.workload import Compiled, KernelWorkload, compile_node
from armpy_cl.profiles import PROFILES
from armpy_cl.target import Target
from armpy_core import BackendError, FallbackWarning, Graph, TensorInfo, UnsupportedError
from armpy_core.backend import Node, Sizes, Tensor


def _plain(target: Target) -> Target:
    # With `packings` it would keep to the tiles that failed.
    return replace(
        target,
        passes_probe=lambda _: False,
        is_x86=False,
        chains=False,
        winograd=False,
        tuned={},
        packings=None,
    )


def _generic(target: Target) -> Target:
    return replace(_plain(target), profile=PROFILES["generic"])


def _plainest(target: Target) -> Target:
    return replace(_plain(target), cpu_schedule=True, vector_bytes=16, vector_registers=8)


_PLAINER = (
    (_plain, "without tuning, chains, Winograd's method or special instructions"),
    (_generic, "in small tiles without local memory"),
    (_plainest, "in short vectors, which is far slower"),
)


def plainer_targets(target: Target) -> list[Target]:
    """In the order in which a run falls back to them."""
    return [make(target) for make, _ in _PLAINER]


class Ways:
    """The ways to compute a node that have not failed yet."""

    def __init__(self, device: ClDevice, queue: Queue, node: Node) -> None:
        self.node, self._device, self._queue = node, device, queue
        self._target, self._plainer = device.target_of_plans, list(_PLAINER)
        self._failures: list[Exception] = []

    def compile(self, node: Node) -> list[Compiled]:
        """`node` is the one given at first, or that at certain sizes."""
        while True:
            try:
                return compile_node(self._device, self._queue, node, self._target)
            except (BackendError, UnsupportedError, cl.Error) as error:
                self.give_up(error)

    def give_up(self, error: Exception) -> None:
        """Go on to the next way. After the last, the first failure is raised."""
        self._failures.append(error)
        if not self._plainer:
            raise self._failures[0]
        make, self._description = self._plainer.pop(0)
        self._target = make(self._device.target_of_plans)

    def report(self) -> None:
        """Once for each reason and network, when a way has worked."""
        reported = self._device.reported_failures
        if self._failures and (reason := str(self._failures[0])) not in reported:
            reported.add(reason)
            message = (
                f"backend 'cl' computes node {self.node.name!r} and any like it {self._description}: {reason}"
            )
            warnings.warn(message, FallbackWarning, stacklevel=2)


class NodeWorkload(KernelWorkload):
    def __init__(
        self,
        ways: Ways,
        queue: Queue,
        compiled: Sequence[Compiled],
        handles: Sequence[cl.Buffer],
        flushes: bool | None = None,
    ) -> None:
        super().__init__(queue, compiled, handles, flushes)
        self._ways = ways
        self._substitute: tuple[Sizes, KernelWorkload] | None = None
        ways.report()

    def reconfigured(self, handles: Sequence[cl.Buffer]) -> NodeWorkload:
        other = NodeWorkload(self._ways, self._queue, self.compiled, handles, self._flushes)
        if self._substitute:
            other._substitute = self._substitute[0], self._substitute[1].reconfigured(handles)
            other._sizes = self._sizes
        return other

    def _refused(self, status: int) -> None:
        """The launch is tried in every run, which costs little and keeps the usual path short."""
        if not self._substitute:
            try:
                check(status)
            except BackendError as error:
                self._ways.give_up(BackendError(f"a kernel could not be launched: {error}"))
        while True:
            if not (self._substitute and self._substitute[0] is self._sizes):
                # The plan's guards are settled, so these kernels are for this run's sizes alone.
                compiled = self._ways.compile(_at(self._ways.node, self._sizes, {}))
                self._substitute = self._sizes, KernelWorkload(self._queue, compiled, self._handles, False)
            try:
                self._substitute[1].run()
            except BackendError as error:
                self._ways.give_up(error)
                self._substitute = None
            else:
                return self._ways.report()


def _at(node: Node, sizes: Sizes, tensors: dict[Tensor, Tensor]) -> Node:
    """The node with plain ints for its sizes. `tensors` has those that are replaced so far."""

    def at(x: Tensor) -> Tensor:
        if not (x.is_constant or x in tensors):
            tensors[x] = Tensor(TensorInfo(sizes[x.shape], x.dtype, x.info.quantization))
        return tensors.get(x, x)

    attrs, body = sizes.attrs(node.attrs), node.subgraph
    for name in attrs.keys() & {"members", "pair"}:
        attrs[name] = tuple(_at(member, sizes, tensors) for member in attrs[name])
    if body:
        inputs, outputs = ({name: at(x) for name, x in ends.items()} for ends in (body.inputs, body.outputs))
        body = Graph(inputs, outputs, tuple(_at(piece, sizes, tensors) for piece in body.nodes))
    return Node(node.op, tuple(map(at, node.inputs)), tuple(map(at, node.outputs)), attrs, node.name, body)
