"""Which arrays are imported, which are copied, and which are refused."""

import array
import gc
import mmap
import weakref
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import armpy_core as armpy
from memory.fakes import Island
from memory.graphs import SIZE, filled, plus_one, shifted, sum_of_two, surroundings_are_intact

IMPORTED = {"shared", "pinned"}
VALUES = np.arange(SIZE, dtype=np.float32)


def test_a_run_reads_the_input_as_it_is_now(net):
    x, y = net.empty("x"), net.empty("y")
    with net.bind({"x": x}, {"y": y}, copy="never") as io:
        for value in (1, 5):
            x[...] = value
            assert io.run()["y"] is y
            assert_array_equal(y, value + 1)


def test_after_a_replacement_the_old_arrays_are_free_and_untouched(net):
    a, p, b, q = filled(net, "x"), net.empty("y"), filled(net, "x", 100), net.empty("y")
    with net.bind({"x": a}, {"y": p}) as io:
        io.run()
        io.replace({"x": b}, {"y": q})
        was_a = weakref.ref(a)
        del a
        assert was_a() is None
        io.run()
    assert_array_equal(q, b + 1)
    assert_array_equal(p, VALUES + 1)


def test_bound_arrays_are_kept_alive_until_close(net):
    x, y = filled(net, "x"), net.empty("y")
    io = net.bind({"x": x}, {"y": y})
    references = [weakref.ref(x), weakref.ref(y)]
    del x, y
    gc.collect()
    assert_array_equal(io.run()["y"], VALUES + 1)
    assert all(reference() is not None for reference in references)
    io.close()
    assert all(reference() is None for reference in references)


def test_results_belong_to_the_caller(net):
    x = net.empty("x")
    with net.bind({"x": x}) as io:
        results = []
        for value in (1, 2):
            x[...] = value
            results += [net.run({"x": x})["y"], io.run()["y"]]
    net.close()
    assert [result[0] for result in results] == [2, 2, 3, 3]
    assert all(result.flags.writeable for result in results)


def test_a_transposed_input_is_read_in_its_own_order(backend):
    x = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2).transpose(0, 2, 3, 1)
    with armpy.load(plus_one(x.shape), [backend]) as net, net.bind({"x": x}) as io:
        for y in (net.run({"x": x})["y"], io.run()["y"]):
            assert (y - 1).ravel().tolist() == [0, 4, 1, 5, 2, 6, 3, 7]
        assert io.modes == {"x": "copied"} and "contiguous" in io.reasons["x"]
        with pytest.raises(armpy.BindError, match="contiguous"):
            net.bind({"x": x}, copy="never")


@pytest.mark.parametrize("x_offset", [0, 4, 1])
@pytest.mark.parametrize("y_offset", [0, 4, 1])
def test_each_mix_of_alignments(net, x_offset, y_offset):
    x, y = shifted(net, "x", x_offset), shifted(net, "y", y_offset)
    with net.bind({"x": x}, {"y": y}) as io:
        for start in (0, 50):
            x[...] = VALUES + start
            io.run()
            assert_array_equal(y, VALUES + start + 1)
            assert_array_equal(net.run({"x": x})["y"], y)
        modes, reasons = io.modes, io.reasons
    assert surroundings_are_intact(x) and surroundings_are_intact(y)
    for name, offset in {"x": x_offset, "y": y_offset}.items():
        assert modes[name] in {0: IMPORTED, 4: {*IMPORTED, "copied"}, 1: {"copied"}}[offset]
        assert modes[name] != "copied" or "align" in reasons[name]
    if "copied" in modes.values():
        with pytest.raises(armpy.BindError, match="align"):
            net.bind({"x": x}, {"y": y}, copy="never")


def test_switching_back_and_forth_between_importing_and_copying(net):
    xs, ys = ([shifted(net, name, offset) for offset in (0, 1)] for name in "xy")
    with net.bind({"x": xs[0]}, {"y": ys[0]}) as io:
        for turn, (i, j) in enumerate([(1, 0), (0, 0), (0, 1), (1, 1), (1, 0), (0, 1), (0, 0), (0, 0)]):
            io.replace({"x": xs[i]}, {"y": ys[j]})
            xs[i][...], xs[1 - i][...], ys[1 - j][...] = VALUES + turn, -1, -1
            io.run()
            assert_array_equal(ys[j], VALUES + turn + 1)
            assert_array_equal(ys[1 - j], -1)
            assert [mode == "copied" for mode in io.modes.values()] == [i, j]


def test_an_output_can_become_the_next_input(net):
    x, y = filled(net, "x"), net.empty("y")
    with net.bind({"x": x}, {"y": y}, copy="never") as io:
        for _ in range(5):
            io.run()
            x, y = y, x
            io.replace({"x": x}, {"y": y})
    assert_array_equal(x, VALUES + 5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros(2 * SIZE, np.float32)[::2],
        lambda: np.zeros(SIZE, np.float32)[::-1],
        lambda: np.zeros(SIZE, np.dtype(np.float32).newbyteorder()),
    ],
    ids=["strided", "reversed", "byte-swapped"],
)
def test_awkward_layouts_are_copied_both_ways(net, make):
    x, y = make(), make()
    with net.bind({"x": x}, {"y": y}) as io:
        x[...] = VALUES
        io.run()
        assert io.modes == {"x": "copied", "y": "copied"}
    assert_array_equal(y, VALUES + 1)


def test_mapped_memory_is_imported_and_can_be_closed_afterwards(net):
    with (
        mmap.mmap(-1, VALUES.nbytes) as x,
        mmap.mmap(-1, VALUES.nbytes) as y,
        net.bind({"x": x}, {"y": y}, copy="never") as io,
    ):
        x[:] = VALUES.tobytes()
        io.run()
        assert y[:] == (VALUES + 1).tobytes()
    with pytest.raises(armpy.InputError, match="closed"):
        net.bind({"x": x})


def test_a_read_only_file_is_an_input(net, tmp_path):
    VALUES.tofile(tmp_path / "x")
    with net.bind({"x": np.memmap(tmp_path / "x", np.float32, "r")}) as io:
        assert_array_equal(io.run()["y"], VALUES + 1)


def test_shared_memory_is_imported(net):
    memory = SharedMemory(create=True, size=VALUES.nbytes)
    memory.unlink()
    with net.bind({"x": memory.buf}, copy="never") as io:
        memory.buf[:] = VALUES.tobytes()
        assert_array_equal(io.run()["y"], VALUES + 1)
    memory.close()


def test_a_typed_buffer_is_bound(net):
    x, y = array.array("f", VALUES), array.array("f", VALUES)
    with net.bind({"x": x}, {"y": y}) as io:
        x[0] = 41
        io.run()
    assert y[:2].tolist() == [42, 2]


def test_dlpack_tensors_are_imported(net):
    class Tensor:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x, y = net.empty("x"), net.empty("y")
    with net.bind({"x": Tensor(x)}, {"y": Tensor(y)}, copy="never") as io:
        x[...] = VALUES
        io.run()
    assert_array_equal(y, VALUES + 1)


@pytest.mark.sweep
def test_torch_tensors_are_bound(net):
    torch = pytest.importorskip("torch")
    x, y = torch.zeros(SIZE), torch.zeros(SIZE)
    with net.bind({"x": x}, {"y": y}) as io:
        x += 2
        io.run()
        assert y.tolist() == [3] * SIZE
        with pytest.raises(armpy.InputError, match="DLPack"):
            io.replace({"x": torch.zeros(SIZE, requires_grad=True)})


@pytest.mark.parametrize("value", [VALUES.tolist(), np.float32(1), Image.new("F", (4, 4))], ids=type)
def test_what_could_only_be_read_once_is_not_bound(value):
    with armpy.load(plus_one(np.shape(value)), ["ref"]) as net:
        assert_array_equal(net.run({"x": value})["y"], np.asarray(value) + 1)
        with pytest.raises(armpy.BindError, match="no memory to bind"):
            net.bind({"x": value})
        with pytest.raises(armpy.BindError, match="no memory to bind"):
            net.bind({"x": net.empty("x")}, {"y": value})


def test_a_read_only_array_is_an_input_but_no_output(net):
    x, y = filled(net, "x"), net.empty("y")
    x.flags.writeable = y.flags.writeable = False
    with net.bind({"x": x}) as io:
        for output in (y, bytes(y.nbytes)):
            with pytest.raises(armpy.BindError, match="'y' is read-only"):
                io.replace(outputs={"y": output})
        assert_array_equal(io.run()["y"], VALUES + 1)


@pytest.mark.parametrize("shift", [0, 1, SIZE - 1])
def test_an_output_may_not_overlap_an_input(net, shift):
    memory = np.zeros(2 * SIZE, np.float32)
    x, y = memory[:SIZE], memory[shift : shift + SIZE]
    with pytest.raises(armpy.BindError, match="overlap"):
        net.bind({"x": x}, {"y": y})
    with net.bind({"x": x}) as io, pytest.raises(armpy.BindError, match="overlap"):
        io.replace(outputs={"y": y})
    with net.bind({"x": VALUES}, {"y": y}) as io, pytest.raises(armpy.BindError, match="overlap"):
        io.replace({"x": x})


def test_a_transpose_in_place_is_refused(backend):
    b = armpy.GraphBuilder()
    graph = b.build({"y": b.transpose(b.input("x", [2, 2]), perm=[1, 0])})
    x = np.array([[1, 2], [3, 4]], np.float32)
    with armpy.load(graph, [backend]) as net, pytest.raises(armpy.BindError, match="overlap"):
        net.bind({"x": x}, {"y": x})


@pytest.mark.parametrize("parts", [np.s_[:SIZE, SIZE:], np.s_[::2, 1::2]], ids=["halves", "interleaved"])
def test_neighbours_in_one_array_do_not_overlap(net, parts):
    memory = np.arange(2 * SIZE, dtype=np.float32)
    x, y = (memory[part] for part in parts)
    before = x.copy()
    with net.bind({"x": x}, {"y": y}) as io:
        io.run()
    assert_array_equal(x, before)
    assert_array_equal(y, before + 1)


@pytest.mark.parametrize("shift", [0, 4])
def test_inputs_may_overlap_each_other(backend, shift):
    memory = np.zeros(2 * SIZE, np.float32)
    a, b = memory[:SIZE], memory[shift : shift + SIZE]
    with armpy.load(sum_of_two(), [backend]) as net, net.bind({"a": a, "b": b}) as io:
        memory[...] = np.arange(2 * SIZE)
        assert_array_equal(io.run()["y"], a + b)


def test_a_backend_without_reconfigure_copies_and_says_so():
    with armpy.load(plus_one(), [Island()]) as net, net.bind({"x": filled(net, "x")}) as io:
        io.replace({"x": filled(net, "x", 7)}, {"y": net.empty("y")})
        assert_array_equal(io.run()["y"], VALUES + 8)
        assert io.modes == {"x": "copied", "y": "copied"}
        assert io.reasons["y"] == "island: it cannot reconfigure its workloads"
        with pytest.raises(armpy.BindError, match="cannot reconfigure"):
            net.bind({"x": net.empty("x")}, copy="never")
