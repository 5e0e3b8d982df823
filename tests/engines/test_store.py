"""A subgraph compiles once, and is never handed another's bytes."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from engines import fake
from engines.fake import Engine, dense

import armpy_core as armpy
from armpy_core.backend import fingerprint, hookimpl, register, to_onnx
from armpy_core.backend.opened import open_plugin
from armpy_core.cli import main

pytestmark = pytest.mark.usefixtures("stored")


def compiles(graph, engine=None, **arguments):
    engine = engine or Engine()
    armpy.load(graph, [engine, "ref"], **arguments).close()
    return len(engine.compiled)


def entries(stored):
    return sorted(path for path in stored.iterdir() if path.is_file())


def test_a_fingerprint_covers_all_but_names():
    def variant(op="sub", swap=False, axis=0, dtype=np.float32, quantization=None, fill=0.0, inner=False):
        b = armpy.GraphBuilder()
        x, y = b.input("x", [2, 2], dtype, quantization), b.input("y", [2, 2], dtype)
        first = b.apply(op, *((y, x) if swap else (x, y)))
        last = b.pad(b.cumsum(first, axis=axis), pads=[(1, 0), (0, 0)], value=fill)
        return b.build({"out": last} | ({"inner": first} if inner else {}))

    changes = [
        {"op": "add"},
        {"swap": True},
        {"axis": 1},
        {"dtype": np.int8},
        {"fill": -0.0},
        {"inner": True},
    ]
    changes += [{"dtype": np.int8, "quantization": armpy.Quantization(scale)} for scale in (1, 2)]
    graphs = [variant(), *(variant(**change) for change in changes), dense(), dense(3), dense(weight=2)]
    assert len(set(map(fingerprint, graphs))) == len(graphs)
    assert fingerprint(dense(name="other")) == fingerprint(dense())


def test_a_second_binding_network_or_process_compiles_nothing():
    engine, feeds = Engine(), {"x": np.zeros((2, 80), np.float32)}
    with armpy.load(dense(), [engine]) as net:
        for binding in [net.bind(feeds) for _ in range(3)]:
            assert (binding.run()["y"] == 1).all()
    assert (len(engine.compiled), engine.loaded) == (1, 1)
    assert compiles(dense()) == 0
    code = "from engines.test_store import *; print(compiles(dense()), compiles(dense(5)))"
    environment = os.environ | {"PYTHONHASHSEED": "random"}
    child = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[1], env=environment, capture_output=True
    )
    assert child.stdout.split() == [b"0", b"1"], child.stderr.decode()


def test_inspect_says_where_the_bytes_came_from(tmp_path, capsys):
    (path := tmp_path / "dense.onnx").write_bytes(to_onnx(dense()))
    unregister = register(Engine())
    try:
        for source in ("compiled now", "from the store"):
            assert main(["inspect", str(path), "-b", "engine"]) == 0
            assert f"{fingerprint(dense())[:12]}, {source}" in capsys.readouterr().out
    finally:
        unregister()


def test_threads_that_load_at_once_compile_once():
    engine = Engine(refuse=lambda graph: time.sleep(0.2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: compiles(dense(), engine), range(4)))
    assert (len(engine.compiled), engine.loaded) == (1, 4)


def test_the_key_covers_the_backends_source_and_the_cores_release(tmp_path, monkeypatch):
    source = Path(shutil.copy(fake.__file__, tmp_path))
    monkeypatch.setattr(fake, "__file__", str(source))
    assert [compiles(dense()), compiles(dense())] == [1, 0]
    source.write_text("# Edited")
    assert compiles(dense()) == 1
    monkeypatch.setattr("importlib.metadata.version", lambda _: "99")
    assert compiles(dense()) == 1


def test_a_refusal_is_stored_too():
    assert [compiles(dense(), Engine(refuse=lambda graph: "no")) for _ in range(2)] == [1, 0]


def test_the_key_covers_weights_sizes_device_driver_options_and_precision():
    assert compiles(dense()) == compiles(dense(weight=2)) == compiles(dense(3)) == 1
    for engine in (Engine(device="other"), Engine(driver="2"), Engine(name="other")):
        assert compiles(dense(), engine) == 1
    assert compiles(dense(), precision="float16") == 1
    assert compiles(dense(), options={"engine": {"a": 1, "b": [2]}}) == 1
    assert compiles(dense(), options={"engine": {"a": 1, "b": [3]}}) == 1
    assert compiles(dense(), options={"engine": {"b": [2], "a": 1}}) == 0


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: b"", lambda x: x[:-1] + b"!", bytes.upper])
def test_a_damaged_entry_is_made_anew(stored, damage):
    compiles(dense())
    (entry,) = entries(stored)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(dense()), compiles(dense())] == [1, 0]


def test_bytes_that_the_backend_cannot_load_are_made_anew():
    class Choosy(Engine):
        @hookimpl
        def armpy_load(self, graph, compiled):
            assert self.compiled, "these are from an older driver"
            return super().armpy_load(graph, compiled)

    compiles(dense())
    engine = Choosy()
    assert (compiles(dense(), engine), engine.loaded) == (1, 1)


def test_the_least_recently_used_make_room(stored, monkeypatch):
    monkeypatch.setattr(armpy.limits, "store_bytes", 3500)
    device = open_plugin(Engine()).device
    for key in "abc":
        device.store(key, bytes(1000))
        for path in entries(stored):
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
    assert device.stored("a")
    device.store("d", bytes(1000))
    device.store("too large", bytes(4000))
    assert sum(path.stat().st_size for path in entries(stored)) <= 3500
    later = open_plugin(Engine()).device
    assert [key for key in [*"abcd", "too large"] if later.stored(key)] == ["a", "c", "d"]


def test_a_write_that_fails_leaves_the_earlier_entry_and_no_draft(stored, monkeypatch):
    def full(*_):
        raise OSError("the disk is full")

    open_plugin(Engine()).device.store("key", b"old")
    monkeypatch.setattr(os, "replace", full)
    open_plugin(Engine()).device.store("key", b"new")
    assert open_plugin(Engine()).device.stored("key") == b"old" and len(entries(stored)) == 1


@pytest.mark.parametrize("disk", ["working", "unwritable", "off"])
def test_what_a_network_used_seeds_another_that_has_no_cache(stored, tmp_path, monkeypatch, disk):
    if disk == "unwritable":
        stored.parent.mkdir(parents=True)
        stored.write_text("not a folder")
    if disk == "off":
        monkeypatch.setattr(armpy.limits, "store_bytes", 0)
    compiles(dense(9))
    first, asked = open_plugin(Engine()), []
    first.group(dense())
    first.device.store("costly", lambda: asked.append(1) or b"binary")
    assert not asked
    used = first.store.entries()
    assert len(used) == 2

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    engine = Engine()
    second = open_plugin(engine)
    second.store.seed(used)
    second.group(dense())
    assert not engine.compiled and second.device.stored("costly") == b"binary"
    assert second.store.entries() == used and not (tmp_path / "empty").exists()
    other = open_plugin(Engine(driver="2"))
    other.store.seed(used)
    assert other.device.stored("costly") is None
