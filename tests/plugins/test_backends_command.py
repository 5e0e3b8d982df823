import json
import os
import subprocess
import sys

from armpy_core.backend import discovery
from armpy_core.cli import main


def test_it_lists_versions_devices_and_status(site, capsys):
    site.add(
        "twin",
        "@hookimpl\ndef armpy_devices(): return ['left', '[bold]right\\x1b[2J']\n"
        "@hookimpl\ndef armpy_open(): return Device('left')",
    )
    site.add("broken", "raise OSError('no cable: plug it in')")
    assert main(["backends"]) == 0
    output = capsys.readouterr().out
    assert "twin (armpy-twin 1.2.3): usable\n  opens: left\n  device: left\n  device: [bold]right" in output
    assert (
        "broken (armpy-broken 1.2.3): unusable\n  it fails to import: OSError: no cable: plug it in" in output
    )
    assert "\x1b" not in output


def test_it_fails_when_no_backend_works(site, monkeypatch, capsys):
    site.add("broken", "1 / 0")
    only_broken = [plugin for plugin in discovery.plugins() if plugin.name == "broken"]
    monkeypatch.setattr("armpy_core.cli.backends.plugins", lambda: only_broken)
    assert main(["backends"]) == 1
    assert "pip install" in capsys.readouterr().err


def test_opencl_without_a_device_gets_a_cause_and_a_cure():
    # PoCL then lists a platform with no device, whether it comes from pip or from the system.
    environment = os.environ | {"POCL_DEVICES": "none"}
    command = [sys.executable, "-m", "armpy_core.cli", "backends", "--json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    (cl,) = (status for status in json.loads(done.stdout) if status["name"] == "cl")
    assert not any("Portable Computing Language" in device for device in cl["devices"])
    assert cl["usable"] or (
        "no OpenCL platform has a device" in cl["problem"] and "install" in cl["problem"].lower()
    )
