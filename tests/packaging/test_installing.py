"""The three distributions install one by one into a new environment, and work outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.sweep

ROOT = Path(__file__).parents[2]
FOLDERS = {"armpy_core": ".", "armpy_ref": "plugins/armpy_ref", "armpy_cl": "plugins/armpy_cl"}

RUN_A_MODEL = """
import sys
import numpy as np
import armpy_core as armpy

assert armpy.__file__.startswith(sys.prefix)
b = armpy.GraphBuilder()
y = b.softmax(b.matmul(b.input("x", [2, 3]), np.ones((3, 4), np.float32)))
try:
    net = armpy.load(b.build({"y": y}))
except armpy.BackendError as error:
    print(error)
else:
    np.testing.assert_allclose(net.run({"x": np.ones((2, 3), np.float32)})["y"], 0.25, rtol=1e-6)
    print(*net.backends)
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    projects = [ROOT / each for each in FOLDERS.values()]
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", *projects, cwd=folder)
    return {package: next(folder.glob(f"{package}-*.whl")) for package in FOLDERS}


@pytest.fixture(params=["wheel", "git"])
def urls(request):
    if request.param == "wheel":
        return {package: wheel.as_uri() for package, wheel in request.getfixturevalue("wheels").items()}
    # The pip that comes with Python 3.11 refuses a git URL with no host.
    repository = ROOT.as_uri().replace("file://", "git+file://localhost")
    return {package: f"{repository}#subdirectory={folder}" for package, folder in FOLDERS.items()}


@pytest.mark.parametrize("package", FOLDERS)
def test_a_wheel_holds_its_whole_package_and_nothing_else(wheels, package):
    names = zipfile.ZipFile(wheels[package]).namelist()
    shipped = {name for name in names if ".dist-info/" not in name}
    listing = run("git", "ls-files", "-co", "--exclude-standard", package, cwd=ROOT / FOLDERS[package])
    moved = {"armpy_core/testing/pytest_plugin.py": "pytest_armpy.py"}
    assert shipped == {moved.get(name, name) for name in listing.splitlines()}
    assert f"{package}/py.typed" in shipped
    assert any(name.endswith("/LICENSE") for name in names)


def test_the_core_runs_with_either_plugin_alone_and_says_what_to_install_with_none(urls, tmp_path):
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    programs = tmp_path / "environment" / "bin"

    def python(*arguments):
        return run(programs / "python", *arguments, cwd=tmp_path)

    python("-m", "pip", "install", f"armpy-core @ {urls['armpy_core']}")
    advice = python("-c", RUN_A_MODEL)
    assert "armpy-cl" in advice and "armpy-ref" in advice
    assert "run" in run(programs / "armpy", "--help", cwd=tmp_path)

    python("-m", "pip", "install", f"armpy-ref @ {urls['armpy_ref']}")
    assert python("-c", RUN_A_MODEL) == "ref"

    python("-m", "pip", "uninstall", "--yes", "armpy-ref")
    python("-m", "pip", "install", f"armpy-cl[pocl] @ {urls['armpy_cl']}")
    assert python("-c", RUN_A_MODEL) == "cl"
