"""A new process gets the right result whatever state the caches are in."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np, armpy_core as armpy
b = armpy.GraphBuilder()
net = armpy.load(b.build({"y": b.add(b.input("x", (3,)), 1)}), ["cl"])
print(net.run({"x": np.arange(3, dtype="f")})["y"], "jinja2" in __import__("sys").modules)
"""


def start(caches):
    environment = {name: value for name, value in os.environ.items() if name != "POCL_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(caches)
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, text=True
    )


def output_of(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return output.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="caches are elsewhere")
def test_two_cold_starts_together_then_a_warm_one_then_damage(tmp_path):
    for process in [start(tmp_path), start(tmp_path)]:
        assert output_of(process).startswith("[1. 2. 3.]")
    assert output_of(start(tmp_path)) == "[1. 2. 3.] False"
    for damage in (lambda data: data[: len(data) // 2], lambda data: b"x" * len(data)):
        for path in filter(os.path.isfile, list(tmp_path.rglob("*"))):
            path.write_bytes(damage(path.read_bytes()))
        assert output_of(start(tmp_path)) == "[1. 2. 3.] True"


def test_caches_that_cannot_be_written(tmp_path):
    # Permissions do not hold for root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    assert output_of(start(tmp_path / "file" / "caches")) == "[1. 2. 3.] True"
