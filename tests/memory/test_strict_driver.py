"""Imports on a driver that copies wherever OpenCL lets it, and that has Arm's and Khronos's extensions."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("strict_driver")


@pytest.mark.sweep
def test_imports_on_a_strict_driver(tmp_path):
    if not Path("/usr/include/CL/cl_layer.h").exists():
        pytest.skip("install gcc and opencl-c-headers")
    layer = tmp_path / "layer.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-Wall", "-Werror", FOLDER / "layer.c", "-o", layer], check=True
    )
    # The loader reads its layers once, so the cases need a process of their own.
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", FOLDER / "cases.py"],
        env=os.environ | {"OPENCL_LAYERS": str(layer), "STRICT_DRIVER": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
