"""`.ci/checks/new-backend` does the same with pip and a real model."""

import json
import subprocess
import sys

import numpy as np
import pytest

import armpy_core as armpy
from armpy_core.cli import main
from armpy_core.tools import inspect


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "module", "flags"),
    [("mine", "armpy_mine", []), ("My-npu_2", "armpy_my_npu_2", []), ("chip", "armpy_chip", ["--engine"])],
)
def test_the_package_is_short_tidy_and_passes_the_kit(site, tmp_path, capsys, name, module, flags):
    assert main(["new-backend", name, *flags]) == 0
    project = tmp_path / module.replace("_", "-")
    assert f"pip install -e ./{project.name}" in capsys.readouterr().out
    assert sum(len(file.read_text().splitlines()) for file in project.iterdir()) < 100
    subprocess.run([sys.executable, "-m", "ruff", "check", "--no-cache", "--isolated", project], check=True)

    site.add_project(project, f"{module}.py")
    assert main(["check", name, "-k", "matmul", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(report["passed"]) > 50 and report["checked"]["reconfigures"] > 50


def test_it_takes_the_products_even_out_of_attention(site, tmp_path):
    main(["new-backend", "mine", "-o", "here"])
    site.add_project(tmp_path / "here", "armpy_mine.py")
    b = armpy.GraphBuilder()
    x = b.input("x", [2, 5, 8])
    graph = b.build({"y": b.attention(b.matmul(x, np.eye(8, dtype=np.float32)), x, x, scale=0.5)})
    with armpy.load(graph, ["mine", "ref"]) as net:
        workloads = inspect(net).workloads
    assert [each.op for each in workloads if each.backend == "mine"] == ["matmul"] * 3


@pytest.mark.parametrize("name", ["ref", "REF", "core", "../up", "a b", "3d", "x-", "é"])
def test_a_taken_or_odd_name_writes_nothing(tmp_path, capsys, name):
    assert main(["new-backend", name]) == 2
    assert "name" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_it_overwrites_nothing(tmp_path):
    assert main(["new-backend", "mine"]) == 0
    source = tmp_path / "armpy-mine" / "armpy_mine.py"
    source.write_text("my work")
    assert main(["new-backend", "mine"]) == main(["new-backend", "mine", "-o", str(source)]) == 2
    assert source.read_text() == "my work"
