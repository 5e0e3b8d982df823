"""The hooks of the backend `npu`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from armpy_core import Graph, InputError
from armpy_core.backend import Array, BackendInfo, Import, Node, Workload, hookimpl, partition
from armpy_npu import compiler, rules, simulator
from armpy_npu.device import Buffer, CommandQueue, Npu
from armpy_npu.program import Program

_DEFAULTS = {"layer_kib": 4096, "sram_kib": 8192, "memory_kib": 256 << 10}
# A group must do this many operations for each byte that it takes from or gives to another backend.
_WORK_PER_BYTE = 16


class Job(Workload):
    def __init__(
        self, queue: CommandQueue, program: Program, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        self.queue, self.program = queue, program
        sources, targets = [x.contents for x in inputs], [y.contents for y in outputs]
        self._command = partial(simulator.execute, program, queue.sram, sources, targets)

    def run(self) -> None:
        self.queue.submit(self._command)


@hookimpl
def armpy_backend() -> BackendInfo:
    return BackendInfo("npu", api_version=2, only_when_named=True)


@hookimpl
def armpy_open(options: Mapping[str, Any]) -> Npu:
    for name, value in options.items():
        if name not in _DEFAULTS:
            raise InputError(f"backend 'npu' has no option {name!r}, only {', '.join(_DEFAULTS)}")
        if type(value) is not int or value < 1:
            raise InputError(f"the option {name!r} of backend 'npu' is a positive integer, not {value!r}")
    return Npu(*(options.get(name, default) << 10 for name, default in _DEFAULTS.items()))


@hookimpl
def armpy_supports(device: Npu, node: Node) -> Literal[True] | str:
    return rules.obstacle(node, device.layer_bytes) or True


@hookimpl
def armpy_claim(graph: Graph, nodes: Sequence[Node]) -> dict[Node, int | str]:
    return partition(graph, nodes, _WORK_PER_BYTE)


@hookimpl
def armpy_compile(device: Npu, graph: Graph) -> bytes | str:
    program = compiler.compile_graph(graph)
    if program.sram_bytes > device.sram_bytes:
        return f"its tensors need {program.sram_bytes} bytes of SRAM at once, of {device.sram_bytes}"
    return program.to_bytes()


@hookimpl
def armpy_load(compiled: bytes) -> Program:
    return Program.from_bytes(compiled)


@hookimpl
def armpy_allocator(device: Npu) -> CommandQueue:
    return CommandQueue(device)


@hookimpl
def armpy_create_workload(
    allocator: CommandQueue, program: Program, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> Job:
    return Job(allocator, program, inputs, outputs)


@hookimpl
def armpy_reconfigure(workload: Job, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> Job:
    return Job(workload.queue, workload.program, inputs, outputs)


@hookimpl
def armpy_import_memory(allocator: CommandQueue, array: Array) -> Import | str:
    return allocator.pin(array)
