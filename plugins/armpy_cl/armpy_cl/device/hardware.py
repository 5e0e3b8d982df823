"""One OpenCL device with its context, its programs and what probes have found. Networks share it."""

from __future__ import annotations

import ctypes
import os
import threading
import warnings
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from armpy_cl.codegen.kernel import Source
from armpy_cl.device import drivers, sources
from armpy_cl.device.launching import Launcher
from armpy_cl.target import Target
from armpy_core import BackendError
from armpy_core.backend import Array, Tensor

PAGE = 4096

# The bytes and the number of vector registers, by the name of a kernel in probe.cl.
_VECTOR_UNITS = {"avx512": (64, 32), "avx2": (32, 16), "sse2": (16, 16), "neon": (16, 32)}


class Program(NamedTuple):
    program: cl.Program
    kernel_name: str
    largest_group: int


class Sharing(NamedTuple):
    """Kernels work in host memory whose address and size are multiples of these."""

    alignment: int
    size_multiple: int


class Hardware:
    def __init__(self, device: cl.Device, context: cl.Context) -> None:
        self.device, self.context = device, context
        self.name = drivers.describe(device)
        self.is_cpu = drivers.kind(device) == "CPU"
        self.alignment: int = device.mem_base_addr_align // 8
        self._largest_buffer: int = device.max_mem_alloc_size
        self.has_doubles = "cl_khr_fp64" in device.extensions.split()
        self._programs: dict[Source, Program] = {}
        self._probe = self._build(sources.plain("probe.cl"), [])
        traits = set(self._probe.kernel_names.split(";"))
        unit = next((name for name in _VECTOR_UNITS if name in traits), None)
        self.compiler = sources.Compiler(
            is_cpu=self.is_cpu,
            clang_for_cpu=self.is_cpu and "clang" in traits and unit is not None,
            divides_exactly=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        )
        self.target = Target(
            self.is_cpu,
            *(_VECTOR_UNITS[unit] if unit else (32, 16)),
            compute_units=device.max_compute_units,
            largest_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_bytes=device.local_mem_size,
            is_x86=self.compiler.clang_for_cpu and unit != "neon",
            has_vnni=lambda: self.has_vnni,
        )

    def program(self, source: Source) -> Program:
        if source not in self._programs:
            # Only programs that would use it pay for the probe.
            compiler = self.compiler._replace(has_vnni=("shorts", True) in source.settings and self.has_vnni)
            options = ["-cl-fp32-correctly-rounded-divide-sqrt"] * self.compiler.divides_exactly
            program = self._build(sources.render(source, compiler), options)
            name = program.kernel_names
            self._programs[source] = Program(
                program, name, Launcher(program, name).largest_group(self.device)
            )
        return self._programs[source]

    def holds(self, tensor: Tensor) -> bool:
        """Whether it fits one buffer. Kernels index with ints, and need room above the last element."""
        return tensor.size <= 2**31 - 2**20 and tensor.info.nbytes <= self._largest_buffer

    def wrap(self, array: Array) -> cl.Buffer:
        """A buffer over the array's memory, which it does not keep alive."""
        access = cl.mem_flags.READ_WRITE if array.flags.writeable else cl.mem_flags.READ_ONLY
        memory = (ctypes.c_char * array.nbytes).from_address(array.ctypes.data)
        return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)

    def still_works(self) -> bool:
        """Whether a new queue runs a kernel. If not, later networks get a new context."""
        with suppress(cl.Error, BackendError):
            if self._answer(self._probe, "increment", np.zeros(1, np.int32), 1)[0] == 1:
                return True
        with _opening:
            for key in [key for key, hardware in _opened.items() if hardware is self]:
                del _opened[key]
        return False

    @cached_property
    def sharing(self) -> Sharing | None:
        """Found by trying, because USE_HOST_PTR lets a driver work on a copy."""
        for rule in (Sharing(self.alignment, 1), Sharing(PAGE, 1), Sharing(PAGE, 64)):
            memory = np.zeros(3 * PAGE, np.uint8)
            start = -memory.ctypes.data % PAGE + rule.alignment % PAGE
            if self._sees_and_is_seen(
                memory[start : start + 1024 + (rule.size_multiple == 1) * 4].view(np.int32)
            ):
                return rule
        return None

    @cached_property
    def has_matrix_units(self) -> bool:
        """Whether NVIDIA's inline instructions compile here and give the right result."""
        if (
            "cl_nv_device_attribute_query" not in self.device.extensions
            or self.device.compute_capability_major_nv < 8
        ):
            return False
        try:
            program = self._build(sources.plain("probe_mma.cl"), [])
            return bool((self._answer(program, "probe", np.ones(256, np.float16), 32)[:32] == 16).all())
        except (cl.Error, BackendError):
            return False

    @cached_property
    def has_vnni(self) -> bool:
        """Whether the processor has integer dot products, which its compiler may not target."""
        return "vnni" in self._probe.kernel_names.split(";") and bool(
            self._answer(self._probe, "vnni", np.zeros(1, np.int32), 1)[0]
        )

    def _answer(self, program: cl.Program, name: str, values: Array, group_size: int) -> Array:
        """What one work-group of a probe leaves in a copy of `values`."""
        queue, result = cl.CommandQueue(self.context, self.device), np.empty_like(values)
        buffer = cl.Buffer(self.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        Launcher(program, name).aim([buffer], b"", (1,), group_size).enqueue_with_event(queue).wait()
        cl.enqueue_copy(queue, result, buffer)
        return result

    def _sees_and_is_seen(self, values: Array) -> bool:
        queue, buffer = cl.CommandQueue(self.context, self.device), self.wrap(values)
        launcher = Launcher(self._probe, "increment").aim([buffer], b"", values.shape, 1)
        seen = []
        for start in (10, 20):
            values[:] = start
            launcher.enqueue_with_event(queue).wait()
            seen.append(bool((values == start + 1).all()))
        buffer.release()
        return all(seen)

    def _build(self, text: str, options: list[str]) -> cl.Program:
        # Some drivers fill the log of every build, and pyopencl warns of any log.
        with _building, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(self.context, text)
            program.build(["-w", *options], devices=[self.device])
        return program


_opened: dict[tuple[cl.Device, cl.Context | None], Hardware] = {}
_opening = threading.Lock()
_building = threading.Lock()
_started = _forked = False


def open_hardware(wanted: object, context: cl.Context | None) -> Hardware:
    global _started
    if _forked:
        raise BackendError(
            "OpenCL does not survive fork, and this process's parent has used it: "
            "start workers with multiprocessing.get_context('spawn')"
        )
    with _opening:
        device = context.devices[0] if context else drivers.choose(wanted)
        _started = True
        if (device, context) not in _opened:
            _opened[device, context] = Hardware(device, context or cl.Context([device]))
        return _opened[device, context]


def _after_fork() -> None:
    global _forked
    if _started:
        _forked = True
        # Releasing a context here would wait for driver threads that stayed in the parent.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_opened))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
