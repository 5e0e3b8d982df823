"""A bad plugin is set aside with its reason, and harms no other."""

import json
import subprocess
import sys

import numpy as np
import pytest

import armpy_core as armpy
from armpy_core.backend import discovery
from armpy_core.cli import main

X = np.arange(3, dtype=np.float32)


def negation():
    b = armpy.GraphBuilder()
    return b.build({"y": b.neg(b.input("x", [3]))})


def hook(signature, body):
    return f"@hookimpl\ndef {signature}:\n    {body}\n"


def statuses(capsys):
    assert main(["backends", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


DAMAGE = {
    "import error": ("import no_such_module", "No module named 'no_such_module'"),
    "syntax error": ("def (", "SyntaxError"),
    "exit on import": ("raise SystemExit('goodbye')", "SystemExit: goodbye"),
    "open raises": (hook("armpy_open()", "raise OSError('plug it in')"), "OSError: plug it in"),
    "open exits": (hook("armpy_open()", "raise SystemExit('goodbye')"), "goodbye"),
    "open blames the caller": (
        "from armpy_core import InputError\n" + hook("armpy_open()", "raise InputError('give a port')"),
        "give a port",
    ),
    "open returns nothing": (hook("armpy_open()", "pass"), "must return a Device"),
    "device not initialised": (
        "class Mine(Device):\n    def __init__(self): pass\n" + hook("armpy_open()", "return Mine()"),
        "super().__init__",
    ),
    "speed is no number": (hook("armpy_open()", "return Device('x', 'fast')"), "a number for speed"),
    "misspelt hook": (hook("armpy_reconfigur()", "pass"), "did you mean armpy_reconfigure?"),
    "misspelt prefix": (hook("armp_rewrite()", "pass"), "did you mean armpy_rewrite?"),
    "misspelt and undecorated": ("def armpy_rewrit(): pass", "did you mean armpy_rewrite?"),
    "no decorator": ("def armpy_rewrite(graph): pass", "armpy_rewrite lacks the @hookimpl decorator"),
    "missing hook": ("del armpy_supports", "lacks the hook armpy_supports"),
    "no introduction": ("del armpy_backend", "lacks the hook armpy_backend"),
    "unknown argument": (hook("armpy_supports(nod)", "pass"), "'nod'"),
    "argument with a default": (
        hook("armpy_supports(node=None)", "pass"),
        "'node' of armpy_supports has a default",
    ),
    "keyword-only argument": (hook("armpy_supports(*, node)", "pass"), "keyword-only"),
    "newer API": (
        hook("armpy_backend()", "return BackendInfo(NAME, 3)") + hook("armpy_future()", "pass"),
        "needs backend API 3",
    ),
    "introduction raises": (hook("armpy_backend()", "1 / 0"), "ZeroDivisionError"),
    "introduction is a str": (hook("armpy_backend()", "return NAME"), "must return a BackendInfo"),
    "another name": ("NAME = 'ref'", "calls itself 'ref'"),
}


@pytest.mark.parametrize(("changes", "reason"), DAMAGE.values(), ids=DAMAGE)
def test_it_is_set_aside_with_the_reason(site, capsys, changes, reason):
    site.add("bad", changes)
    site.add("good", hook("armpy_open()", "return Device('fast', speed=1000)"))

    with pytest.warns(armpy.FallbackWarning) as warned, armpy.load(negation()) as net:
        assert "bad" not in net.backends and {"good", "ref"} <= net.backends.keys()
        np.testing.assert_array_equal(net.run({"x": X})["y"], -X)
    assert reason in str(warned[0].message)
    with pytest.raises(armpy.BackendError, match="'bad'") as raised:
        armpy.load(negation(), ["bad", "ref"])
    assert reason in str(raised.value)
    (status,) = (status for status in statuses(capsys) if status["name"] == "bad")
    assert not status["usable"] and reason in status["problem"]


def test_an_entry_point_that_is_no_module_harms_no_other(site, capsys):
    site.declare("armpy-bad", {"bad": "not a module!"})
    assert {status["name"]: status["usable"] for status in statuses(capsys)}.items() >= {
        ("bad", False),
        ("ref", True),
    }


def test_a_plugin_that_is_not_asked_for_is_not_imported(site):
    site.add("bystander")
    armpy.load(negation(), ["ref"]).close()
    assert "armpy_bystander" not in sys.modules


def test_a_hook_for_a_later_core_can_be_marked_optional(site):
    site.add("ahead", "import armpy_core\n@hookimpl(optionalhook=True)\ndef armpy_future(): pass")
    with armpy.load(negation(), ["ahead"]) as net:
        np.testing.assert_array_equal(net.run({"x": X})["y"], -X)


def test_a_newcomer_cannot_take_a_name(site, capsys):
    site.add("ref", distribution="aaa-impostor")
    with armpy.load(negation(), ["ref"]) as net:
        assert net.backends["ref"].startswith("NumPy")
    claimants = {each["distribution"]: each["problem"] for each in statuses(capsys) if each["name"] == "ref"}
    assert claimants == {"armpy-ref": None, "aaa-impostor": "the name 'ref' is taken by armpy-ref"}


def test_a_plugin_that_has_lost_its_metadata_still_loads(site):
    site.add("bare")
    next(site.folder.glob("armpy_bare-*/METADATA")).unlink()
    with armpy.load(negation()) as net:
        assert {"bare", "ref"} <= net.backends.keys()


@pytest.mark.parametrize("order", [list, lambda points: list(points)[::-1]])
def test_order_does_not_depend_on_discovery(site, monkeypatch, order):
    import importlib.metadata

    for name, speed in [("b", 500), ("a", 500), ("z", 900)]:
        site.add(name, hook("armpy_open()", f"return Device(__name__, {speed})"))
    for distribution in ("y-twin", "x-twin"):
        site.add("twin", hook("armpy_open()", "return Device(__name__, 400)"), distribution)
    found = importlib.metadata.entry_points
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda **which: order(found(**which)))
    with armpy.load(negation()) as net:
        assert list(net.backends.values())[:4] == ["armpy_z", "armpy_a", "armpy_b", "x_twin"]


@pytest.mark.parametrize(
    "changes",
    [
        hook("armpy_supports()", "raise KeyError('boom')"),
        hook("armpy_create_workload()", "raise KeyError('boom')"),
        "def boom(x): raise KeyError('boom')\n"
        + hook(
            "armpy_create_workload(device, node, inputs, outputs)",
            "return HostWorkload(device, node, boom, inputs, outputs)",
        ),
        hook("armpy_reconfigure()", "raise KeyError('boom')"),
    ],
    ids=["supports", "create", "run", "reconfigure"],
)
def test_an_exception_names_the_backend_and_the_node(site, changes):
    site.add("wild", changes)
    with (
        pytest.raises(armpy.BackendError, match=r"'wild'.*node 'neg_0'.*KeyError: 'boom'") as raised,
        armpy.load(negation(), ["wild", "ref"]) as net,
        net.bind({"x": X}) as io,
    ):
        io.run()
    assert isinstance(raised.value.__cause__, KeyError)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (hook("armpy_create_workload()", "return print"), "must return a Workload"),
        (hook("armpy_allocator()", "return 7"), "must return an Allocator"),
        (hook("armpy_rewrite()", "pass"), "must return a Graph"),
        (
            hook("armpy_rewrite(graph)", "return type(graph)(graph.inputs, graph.outputs, ())"),
            "lost an output",
        ),
    ],
)
def test_a_wrong_answer_names_the_backend(site, changes, words):
    site.add("wild", changes)
    with pytest.raises(armpy.BackendError, match=f"'wild'.*{words}"):
        armpy.load(negation(), ["wild", "ref"])


def test_importing_the_core_looks_for_no_plugin(site):
    site.add("loud", "print('imported')")
    code = "import sys, armpy_core, armpy_core.backend, armpy_core.testing; print('pyopencl' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=site.folder, capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
    assert "loud" in [plugin.name for plugin in discovery.plugins()]
