"""Builds programs through the OpenCL library itself. Run as a script, it builds them for another process.

pyopencl's own `build` keeps a cache that can fail, and warns in a way that threads cannot silence. This file
imports only the standard library, so that the script starts at once.
"""

import ctypes
import itertools
import os
import pickle
import re
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

IDLE_SECONDS = 20

_PLATFORM_VERSION, _DEVICE_NAME, _DEVICE_VERSION, _ALL_DEVICES = 0x0901, 0x102B, 0x102F, c_uint64(0xFFFFFFFF)
_BINARY_SIZES, _BINARIES, _BUILD_LOG, _PROGRAM_DEVICES = 0x1165, 0x1166, 0x1183, 0x1163
_WORD = ctypes.sizeof(c_void_p)
_POCL_DEVICE_WORDS = 128  # Its processor's name is among these.
# LLVM's names, each with a flag that only processors at least that capable have.
_PROCESSORS = {"skylake-avx512": "avx512bw", "haswell": "avx2", "x86-64": "sse2"}


class BuildError(Exception):
    """The driver has refused a source or a binary."""


class Builder:
    """Its programs are addresses of cl_program, which the caller releases."""

    def __init__(self, library: CDLL, context: int, device: int) -> None:
        self._library, self._context, self._device = library, c_void_p(context), c_void_p(device)
        library.clCreateProgramWithSource.restype = library.clCreateProgramWithBinary.restype = c_void_p
        _name_unknown_processor(library, device)

    def from_source(self, text: str, options: str) -> int:
        status, source = c_int(), c_char_p(text.encode())
        program = self._library.clCreateProgramWithSource(
            self._context, 1, byref(source), None, byref(status)
        )
        return self._built(program, status.value, options)

    def from_binary(self, binary: bytes, options: str) -> int:
        status, size, data = c_int(), c_size_t(len(binary)), c_char_p(binary)
        program = self._library.clCreateProgramWithBinary(
            self._context, 1, byref(self._device), byref(size), byref(data), None, byref(status)
        )
        return self._built(program, status.value, options)

    def binary(self, program: int) -> bytes:
        """Empty if the driver gives none. A context of the caller's may have several devices."""
        ask, handle = self._library.clGetProgramInfo, c_void_p(program)
        place = _words(_info(ask, handle, _PROGRAM_DEVICES)).index(self._device.value or 0)
        binaries = [ctypes.create_string_buffer(size) for size in _words(_info(ask, handle, _BINARY_SIZES))]
        addresses = (c_void_p * len(binaries))(*map(ctypes.addressof, binaries))
        _check(ask(handle, _BINARIES, c_size_t(ctypes.sizeof(addresses)), addresses, None))
        return binaries[place].raw

    def _built(self, program: int, status: int, options: str) -> int:
        _check(status)
        handle, library = c_void_p(program), self._library
        if status := library.clBuildProgram(handle, 1, byref(self._device), options.encode(), None, None):
            log = _info(library.clGetProgramBuildInfo, handle, self._device, _BUILD_LOG)
            library.clReleaseProgram(handle)
            raise BuildError(f"clBuildProgram answered {status}: {_text(log)}")
        return program


def _name_unknown_processor(library: CDLL, device: int) -> None:
    """PoCL calls a processor that is newer than its LLVM "generic", and then builds nothing at all.

    That holds for pip's PoCL on AMD's Zen 5. Later ones take a name from POCL_LLVM_CPU_NAME, but for this one
    the name must be put into its device. The file of the process's memory makes a stray pointer a mere error.
    """
    version = _text(_info(library.clGetDeviceInfo, c_void_p(device), _DEVICE_VERSION))
    if not re.search(r"HSTR: pthread-x86_64-\w+-linux-gnu-generic$", version):
        return
    with suppress(OSError), open("/proc/self/mem", "rb", 0) as memory, open("/proc/cpuinfo") as processors:
        flags = processors.read().split()
        best = next(name for name, flag in _PROCESSORS.items() if flag in flags)
        name, libc = os.environ.get("POCL_LLVM_CPU_NAME", best), CDLL(None)
        libc.strdup.restype = c_void_p
        for i, word in enumerate(_words(os.pread(memory.fileno(), _POCL_DEVICE_WORDS * _WORD, device))):
            with suppress(OSError, OverflowError):
                if os.pread(memory.fileno(), 8, word) == b"generic\0":
                    c_void_p.from_address(device + i * _WORD).value = libc.strdup(name.encode())


def _info(ask: Callable[..., int], *question: object) -> bytes:
    size = c_size_t()
    _check(ask(*question, c_size_t(0), None, byref(size)))
    answer = ctypes.create_string_buffer(size.value)
    _check(ask(*question, size, answer, None))
    return answer.raw


def _words(data: bytes) -> list[int]:
    return list((c_size_t * (len(data) // _WORD)).from_buffer_copy(data))


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace").strip()


def _check(status: int) -> None:
    if status:
        raise BuildError(f"the driver answered {status}")


def _listed(ask: Callable[..., int], *question: object) -> list[c_void_p]:
    found, count = (c_void_p * 64)(), c_uint()
    ask(*question, len(found), found, byref(count))
    return [c_void_p(each) for each in found[: count.value]]


def _serve(library_path: str, platform_version: str, device_name: str) -> None:
    """Answer each (text, options) on standard input with a binary, or with the driver's complaint."""
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Drivers print.
    library, cache = CDLL(library_path), os.environ["POCL_CACHE_DIR"]
    device = next(
        device
        for platform in _listed(library.clGetPlatformIDs)
        if _text(_info(library.clGetPlatformInfo, platform, _PLATFORM_VERSION)) == platform_version
        for device in _listed(library.clGetDeviceIDs, platform, _ALL_DEVICES)
        if _text(_info(library.clGetDeviceInfo, device, _DEVICE_NAME)) == device_name
    )
    library.clCreateContext.restype, status = c_void_p, c_int()
    context = library.clCreateContext(None, 1, byref(device), None, None, byref(status))
    _check(status.value)
    builder = Builder(library, context, device.value or 0)
    answer: bytes | str = "ready"
    for number in itertools.count():
        pickle.dump(answer, answers)
        answers.flush()
        shutil.rmtree(cache, ignore_errors=True)
        # The compiler holds hundreds of megabytes, so it does not stay for long.
        signal.alarm(IDLE_SECONDS)
        if not requests.peek():
            return
        signal.alarm(0)
        os.makedirs(cache, exist_ok=True)
        text, options = pickle.load(requests)
        try:
            # PoCL would remember a program that it has built before, and look for its files.
            program = builder.from_source(text, f"{options} -D BUILD_NUMBER={number}")
            answer = builder.binary(program)
            library.clReleaseProgram(c_void_p(program))
        except BuildError as error:
            answer = str(error)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
