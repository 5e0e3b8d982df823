import pickle
import pickletools
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from tflite_reader.writer import Op, Spec, fed, model_table, to_bytes
from tools import tiny

import armpy_core as armpy
from armpy_core import tools
from armpy_core.backend import register


def copy_of(net):
    return pickle.loads(pickle.dumps(net))


def assert_alike(copy, net):
    inputs = tools.random_inputs(net)
    assert (copy.inputs, copy.outputs, copy.backends) == (net.inputs, net.outputs, net.backends)
    np.testing.assert_equal(copy.run(inputs), net.run(inputs))


def quantized_graph():
    b = armpy.GraphBuilder()
    x = b.dequantize(b.input("x", (2, 100), np.int8, armpy.Quantization(0.5, 3)))
    product = b.matmul(x, np.random.default_rng(0).random((100, 100), np.float32))
    y = b.quantize(product, dtype=np.uint8, quantization=armpy.Quantization([2, 4], [100, 128], axis=0))
    return b.build({"y": y, "constant": b.constant([1, 2])})


@pytest.mark.parametrize("model", [tiny.convnet, lambda: tiny.convnet().SerializeToString(), quantized_graph])
def test_a_copy_and_its_copies_compute_the_same(model):
    net = armpy.load(model(), ["ref"])
    copy = copy_of(copy_of(net))
    assert_alike(copy, net)
    assert_alike(copy_of(copy), net)


def test_another_process_needs_none_of_the_files(tmp_path, backend):
    folder = tmp_path / "model"
    folder.mkdir()
    model = tiny.with_weights(
        "g (float[5000] x) => (float[5000] y) { y = Add(x, w) }", w=np.arange(5000, dtype="f4")
    )
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.bin")
    net = armpy.load(folder / "m.onnx", [backend])
    shutil.rmtree(folder)
    code = "import pickle, sys; n = pickle.load(sys.stdin.buffer); "
    code += "print(*n.backends, n.run({'x': [1] * 5000})['y'][-1])"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(net), capture_output=True, check=True
    )
    assert done.stdout.decode().split() == [backend, "5000.0"]


def test_the_arguments_of_load_travel_as_they_were():
    backends, options, outputs = ["ref:first", "ref"], {"ref:first": {"decline": ["exp"]}}, ["c"]
    net = armpy.load(tiny.chain(), backends, options, outputs=outputs, progress=lambda *_: None)
    for argument in (backends, options["ref:first"]["decline"], outputs):
        argument.clear()
    placed = [(each.op, each.backend) for each in tools.inspect(copy_of(net)).workloads]
    assert placed == [("neg", "ref:first"), ("exp", "ref"), ("sin", "ref:first")]


def test_a_tflite_signature_travels():
    first, second = (Op(kind, [fed(np.float32([1]))], [Spec("float32", (1,))]) for kind in ("ABS", "NEG"))
    signatures = {"negate": (1, {"x": second.inputs[0]}, {"y": second.outputs[0]})}
    net = armpy.load(
        to_bytes(model_table([first], [second], signatures=signatures)), ["ref"], signature="negate"
    )
    assert copy_of(net).run({"x": [3]})["y"] == -3


def test_a_copy_opens_the_backends_of_its_own_machine_on_first_use():
    copy = copy_of(armpy.load(tiny.chain(), [tiny.Faulty()]))
    with pytest.raises(armpy.BackendError, match="no backend 'faulty'"):
        copy.run({"x": np.zeros((2, 3), np.float32)})
    unregister = register(tiny.Faulty())
    try:
        assert list(copy.backends) == ["faulty"]
    finally:
        unregister()


def test_threads_open_a_copy_once():
    copy = copy_of(armpy.load(tiny.chain(), ["ref"]))
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: copy._runner, range(8)))) == 1


def test_a_copy_that_is_closed_unused_stays_closed():
    net = armpy.load(tiny.chain(), ["ref"])
    copy = copy_of(net)
    copy.close()
    with pytest.raises(armpy.ArmpyError, match="closed"):
        copy.run({})
    assert net.run(tools.random_inputs(net))["y"].shape == (2, 3)


def test_the_only_class_of_ours_in_a_pickle_is_network():
    data = pickle.dumps(armpy.load(quantized_graph(), ["ref"]))
    texts = [argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)]
    assert [text for text in texts if "armpy" in text] == ["armpy_core.runtime.network"]


def restored(state):
    net = armpy.Network.__new__(armpy.Network)
    net.__setstate__(state)
    return net


SETTINGS = {
    "backends": ["ref"],
    "options": {},
    "precision": "float32",
    "signature": None,
    "keep_state": False,
    "outputs": None,
}


def test_format_1_stays_readable():
    graph = {
        "inputs": {"x": 0},
        "outputs": {"y": 1},
        "nodes": [("dequantize", "real", [0], 1, {"quantization": ((0.5,), (1,), None)})],
        "tensors": [((1,), "int8", ((0.5,), (1,), None), None), ((1,), "float32", None, None)],
    }
    assert restored({"version": 1, "settings": SETTINGS, "graph": graph}).run({"x": [5]})["y"] == 2
    state = {"version": 1, "settings": SETTINGS, "model": tiny.chain().SerializeToString(), "weights": {}}
    assert list(restored(state).outputs) == ["y"]


def test_a_newer_format_is_refused():
    with pytest.raises(armpy.ModelError, match="format 2"):
        restored({"version": 2})
