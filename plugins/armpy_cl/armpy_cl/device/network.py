"""What one network keeps on a device: its choices, programs and weights, and the arrays it has wrapped."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyopencl as cl

from armpy_cl.codegen.kernel import Image, Launch, Packed, Source
from armpy_cl.device import drivers, features, sources
from armpy_cl.device.compiling import BuildError
from armpy_cl.device.hardware import PAGE, Hardware
from armpy_cl.device.host_cores import try_each, usable_cores
from armpy_cl.device.launching import Launcher
from armpy_cl.device.limits import within_limits
from armpy_cl.device.preloading import Preloader
from armpy_cl.device.programs import Batch
from armpy_cl.device.threads import limited
from armpy_cl.kernels import launches_of
from armpy_cl.target import Target, ceil_power_of_two
from armpy_core import BackendError
from armpy_core.backend import Array, Device, Node, Tensor

_KERNELS_IN_A_SECOND = 4
_HEAVY_BYTES, _LIGHT_BYTES = 16 << 20, 64 << 10
_MOST_PACKERS = 4


class Program(NamedTuple):
    program: cl.Program
    kernel_name: str
    largest_group: int


class ClDevice(Device):
    """`choose` makes the hardware's target into the one that the user's options ask for."""

    def __init__(
        self,
        hardware: Hardware,
        choose: Callable[[Target], Target],
        tuning_file: Path | None,
        thread_limit: int | None,
    ) -> None:
        driver = drivers.compiler_version(hardware.device)
        super().__init__(hardware.name, speed=10 if hardware.is_cpu else 100, driver=driver)
        self.hardware, self._choose, self.tuning_file = hardware, choose, tuning_file
        self.cores = limited(hardware, thread_limit)  # What queues run on: the whole device, or a part of it.
        # The nodes of plans that have no workloads yet. The first kernel to be built takes theirs along.
        self._unbuilt: weakref.WeakKeyDictionary[Node, None] = weakref.WeakKeyDictionary()
        # No launch may lead back to its node, which would then never leave.
        self._planned: weakref.WeakKeyDictionary[Node, list[Launch]] = weakref.WeakKeyDictionary()
        self._has_unpacked = False
        self._packers = min(usable_cores(), thread_limit or _MOST_PACKERS, _MOST_PACKERS)
        self._programs: dict[tuple[Source, int], Program] = {}
        self._preloader = Preloader(hardware.programs, has_spare_core=self._packers > 1)
        self._unbuildable: dict[Source, str] = {}
        self.reported_failures: set[str] = set()
        self._zeros: dict[int, cl.Buffer] = {}
        self._wrapped: dict[tuple[int, bool], tuple[weakref.ref[Array], cl.Buffer]] = {}

    @cached_property
    def target(self) -> Target:
        """Probes are programs, so they wait for the store, which comes after opening."""
        self.hardware.prepare_probes(self)
        self._preloader.start(self)
        device = weakref.proxy(self)
        has_vnni = cache(partial(self.hardware.has_vnni_for, device))

        def passes_probe(feature: str) -> bool:
            return not features.obstacle(device, feature)

        return self._choose(replace(self.hardware.target, has_vnni=has_vnni, passes_probe=passes_probe))

    @cached_property
    def target_of_plans(self) -> Target:
        """It keeps to one packing of each weight. Tuning tries others, and so has the plain target."""
        return replace(self.target, packings=weakref.WeakKeyDictionary())

    def expect(self, nodes: Iterable[Node]) -> None:
        self._unbuilt.update(dict.fromkeys(nodes))
        self._has_unpacked = True

    def plan_once(self, node: Node) -> list[Launch]:
        """For `target_of_plans`. They are kept until the node has its turn, or is gone."""
        launches = self._planned[node] = self._planned.get(node) or launches_of(node, self.target_of_plans)
        return launches

    def launches(self, node: Node, target: Target) -> list[Launch]:
        """Those of a node whose turn has come."""
        self._unbuilt.pop(node, None)
        planned = self._planned.pop(node, None) if target is self.target_of_plans else None
        return within_limits(self.hardware, node, planned or launches_of(node, target))

    def pack_ahead(self) -> None:
        """All the weights of the plans in hand. One that fails is tried again in its turn."""
        if self._has_unpacked:
            self._has_unpacked = False
            self._pack(self._plan_ahead(_nodes_of(self._unbuilt)), self._packers)

    def program(self, launch: Launch) -> Program:
        key, programs = (launch.source, launch.group_size), self.hardware.programs
        if key not in self._programs:
            name = self._name_of(launch.source)
            if reason := self._unbuildable.get(launch.source):
                raise BackendError(reason)
            try:
                batch = programs.find(name, self) or self._build_ahead(launch)
            except BackendError as error:
                if isinstance(error.__cause__, BuildError):
                    self._unbuildable[launch.source] = str(error)
                raise
            self._preloader.note(batch)
            programs.expect_launch(batch, name, launch.group_size)
            largest_group = Launcher(batch.program, name).largest_group(self.hardware.device)
            self._programs[key] = Program(batch.program, name, largest_group)
        return self._programs[key]

    def constant(self, constant: Tensor | Packed) -> cl.Buffer:
        if isinstance(constant, Tensor):
            return self.prepared(constant, lambda value: self._upload(value, value.dtype), "plain")
        tensor, dtype, form, pack = constant
        if isinstance(constant, Image):
            return self.prepared(
                tensor, lambda value: self._image(pack(value), dtype), (form, dtype, "image")
            )
        return self.prepared(tensor, lambda value: self._upload(pack(value), dtype), (form, dtype))

    def zeros(self, nbytes: int) -> cl.Buffer:
        size = ceil_power_of_two(max(nbytes, PAGE))
        if size not in self._zeros:
            self._zeros[size] = self._upload(np.zeros(size, np.uint8), np.dtype(np.uint8))
        return self._zeros[size]

    def wrapped(self, array: Array, wrap: Callable[[Hardware, Array], cl.Buffer]) -> cl.Buffer:
        """Wrapping may pin pages, which is slow, so the buffer is kept for as long as the array lives."""
        key, wrapped = (id(array), array.flags.writeable), self._wrapped
        if key not in wrapped:
            wrapped[key] = weakref.ref(array, lambda _: wrapped.pop(key, None)), wrap(self.hardware, array)
        return wrapped[key][1]

    def close(self) -> None:
        self._preloader.stop()
        self._zeros.clear()
        self._wrapped.clear()
        super().close()

    @cached_property
    def _uploads(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.hardware.context, self.cores)

    def _name_of(self, source: Source) -> str:
        return sources.name_of(source.template, source, self.hardware.compiler_of(source, self.target))

    def _build_ahead(self, wanted: Launch) -> Batch:
        nodes, programs = _nodes_of(self._unbuilt), self.hardware.programs
        launches = [wanted, *self._plan_ahead(nodes)]
        names = {source: self._name_of(source) for source in dict.fromkeys(each.source for each in launches)}
        missing = [
            source for source in names if source is wanted.source or not programs.find(names[source], self)
        ]
        if len(missing) >= _KERNELS_IN_A_SECOND or any(
            source.template in ("chain", "relay") for source in missing
        ):
            self.before_long_compile()
        for node in nodes:
            self._unbuilt.pop(node, None)
        texts = {
            names[source]: sources.render(
                source, self.hardware.compiler_of(source, self.target), unique_name=names[source]
            )
            for source in missing
        }
        return programs.build(texts, self, meanwhile=partial(self._pack, launches))

    def _plan_ahead(self, nodes: Iterable[Node]) -> list[Launch]:
        launches: list[Launch] = []
        for node in nodes:
            # A node that cannot run says so in its turn.
            with suppress(Exception):
                launches += within_limits(self.hardware, node, self.plan_once(node))
        return launches

    def _pack(self, launches: Iterable[Launch], threads: int = 1) -> None:
        """The heavy ones first, and alone: each is held twice meanwhile. Light ones wait for their turn."""
        buffers = [x for launch in launches for x in launch.buffers]
        weights = [x for x in buffers if isinstance(x, Packed) or (isinstance(x, Tensor) and x.is_constant)]
        weights.sort(key=_nbytes, reverse=True)
        try_each(self.constant, [x for x in weights if _nbytes(x) > _HEAVY_BYTES], 1)
        middling = [x for x in weights if _LIGHT_BYTES < _nbytes(x) <= _HEAVY_BYTES]
        try_each(self.constant, middling, min(threads, len(middling)))

    def _image(self, value: Array, dtype: np.dtype[Any]) -> cl.Buffer:
        """It is set as an argument just as a buffer is."""
        rows = np.ascontiguousarray(value, dtype).reshape(-1, value.shape[-1])
        channel = cl.channel_type.HALF_FLOAT if dtype == np.float16 else cl.channel_type.FLOAT
        flags, texel = (
            cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR,
            cl.ImageFormat(cl.channel_order.RGBA, channel),
        )
        image = cl.create_image(
            self.hardware.context, flags, texel, (rows.shape[1] // 4, len(rows)), hostbuf=rows
        )
        return cast("cl.Buffer", image)

    def _upload(self, value: Array, dtype: np.dtype[Any]) -> cl.Buffer:
        hardware, flags = self.hardware, cl.mem_flags
        if not hardware.is_cpu:
            data = np.ascontiguousarray(value, dtype)
            # With COPY_HOST_PTR, NVIDIA's driver keeps a copy on the host until a kernel first reads it.
            buffer = cl.Buffer(hardware.context, flags.READ_ONLY, data.nbytes)
            queue = self._uploads  # From Python 3.12 on, threads that are first at once each make one.
            cl.enqueue_copy(queue, buffer, data)
            queue.finish()
            return buffer
        # A CPU driver works in this memory, so the one copy that arranges the value is the only one.
        data = _aligned(value, dtype, hardware.alignment)
        return cl.Buffer(hardware.context, flags.READ_ONLY | flags.USE_HOST_PTR, hostbuf=data)


def _nbytes(weight: Tensor | Packed) -> int:
    return (weight.constant if isinstance(weight, Packed) else weight).info.nbytes


def _nodes_of(nodes: weakref.WeakKeyDictionary[Node, None]) -> list[Node]:
    """Another thread may be adding to them."""
    return list(filter(None, [each() for each in nodes.keyrefs()]))


def _aligned(value: Array, dtype: np.dtype[Any], alignment: int) -> Array:
    """The value itself if it will do, and keeps no larger array alive."""
    value = np.asarray(value)
    nbytes, whole = value.size * dtype.itemsize, value if value.base is None else value.base
    is_all = isinstance(whole, np.ndarray) and whole.flags.owndata and whole.nbytes <= nbytes + alignment
    if is_all and value.dtype == dtype and value.flags.c_contiguous and not value.ctypes.data % alignment:
        return value
    memory = np.empty(nbytes + alignment, np.uint8)
    data = memory[-memory.ctypes.data % alignment :][:nbytes].view(dtype).reshape(value.shape)
    data[...] = value
    return data
