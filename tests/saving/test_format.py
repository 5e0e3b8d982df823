"""The layout that docs/saving.md gives, read and written here without armpy's code; and damage to it."""

import contextlib
import hashlib
import json
import pickle
import random
import struct
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from saving.fakes import Compiling
from tools import tiny

import armpy_core as armpy
from armpy_core import tools

# Written by the first release that could save. They are never made anew.
SAMPLES = Path(__file__).with_name("format_1")

pytestmark = pytest.mark.filterwarnings("ignore:.* is compiled again")


def taken_apart(data):
    magic, version, size, checksum = struct.unpack_from("<8sIQ32s", data)
    assert (magic, version, checksum) == (b"\x89ARMPY\r\n", 1, hashlib.sha256(data[52 : 52 + size]).digest())
    index, rest, contents = json.loads(data[52 : 52 + size]), data[52 + size :], []
    for section in index["sections"]:
        contents.append(rest[: section["size"]])
        rest = rest[section["size"] :]
        assert hashlib.sha256(contents[-1]).hexdigest() == section["sha256"]
    assert not rest
    return index, contents


def put_together(index, contents, version=1):
    text = json.dumps(index).encode()
    header = struct.pack("<8sIQ32s", b"\x89ARMPY\r\n", version, len(text), hashlib.sha256(text).digest())
    return b"".join([header, text, *contents])


def listed(kind, data):
    return {"kind": kind, "name": "", "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def sample(name):
    return (SAMPLES / f"{name}.armpy").read_bytes()


def test_the_samples_of_format_1_compute_what_they_did(monkeypatch):
    for name in ("loads", "load", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    with pytest.warns(UserWarning, match="saved on backend 'compiling'"):
        net = armpy.load(SAMPLES / "onnx.armpy", ["ref"])
    assert net.run({"x": [1, 2, 3]})["sum"].tolist() == [11, 22, 33]
    results = armpy.load(SAMPLES / "graph.armpy", ["ref"]).run({"x": [[3, 5], [7, 9]]})
    assert (results["y"].tolist(), results["y"].dtype) == ([[10, 10], [22, 22]], np.uint8)


def test_a_new_file_has_the_documented_layout(tmp_path):
    armpy.load(tiny.chain(), [Compiling()]).save(tmp_path / "new.armpy")
    index, contents = taken_apart((tmp_path / "new.armpy").read_bytes())
    kinds = [kind for kind, _ in groupby(section["kind"] for section in index["sections"])]
    assert kinds == ["model", "compiled", "trace"]
    assert contents[0] == tiny.chain().SerializeToString()
    assert index["settings"] == {
        "precision": "float32",
        "signature": None,
        "keep_state": False,
        "outputs": None,
    }
    assert index["backends"][0]["device"] == "chip"


def test_unknown_sections_and_fields_are_passed_over():
    index, contents = taken_apart(sample("onnx"))
    index["sections"].insert(0, listed("plan", b"later"))
    index["backends"][0]["release"] = "99"
    with pytest.warns(UserWarning, match="armpy-core '99'"):
        net = armpy.load(put_together(index | {"more": 1}, [b"later", *contents]), [Compiling()])
    assert net.run({"x": [0, 0, 0]})["sum"].tolist() == [10, 20, 30]


def test_a_newer_format_is_refused():
    with pytest.raises(armpy.ModelError, match=r"format 2.*upgrade"):
        armpy.load(put_together(*taken_apart(sample("onnx")), version=2), ["ref"])


def test_every_changed_missing_or_extra_byte_is_refused():
    data = sample("onnx")
    flipped = [data[:i] + bytes([data[i] ^ 1 << i % 8]) + data[i + 1 :] for i in range(len(data))]
    for damaged in (*flipped, *(data[:i] for i in range(len(data))), data + b"\0"):
        with pytest.raises(armpy.ModelError):
            armpy.load(damaged, ["ref"])


def test_damage_to_a_large_section_is_found(tmp_path):
    model = tiny.with_weights("g (float[1] x) => (float[n] y) { y = Add(x, w) }", w=np.ones(3 << 20, "f4"))
    with armpy.load(model, ["ref"]) as net:
        net.save(path := tmp_path / "large.armpy")
    armpy.load(path, ["ref"]).close()
    with path.open("r+b") as file:
        file.seek(5 << 20)
        file.write(b"\1")
    with pytest.raises(armpy.ModelError, match="'model' fails its checksum"):
        armpy.load(path, ["ref"])


def mutated(value, generator):
    """With one value somewhere inside replaced or dropped."""
    if not (isinstance(value, list | dict) and value) or generator.random() < 0.1:
        return generator.choice([None, True, -1, 0, 1, 2, 2**70, 0.5, "", "O", "0", "neg", [], [[]], [7], {}])
    key = generator.choice([*value] if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    if generator.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated(value[key], generator)
    return value


@pytest.mark.parametrize("name", ["onnx", "graph"])
def test_nonsense_under_good_checksums_is_refused_or_runs(name):
    generator = random.Random(0)
    for _ in range(600):
        index, contents = taken_apart(sample(name))
        if name == "graph" and generator.random() < 0.8:
            contents[0] = json.dumps(mutated(json.loads(contents[0]), generator)).encode()
            index["sections"][0] = listed("graph", contents[0])
        else:
            index = mutated(index, generator)
        with contextlib.suppress(armpy.ArmpyError), armpy.load(put_together(index, contents), ["ref"]) as net:
            assert net.run(tools.random_inputs(net)).keys() == net.outputs.keys()
