import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

@pytest.mark.rotating(3)
@pytest.mark.parametrize("i", [0, *(pytest.param(i, marks=pytest.mark.sweep) for i in range(1, 7))])
def test_many(i):
    print(f"<{i}>")

def test_absent():
    pytest.skip("no such device")
"""


@pytest.fixture
def run(tmp_path):
    shutil.copy(Path(__file__).with_name("ci_rules.py"), tmp_path / "conftest.py")
    (tmp_path / "allowed_skips.txt").touch()
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_other.py").write_text("import pytest\npytest.importorskip('unheard_of')")
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-q", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_a_round_of_turns_runs_each_long_test_once(run):
    output = "".join(run("-s", f"--turn={turn}").stdout for turn in (20, 21, 22))
    assert [output.count(f"<{i}>") for i in range(7)] == [3, 1, 1, 1, 1, 1, 1]


def test_a_skip_fails_the_run_until_it_is_listed(run):
    refused = run("--skips=refuse", "-p", "xdist", "-n", "1")
    assert refused.returncode == 1
    assert "test_some.py  no such device" in refused.stdout
    assert "test_other.py  could not import 'unheard_of'" in refused.stdout
    assert [run(f"--skips={mode}").returncode for mode in ("record", "refuse")] == [0, 0]
