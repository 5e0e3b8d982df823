"""The OpenCL library that pyopencl has loaded. Other threads run during its calls, unlike in pyopencl."""

import ctypes
import sys

import pyopencl as cl

from armpy_core import BackendError

LIBRARY_PATH: str = "OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__
library = ctypes.CDLL(LIBRARY_PATH)
library.clCreateContext.restype = library.clCreateKernel.restype = ctypes.c_void_p

_STATUS_NAMES = {code: name for name, code in vars(cl.status_code).items() if name.isupper()}


def check(status: int) -> None:
    if status:
        raise BackendError(f"the driver answered {_STATUS_NAMES.get(status, status)}")
