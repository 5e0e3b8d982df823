"""Fits launches to what a device takes: so many bytes of arguments, and so much work before its watchdog."""

from collections.abc import Iterable

from armpy_cl.codegen.kernel import Launch
from armpy_cl.device.hardware import Hardware
from armpy_cl.kernels import region_of
from armpy_cl.kernels.work import work_of
from armpy_cl.target import ceil_div
from armpy_core.backend import Node, same_size

# A tenth of a second at 40 GFLOP/s.
_WORK_PER_SLICE = 1 << 31
# They ask for the size of their range, which a slice would change. Each bounds its own work, or only copies.
NEVER_SLICED = ("chain", "relay", "pack", "top_k")


def within_limits(hardware: Hardware, node: Node, planned: Iterable[Launch]) -> list[Launch]:
    slices = 1
    if hardware.has_watchdog and "members" not in node.attrs:
        work = sum(work_of(region_of(each)) for each in node.attrs.get("pair", (node,)))
        slices = ceil_div(work, _WORK_PER_SLICE)
    launches = []
    for launch in planned:
        if launch.argument_bytes > hardware.most_argument_bytes:
            launch = launch._replace(source=launch.source._replace(numbers_in_memory=True))
        is_whole = launch.source.template in NEVER_SLICED or not same_size(launch.rounds, 1)
        launches.append(launch if is_whole or same_size(slices, 1) else launch._replace(slices=slices))
    return launches
