"""`armpy check` and `pytest --armpy`."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from kit import cheats

from armpy_core.backend import Device, hookimpl, register
from armpy_core.cli import main

PLUGIN = Path(__file__).parents[2] / "armpy_core" / "testing" / "pytest_plugin.py"


@pytest.fixture
def use(request):
    return lambda backend: request.addfinalizer(register(backend))


def test_the_command_counts_passed_declined_and_failed_apart(capsys):
    assert main(["check", "ref", "-k", "argmax/int*", "-k", "logical_not", "-O", "decline=logical_not"]) == 0
    output = capsys.readouterr().out
    assert "3 passed, 1 declined, 0 failed" in output and "the option 'decline' names logical_not" in output


def test_the_printed_command_reproduces_the_failure(use, capsys):
    seen = []

    class WithOptions(cheats.RaggedTail):
        @hookimpl
        def armpy_open(self, options, precision):
            seen.append((options, precision))
            return Device("[red]odd\x1b[0m")

    use(WithOptions())
    arguments = ["-O", "tile=[4, 8]", "-O", "trial.mode=a b", "--precision", "float16", "--sample", "20"]
    assert main(["check", "trial", "-k", "add/", *arguments]) == 1
    output = capsys.readouterr().out
    assert "[red]odd" in output and "\x1b" not in output
    command = shlex.split(output.split("reproduce: ")[1].splitlines()[0])

    assert main([*command[1:], "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [failure["name"] for failure in report["failed"]] == [command[-1]] and not report["ok"]
    assert seen == [({"tile": [4, 8], "mode": "a b"}, "float16")] * 2


def test_the_command_fails_a_backend_that_declines_everything(use, capsys):
    use(cheats.DeclinesAll())
    assert main(["check", "trial", "--sample", "5", "--verbose"]) == 1
    *names, complaint = capsys.readouterr().err.splitlines()
    assert len(names) == 5 and "declined every case" in complaint


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["nope"], 5, "no backend 'nope'"),
        (["ref", "-k", "nope"], 2, "no case"),
        (["ref", "-O", "tile=4"], 2, "no option 'tile'"),
        (["ref", "-O", "tile"], 2, "KEY=VALUE"),
        (["ref", "--precision", "int4"], 2, "precision"),
    ],
)
def test_mistakes_in_the_arguments(capsys, arguments, code, words):
    assert main(["check", *arguments]) == code
    assert words in capsys.readouterr().err


def run_pytest(folder, *arguments):
    """Outside this repository, with the plugin laid out as in the wheel."""
    (folder / "pytest_armpy.py").write_text(PLUGIN.read_text())
    environment = os.environ | {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": str(Path(__file__).parent),
    }
    command = [sys.executable, "-m", "pytest", "-p", "pytest_armpy", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("cheat", "code", "words"),
    [
        ("Honest", 0, "13 passed"),
        ("WritesPastTheEnd", 1, "a write outside the output"),
        ("DeclinesAll", 1, "1 failed, 12 skipped"),
    ],
)
def test_pytest_runs_the_kit(tmp_path, cheat, code, words):
    conftest = f"import cheats\nfrom armpy_core.backend import register\nregister(cheats.{cheat}())\n"
    (tmp_path / "conftest.py").write_text(conftest)
    returned, output = run_pytest(tmp_path, "--armpy", "trial", "--armpy-sample", "12")
    assert returned == code and words in output, output


def test_pytest_passes_on_options_and_selects_by_keyword(tmp_path):
    options = ["--armpy-options", '{"decline": ["acosh"]}', "--armpy-precision", "float16"]
    code, output = run_pytest(tmp_path, "--armpy", "ref", *options, "-k", "cosh and float32")
    assert code == 0 and "2 passed, 2 skipped" in output, output


def test_pytest_without_the_option_imports_no_armpy(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\ndef test(): assert not {'armpy_core', 'numpy'} & sys.modules.keys()"
    )
    code, output = run_pytest(tmp_path)
    assert code == 0 and "1 passed" in output, output
