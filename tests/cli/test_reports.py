import json
import sys
from itertools import count
from pathlib import Path

import pytest
from onnx_reader.oracle import parsed
from tools import tiny

from armpy_core.backend import register
from armpy_core.cli import output

SPLIT = "-b ref:first,ref -O ref:first.decline=exp"


@pytest.fixture(autouse=True)
def chain(save):
    save(tiny.chain())


@pytest.fixture
def faulty():
    unregister = register(tiny.Faulty("exp"))
    yield
    unregister()


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_inspect(armpy):
    lines = words(armpy(f"inspect m.onnx {SPLIT} --draw placed.dot").out)
    assert {"x float32[2, 3]", "workloads 3 on ref:first, 1 on ref", "copies 2"} <= set(lines)
    assert "grow ref #1 exp ref:first: the option 'decline' names exp" in lines
    assert any(line.startswith("negate ref:first -> ref 24 B shared") for line in lines)
    assert "#1 exp on ref" in Path("placed.dot").read_text()
    report = armpy(f"inspect m.onnx {SPLIT} --json").json
    assert report["inputs"] == {"x": {"shape": [2, 3], "dtype": "float32", "quantization": None}}
    assert report["nodes"][1]["backends"] == ["ref"]


def test_inspect_hides_idle_nodes_unless_asked(armpy, save):
    save(tiny.convnet())
    assert "norm ref merged into #0" in " ".join(words(armpy("inspect m.onnx -b ref").out))
    assert [
        "double folded" in words(armpy(f"inspect m.onnx -b ref {flag}").out) for flag in ("", "--all")
    ] == [False, True]


def test_long_names_are_shortened_unless_asked(armpy, save):
    model = tiny.chain()
    model.graph.node[0].name = name = "a" * 50 + "b" * 50
    save(model)
    assert f"{'a' * 30}...{'b' * 30} ref #0 neg" in words(armpy("inspect m.onnx -b ref").out)
    assert name in armpy("inspect m.onnx -b ref --all").out


def test_inspect_shows_what_it_can_without_sizes(armpy, save):
    save("g (float[2, n] x) => (float[2, n] y) { y = Neg(x) }")
    done = armpy("inspect m.onnx -b ref")
    assert done.code == 0
    assert "x float32[2, n]" in words(done.out)
    assert "--shape x=2xN" in done.err
    assert armpy("inspect m.onnx -b ref --json").json["model"]["inputs"]["x"]["shape"] == [2, "n"]
    assert armpy("inspect m.onnx -b ref --json --shape n=5").json["outputs"]["y"]["shape"] == [2, 5]


def test_bench_puts_backends_side_by_side(armpy):
    command = f"bench m.onnx --runs 3 -b ref {SPLIT}"
    timings = armpy(f"{command} --json").json
    assert [list(each["backends"]) for each in timings] == [["ref"], ["ref:first", "ref"]]
    assert all(0 < each["min"] <= each["median"] <= each["p90"] <= each["max"] for each in timings)
    lines = words(armpy(command).out)
    assert lines[0] == "ref ref:first,ref"
    assert [line.split()[0] for line in lines[1:4]] == ["load", "compile", "first"]


def test_bench_keeps_the_columns_that_can_run(armpy):
    done = armpy("bench m.onnx --runs 1 -b ref:few -b ref -O ref:few.decline=exp")
    assert (done.code, words(done.out)[0]) == (4, "ref")
    assert "on ref:few" in done.err


def test_bench_times_every_usable_backend_by_default(armpy):
    assert [list(each["backends"]) for each in armpy("bench m.onnx --runs 1 --json").json][-2:] == [
        ["cl", "ref"],
        ["ref"],
    ]


def test_profile(armpy):
    report = armpy(f"profile m.onnx {SPLIT} --runs 1 --json --trace t.json").json
    assert [entry["nodes"] for entry in report["workloads"]] == [["negate"], ["grow"], ["wave"], ["last"]]
    assert "grow" in [event["name"] for event in json.loads(Path("t.json").read_text())["traceEvents"]]
    lines = words(armpy("profile m.onnx -b ref --top 2").out)
    assert lines[3].startswith("All workloads (4)")


def test_compare_names_the_node_that_makes_a_nan(armpy):
    model = parsed(
        "g (float[2] x) => (float[2] y) { none = Sub(x, x) ratio = Div(none, none) y = Neg(ratio) }"
    )
    Path("nan.onnx").write_bytes(model.SerializeToString())
    done = armpy("compare nan.onnx -b ref --against ref:b")
    assert "The outputs hold NaN, first made at 'ratio'" in done.out
    assert "div on ref:b makes element [0] from finite inputs" in done.out
    assert armpy("compare nan.onnx -b ref --against ref:b --json").json["first_nan"]["nodes"] == ["ratio"]


def test_compare(armpy, faulty):
    done = armpy("compare m.onnx -b faulty")
    assert done.code == 1
    assert "faulty against ref: they first diverge at 'grow'" in done.out
    assert armpy("compare m.onnx -b faulty --json").json["first_divergence"]["nodes"] == ["grow"]
    assert armpy("compare m.onnx -b faulty --tolerance 10").code == 0
    done = armpy("compare m.onnx -b ref --against ref:b,ref -O ref:b.decline=exp")
    assert (done.code, words(done.out)[-1]) == (
        0,
        "ref against ref:b,ref: all 4 tensors agree within 0.0001.",
    )
    assert "both sides would run on ref" in armpy("compare m.onnx -b ref").err


@pytest.mark.parametrize("command", ["run", "inspect", "bench", "profile", "compare --against ref:b"])
def test_commands_follow_shapes_that_depend_on_data(armpy, save, command):
    save(tiny.data_dependent())
    done = armpy(f"{command} m.onnx x=[1,0,2] -b ref --json")
    assert (done.code, done.err) == (0, "")
    assert done.json


@pytest.mark.parametrize(
    "command", ["run --random", "run", "inspect", "bench --runs 1", "profile", "compare -b faulty --against"]
)
def test_names_are_never_markup_or_control_codes(armpy, save, faulty, command):
    name = "[/bold]:smile:\x1b]0;title\x07\x9b\u202e\r"
    model = tiny.chain()
    for node in model.graph.node:
        node.name = name
        node.input[:] = [name + x for x in node.input]
        node.output[:] = [name + y for y in node.output]
    for value in (*model.graph.input, *model.graph.output):
        value.name = name + value.name
    save(model)
    done = armpy(command if "compare" in command else f"{command} -b", "ref", "m.onnx")
    assert r"[/bold]:smile:\x1b]0;title\x07\x9b\u202e\r" in done.out + done.err
    assert (done.out + done.err).replace("\n", "").isprintable()


@pytest.mark.parametrize("on_terminal", [False, True])
def test_progress_shows_on_a_terminal_alone(capsys, monkeypatch, on_terminal):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    monkeypatch.setattr(output, "monotonic", count().__next__)
    with output.progress_bar("[compiling]") as advance:
        for done in (1, 2, 3, 1):
            advance(done, 3)
    out, err = capsys.readouterr()
    assert (out, "[compiling]" in err and "2/3" in err, bool(err)) == ("", on_terminal, on_terminal)
