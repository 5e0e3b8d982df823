"""Builds programs with Rusticl, which prints what it makes of them. It runs in a Python with no packages.

Standard input has a JSON list of sources with their options, or of SPIR-V in hexadecimal.
"""

import ctypes
import json
import os
import sys
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

GPU, BUILD_LOG, BINARY_SIZES, BINARIES = 4, 0x1183, 0x1165, 0x1166
SPIR_V_MAGIC = bytes.fromhex("03022307")

cl = ctypes.CDLL("libOpenCL.so.1")
for name in ("Context", "ProgramWithSource", "ProgramWithIL", "Kernel"):
    getattr(cl, f"clCreate{name}").restype = c_void_p
platform, device = c_void_p(), c_void_p()
cl.clGetPlatformIDs(1, byref(platform), None)
if cl.clGetDeviceIDs(platform, c_uint64(GPU), 1, byref(device), None):
    sys.exit("Rusticl has no GPU")
context = c_void_p(cl.clCreateContext(None, 1, byref(device), None, None, None))
for text, options in json.load(sys.stdin):
    os.write(2, b"\n== next program\n")
    if options is None:
        program = cl.clCreateProgramWithIL(context, bytes.fromhex(text), c_size_t(len(text) // 2), None)
    else:
        program = cl.clCreateProgramWithSource(context, 1, byref(c_char_p(text.encode())), None, None)
    program, answer, size = c_void_p(program), ctypes.create_string_buffer(1 << 24), c_size_t()
    if cl.clBuildProgram(program, 1, byref(device), (options or "").encode(), None, None):
        cl.clGetProgramBuildInfo(program, device, BUILD_LOG, c_size_t(len(answer)), answer, None)
        sys.exit(answer.value.decode())
    cl.clCreateKernel(program, b"measured", None)
    ctypes.CDLL(None).fflush(None)
    cl.clGetProgramInfo(program, BINARY_SIZES, c_size_t(8), byref(size), None)
    cl.clGetProgramInfo(program, BINARIES, c_size_t(8), byref(ctypes.cast(answer, c_void_p)), None)
    binary = answer.raw[: size.value]
    os.write(2, f"\n== SPIR-V {binary[binary.index(SPIR_V_MAGIC) :].hex()}\n".encode())
os._exit(0)
