"""What a file may hold besides operators: weights in their several forms, defaults and functions."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_reader.oracle import assert_agrees, assert_close, declared, model_of, noise, one_node, parsed, run

import armpy_core as armpy
from armpy_core.readers.storage import FileStorage

WEIGHTS = noise(100, 80)


def product_model():
    """Its weights are read again for each new number of rows, since a slice of them is computed from it."""
    model = parsed("""test (float[N, 100] x) => (float[N, M] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        rows = Shape<end = 1>(x)
        part = Slice(w, zero, rows, one)
        y = MatMul(x, part)
    }""")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return model


def assert_multiplies(net, rows):
    x = noise(rows, 100)
    assert_close(net.run({"x": x}).values(), [x @ WEIGHTS[:, :rows]])


def save_with_weight_file(folder, **entries):
    """The model's path. `entries` replace what the model says about the weight file."""
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(product_model(), path, save_as_external_data=True, location="weights.bin")
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[-1].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
def test_every_type_in_either_encoding(dtype, raw):
    dtype = np.dtype(dtype)
    bounds = {"i": np.iinfo, "u": np.iinfo, "f": np.finfo}.get(dtype.kind)
    values = np.array([bounds(dtype).min, 0, 1, bounds(dtype).max] if bounds else [True, False], dtype)
    model = model_of([], {}, ["w"])
    code = helper.np_dtype_to_tensor_dtype(dtype)
    model.graph.initializer.append(
        helper.make_tensor("w", code, values.shape, values.tobytes() if raw else values, raw)
    )
    np.testing.assert_array_equal(run(model, {})[0], values, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    model = model_of([], {}, ["w"])
    parts = numpy_helper.from_array(np.float32([7, 8]), "w"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    np.testing.assert_array_equal(run(model, {})[0], [[0, 7, 0], [0, 0, 8]])


def test_an_initializer_listed_as_an_input_is_a_default():
    model, feeds = one_node("Add", np.float32([1, 2]), np.float32([10, 20]))
    model.graph.input.append(declared("c0", feeds["x"]))
    with armpy.load(model, backends=["ref"]) as net:
        assert list(net.inputs) == ["x"]
        assert net.run(feeds)["y0"].tolist() == [11, 22]
        assert net.run(feeds | {"c0": np.float32([5, 5])})["y0"].tolist() == [6, 7]


def test_sizes_that_the_file_leaves_open_are_symbolic():
    model, _ = one_node("Neg", noise(1))
    model.graph.input[0].CopyFrom(
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", None, -1, "?", 2])
    )
    with armpy.load(model, backends=["ref"]) as net:
        assert net.inputs["x"].shape == ("n", "x_1", "x_2", "x_3", 2)
        assert net.run({"x": noise(1, 2, 3, 4, 2)})["y0"].shape == (1, 2, 3, 4, 2)


def test_nodes_out_of_order():
    nodes = [helper.make_node("Neg", ["a"], ["y"]), helper.make_node("Exp", ["x"], ["a"])]
    assert_agrees(model_of(nodes, {"x": noise(3)}, ["y"]), {"x": noise(3)})


def test_local_functions_with_attributes_defaults_and_omitted_inputs():
    model = parsed("""test (float[4] x) => (float[4] y, float[4] z) <float top = {0.25}> {
        y = local.Twice<slope = 0.5>(x)
        z = local.Leaky(x, top)
    }
    <domain: "local", opset_import: ["": 21]>
    Leaky <alpha: float = 0.125> (x, high) => (y) {
        t = LeakyRelu<alpha: float = @alpha>(x)
        y = Clip(t, "", high)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (x) => (y) {
        t = local.Leaky<alpha: float = @slope>(x)
        y = local.Leaky(t)
    }""")
    assert_agrees(model, {"x": np.float32([-2, -1, 0, 1])})


def test_weight_file_is_found_beside_the_model(tmp_path):
    with armpy.load(save_with_weight_file(tmp_path / "a földer"), backends=["ref"]) as net:
        assert_multiplies(net, 3)


def test_model_and_weight_file_may_be_links_into_one_folder(tmp_path):
    real = save_with_weight_file(tmp_path / "blobs").parent
    (tmp_path / "snapshot").mkdir()
    for file in real.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    with armpy.load(tmp_path / "snapshot" / "model.onnx", backends=["ref"]) as net:
        assert_multiplies(net, 3)


@pytest.mark.parametrize("location", ["../weights.bin", "{outside}", "link.bin", "up/weights.bin"])
def test_weight_file_outside_the_folder_is_refused(tmp_path, location):
    outside = tmp_path / "weights.bin"
    outside.write_bytes(WEIGHTS.tobytes())
    path = save_with_weight_file(tmp_path / "inner", location=location.format(outside=outside))
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(armpy.ModelError, match="outside the model's folder"):
        armpy.load(path, backends=["ref"])


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"location": "."}, "is missing"),
        ({"offset": "4"}, "past the end of 'weights.bin'"),
        ({"offset": "-1"}, "not a position"),
        ({"length": "12"}, "needs 32000 bytes"),
    ],
)
def test_bad_reference_to_a_weight_file(tmp_path, entries, message):
    with pytest.raises(armpy.ModelError, match=message):
        armpy.load(save_with_weight_file(tmp_path, **entries), backends=["ref"])


def test_bytes_cannot_have_a_weight_file(tmp_path):
    with pytest.raises(armpy.ModelError, match="load it by its path"):
        armpy.load(save_with_weight_file(tmp_path).read_bytes(), backends=["ref"])


def test_a_loaded_file_may_be_deleted(tmp_path):
    onnx.save(product_model(), tmp_path / "model.onnx")
    with armpy.load(tmp_path / "model.onnx", backends=["ref"]) as net:
        (tmp_path / "model.onnx").unlink()
        assert_multiplies(net, 3)


def open_files_in(folder):
    return [file for file in psutil.Process().open_files() if file.path.startswith(str(folder))]


def test_closing_a_network_closes_its_files(tmp_path):
    with armpy.load(save_with_weight_file(tmp_path), backends=["ref"]) as net:
        assert len(open_files_in(tmp_path)) == 2
    assert not open_files_in(tmp_path)
    with pytest.raises(armpy.ArmpyError, match="closed"):
        pickle.dumps(net)


@pytest.mark.parametrize(
    ("entries", "arguments"),
    [({"offset": "4"}, {}), ({}, {"outputs": ["absent"]}), ({}, {"precision": "int4"})],
)
def test_a_load_that_fails_leaves_no_file_open(tmp_path, entries, arguments):
    with pytest.raises(armpy.ArmpyError) as caught:
        armpy.load(save_with_weight_file(tmp_path, **entries), backends=["ref"], **arguments)
    assert caught.traceback and not open_files_in(tmp_path)


def test_threads_may_read_one_file_at_once(tmp_path):
    data = np.random.default_rng(0).bytes(1 << 18)
    (tmp_path / "weights.bin").write_bytes(data)
    storage, offsets = FileStorage(tmp_path / "weights.bin"), range(0, 200_000, 500)
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda offset: storage.read(offset, 20_000).tobytes(), offsets)
    assert all(part == data[offset : offset + 20_000] for offset, part in zip(offsets, parts, strict=True))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_read_its_parents_file(tmp_path):
    with armpy.load(save_with_weight_file(tmp_path), backends=["ref"]) as net:
        if not (child := os.fork()):
            try:
                pickle.dumps(net)
            except armpy.BackendError:
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert_multiplies(net, 3)


def test_a_loaded_file_that_is_overwritten_is_noticed(tmp_path):
    onnx.save(product_model(), tmp_path / "model.onnx")
    with armpy.load(tmp_path / "model.onnx", backends=["ref"]) as net:
        (tmp_path / "model.onnx").write_bytes(bytes(40_000))
        with pytest.raises(armpy.ArmpyError, match="has changed since it was loaded"):
            assert_multiplies(net, 3)


def test_an_ordinary_model_does_not_import_the_onnx_package(tmp_path):
    onnx.save(product_model(), tmp_path / "model.onnx")
    script = "import sys, armpy_core; armpy_core.load(sys.argv[1], ['ref']); print('onnx' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.onnx"]).strip() == b"False"
    )
