"""One OpenCL device with its context, its programs and what probes have found. Networks share it."""

from __future__ import annotations

import ctypes
import mmap
import sys
import warnings
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from armpy_cl.codegen.kernel import Source
from armpy_cl.device import contexts, drivers, nvidia, pocl, sources
from armpy_cl.device.compiling import BuildError
from armpy_cl.device.launching import Launcher
from armpy_cl.device.programs import Batch, Programs
from armpy_cl.profiles import PROFILES, profile_of
from armpy_cl.target import Target
from armpy_core import BackendError, FallbackWarning
from armpy_core.backend import Array, Device, Tensor

PAGE = 4096

# The bytes and the number of vector registers, by the name of a kernel in probe.cl.
_VECTOR_UNITS = {"avx512": (64, 32), "avx2": (32, 16), "sse2": (16, 16), "neon": (16, 32)}
_FIRST_PROCESSOR_BYTES = 8 << 10
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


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
        self.largest_buffer: int = device.max_mem_alloc_size
        self.extensions: list[str] = device.extensions.split()
        self.has_doubles = "cl_khr_fp64" in self.extensions
        self.probed: dict[str, str] = {}  # What features.py has found against each feature.
        # The storage of its USE_HOST_PTR buffers is the pointer itself, whatever memory that is.
        self.never_copies = pocl.drives(device)
        # Such a GPU is idle until a flush, and its watchdog times all that one flush sends.
        self.waits_for_flush = not self.is_cpu and not nvidia.drives(device)
        self.has_watchdog = self.waits_for_flush or (not self.is_cpu and bool(device.kernel_exec_timeout_nv))
        self.most_argument_bytes: int = device.max_parameter_size
        self.programs = Programs(device, context)
        self._has_sdot: bool | None = None

    def prepare_probes(self, store: Device) -> None:
        """So that they come from a network's store, or go there. Without this, they are built when needed."""
        self._probe("probe", store)
        if self._is_from_ampere_on:
            with suppress(BackendError):
                self._probe("probe_mma", store)

    @cached_property
    def compiler(self) -> sources.Compiler:
        exact = self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        return sources.Compiler(
            is_cpu=self.is_cpu,
            clang_for_cpu=self.is_cpu and "clang" in self._traits and self._vector_unit is not None,
            divides_exactly=bool(exact),
            in_slices=self.has_watchdog,
            is_nvidia=nvidia.drives(self.device),
        )

    @cached_property
    def target(self) -> Target:
        device, unit = self.device, self._vector_unit
        # Intel's runtime compiles for the processor at hand, but defines no macros for it.
        is_wide = self.is_cpu and "Intel" in device.platform.vendor and device.native_vector_width_float == 16
        return Target(
            self.is_cpu,
            *_VECTOR_UNITS[unit or ("avx512" if is_wide else "avx2")],
            compute_units=device.max_compute_units,
            largest_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_bytes=device.local_mem_size,
            is_hopper=nvidia.is_hopper(device),
            largest_buffer=self.largest_buffer,
            is_x86=self.compiler.clang_for_cpu and unit != "neon",
            has_c_atomics=self.compiler.clang_for_cpu,
            has_vnni=lambda: bool(self.vnni),
            # On a CPU the GPU schedule only serves tests, and there it means tiles of local memory.
            profile=PROFILES["nvidia"]
            if device.type & cl.device_type.CPU
            else profile_of(f"{device.vendor} {device.name}"),
            largest_image=min(device.image2d_max_width, device.image2d_max_height)
            if device.image_support
            else 0,
        )

    def compiler_of(self, source: Source, target: Target) -> sources.Compiler:
        """Only programs that would use VNNI pay for its probe."""
        uses_vnni = ("shorts", True) in source.settings and target.has_vnni()
        return self.compiler._replace(vnni=self.vnni) if uses_vnni else self.compiler

    def holds(self, tensor: Tensor) -> bool:
        """Whether it fits one buffer. Kernels index with ints, and need room above the last element."""
        return tensor.size <= 2**31 - 2**20 and tensor.info.nbytes <= self.largest_buffer

    def wrap(self, array: Array) -> cl.Buffer:
        """A buffer over the array's memory, which it does not keep alive."""
        access = cl.mem_flags.READ_WRITE if array.flags.writeable else cl.mem_flags.READ_ONLY
        memory = (ctypes.c_char * array.nbytes).from_address(array.ctypes.data)
        return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)

    def try_out(self) -> None:
        """Raise an error unless a new queue runs a kernel."""
        if self._answer("probe", "increment", np.zeros(1, np.int32), 1)[0] != 1:
            raise BackendError("it gives a wrong answer to 0 + 1")

    def still_works(self) -> bool:
        """If not, later networks get a new context."""
        with suppress(cl.Error, BackendError):
            self.try_out()
            return True
        with contexts.lock:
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
    def shares_mappings(self) -> bool:
        """Whether that holds for what `mmap` gives too."""
        return self._sees_and_is_seen(np.frombuffer(mmap.mmap(-1, PAGE), np.int32))

    @cached_property
    def has_matrix_units(self) -> bool:
        """Whether NVIDIA's inline instructions compile here and give the right result."""
        if not self._is_from_ampere_on:
            return False
        try:
            return bool((self._answer("probe_mma", "probe", np.ones(256, np.float16), 32)[:32] == 16).all())
        except (cl.Error, BackendError):
            return False

    @cached_property
    def vnni(self) -> str:
        """The encoding of the processor's integer dot products, which its compiler may not target, or ""."""
        if not self._may_have_vnni:
            return ""
        try:
            avx512, avx = self._answer("probe_vnni", "probe", np.zeros(2, np.int32), 1)
        except BackendError:
            return ""
        return "avx" if avx and self._vector_unit == "avx2" else "avx512" if avx512 else ""

    def has_vnni_for(self, store: Device) -> bool:
        """Whether it has them, with the probe from a network's store, which also remembers a failed build."""
        if not self._may_have_vnni or store.stored("no inline assembly"):
            return False
        try:
            self._probe("probe_vnni", store)
        except BackendError as error:
            # A full disk says nothing about the compiler.
            if isinstance(error.__cause__, BuildError):
                store.store("no inline assembly", b"1")
            return False
        return bool(self.vnni)

    def has_sdot_for(self, store: Device) -> bool:
        """Whether this is an Arm processor whose dot product of signed bytes compiles and is right."""
        if self._has_sdot is None:
            self._has_sdot = False
            if self._vector_unit == "neon" and _linux_reports_sdot():
                with suppress(cl.Error, BackendError):
                    self._probe("probe_sdot", store)
                    given = (np.arange(48) * 73).astype(np.int8).reshape(3, 4, 4)
                    sums = self._answer("probe_sdot", "probe", given, 1)[0].view(np.int32) - given[0].view(
                        np.int32
                    )
                    self._has_sdot = np.array_equal(sums[:, 0], (given[1].astype(np.int32) * given[2]).sum(1))
        return self._has_sdot

    def _answer(self, file: str, kernel: str, values: Array, group_size: int) -> Array:
        """What one work-group of a probe leaves in a copy of `values`."""
        queue, result = cl.CommandQueue(self.context, self.device), np.empty_like(values)
        buffer = cl.Buffer(self.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        launcher = self.launcher(file, kernel, group_size).aim([buffer], b"", (1,), group_size)
        launcher.enqueue_with_event(queue).wait()
        cl.enqueue_copy(queue, result, buffer)
        return result

    def _sees_and_is_seen(self, values: Array) -> bool:
        queue, buffer = cl.CommandQueue(self.context, self.device), self.wrap(values)
        launcher = self.launcher("probe", "increment", 1).aim([buffer], b"", values.shape, 1)
        seen = []
        for start in (10, 20):
            values[:] = start
            launcher.enqueue_with_event(queue).wait()
            seen.append(bool((values == start + 1).all()))
        buffer.release()
        return all(seen)

    def _probe(self, file: str, store: Device | None = None) -> Batch:
        name = sources.name_of(file)
        if batch := self.programs.find(name, store):
            return batch
        # The first build of a process loads the compiler.
        if store:
            store.before_long_compile()
        return self.programs.build({name: sources.plain(file)}, store)

    def launcher(self, file: str, kernel: str, group_size: int) -> Launcher:
        batch = self._probe(file)
        self.programs.expect_launch(batch, kernel, group_size)
        return Launcher(batch.program, kernel)

    @cached_property
    def _traits(self) -> list[str]:
        return self._probe("probe").program.kernel_names.split(";")

    @property
    def _vector_unit(self) -> str | None:
        return next((name for name in _VECTOR_UNITS if name in self._traits), None)

    @cached_property
    def _may_have_vnni(self) -> bool:
        """Linux's word spares most processors without them the probe."""
        if self._vector_unit not in ("avx512", "avx2"):
            return False
        with suppress(OSError), open("/proc/cpuinfo", "rb") as processors:
            return b"_vnni" in processors.read(_FIRST_PROCESSOR_BYTES)
        return True

    @property
    def _is_from_ampere_on(self) -> bool:
        device = self.device
        return nvidia.drives(device) and device.compute_capability_major_nv >= 8


def _linux_reports_sdot() -> bool:
    """Without it, the probe would end the process."""
    return sys.platform == "linux" and bool(
        ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP
    )


_opened: dict[tuple[cl.Device, cl.Context | None], Hardware] = {}
contexts.keep_in_forks(_opened)


def open_hardware(wanted: object, context: cl.Context | None) -> Hardware:
    failures = []
    with contexts.opening(wanted, context) as candidates:
        for device in candidates:
            try:
                hardware = _opened.get((device, context)) or _open(device, context)
            except (cl.Error, BackendError) as error:
                failures.append(f"{drivers.describe(device)} does not work: {error}")
                continue
            if failures:
                warnings.warn(f"{'; '.join(failures)}. Using {hardware.name}", FallbackWarning, stacklevel=2)
            return hardware
    raise BackendError("; ".join(failures))


def _open(device: cl.Device, context: cl.Context | None) -> Hardware:
    hardware = Hardware(device, context or contexts.new_context(device))
    # PoCL's first build takes a second, so its probe waits for the network's store.
    if not pocl.drives(device):
        hardware.try_out()
    _opened[device, context] = hardware
    return hardware
