"""A new process gets the right result, or an error that names a folder, whatever state the caches are in."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caches are elsewhere")

SCRIPT = """
import os, sys, numpy as np, armpy_core as armpy
b = armpy.GraphBuilder()
graph, options = b.build({"y": b.add(b.input("x", (3,)), 1)}), {"cl": {"device": "Portable"}}
try:
    net = armpy.load(graph, ["cl"], options)
    print(net.run({"x": np.arange(3, dtype="f")})["y"], "compiled" if "jinja2" in sys.modules else "loaded")
except armpy.BackendError as error:
    print(error)
"""
COMPILED, LOADED = "[1. 2. 3.] compiled", "[1. 2. 3.] loaded"
DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2],
    "second half zeros": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "one byte": lambda data: data[:-9] + bytes(~x & 255 for x in data[-9:-8]) + data[-8:],
}


def start(caches, before="", after="", script=SCRIPT, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "POCL_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(caches), **variables}
    command = [sys.executable, "-c", before + script + after]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def output_of(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return output.strip()


def damage(folder, how):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        path.write_bytes(DAMAGE[how](path.read_bytes()))
    return paths


def files_up_to(nbytes):
    """As good as a full disk, to this process and its children."""
    return f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({nbytes}, {nbytes}))"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """By two processes at once."""
    caches = tmp_path_factory.mktemp("caches")
    for process in [start(caches), start(caches)]:
        assert output_of(process) in (COMPILED, LOADED)
    return caches


@pytest.fixture
def warm(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "caches", symlinks=True)


def test_the_store_alone_saves_all_compiling(warm):
    shutil.rmtree(warm / "pocl")
    assert output_of(start(warm)) == LOADED
    # PoCL would put a kernel that it compiled at launch beside the one from the binary.
    assert {path.parent.name for path in warm.rglob("*.so")} == {"0-0-0"}


def test_a_callers_context_finds_the_same_kernels(warm):
    before = "import pyopencl; from armpy_cl.device.drivers import matching\n"
    script = SCRIPT.replace('"device": "Portable"', '"context": pyopencl.Context(matching("Portable")[:1])')
    assert output_of(start(warm, before, script=script)) == LOADED


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_in_the_drivers_cache_is_avoided_and_left_alone(warm, how):
    paths = damage(warm / "pocl", how)
    assert output_of(start(warm)) == LOADED
    assert all(path.exists() for path in paths)


def test_damage_everywhere(warm):
    damage(warm, "second half zeros")
    assert output_of(start(warm)) == COMPILED


def test_a_killed_process_leaves_no_folder_for_good(tmp_path):
    start(tmp_path, after="os.kill(os.getpid(), 9)").communicate()
    assert list(tmp_path.glob("armpy/armpy-scratch-*"))
    shutil.rmtree(tmp_path / "armpy" / "compiled")
    # A frozen application, which can start no compiler, covers that way of building too.
    assert output_of(start(tmp_path, before="import sys; sys.frozen = True")) == COMPILED
    assert not list(tmp_path.glob("armpy/armpy-scratch-*"))


def test_caches_that_cannot_be_written(tmp_path):
    # Permissions do not hold for root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    assert output_of(start(tmp_path / "file" / "caches", TMPDIR=str(tmp_path))) == COMPILED
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("nbytes", [0, 20_000])
def test_a_full_disk(warm, nbytes):
    assert output_of(start(warm, before=files_up_to(nbytes))) == LOADED
    for emptied in ("pocl/kcache", "armpy"):
        shutil.rmtree(warm / emptied)
        assert f"cannot keep its kernels in {warm / emptied}" in output_of(start(warm, files_up_to(nbytes)))


def test_a_disk_that_fills_during_a_build(tmp_path):
    unchecked = "from armpy_cl.device import folders; folders.BUILD_BYTES = 1\n"
    output = output_of(start(tmp_path, before=unchecked + files_up_to(300_000)))
    assert "a kernel could not be built" in output and str(tmp_path / "armpy") in output


def test_the_host_stands_in_once_and_the_next_process_compiles_nothing(tmp_path):
    script = SCRIPT.replace('["cl"]', "None").replace(
        '"compiled" if "jinja2" in sys.modules else "loaded"', "net.stand_in"
    )
    assert output_of(start(tmp_path, script=script)) == "[1. 2. 3.] ref"
    assert output_of(start(tmp_path, script=script)) == "[1. 2. 3.] None"
    assert output_of(start(tmp_path)) == LOADED


def test_a_saved_network_compiles_nothing_with_empty_caches(warm, tmp_path):
    saved = str(tmp_path / "model.armpy")
    # The second network finds the kernels in memory, and must still keep them.
    again = f"armpy.load(graph, ['cl'], options).save({saved!r})"
    assert output_of(start(warm, after=again)) == LOADED
    assert (
        output_of(start(tmp_path / "empty", script=SCRIPT.replace("load(graph", f"load({saved!r}"))) == LOADED
    )
