"""A replacement that fails in a network split over npu, openvino and cl leaves the binding as it was.

It needs examples/armpy_npu installed too.
"""

import gc
import weakref

import numpy as np
import pytest
from armpy_npu.device import Npu
from armpy_openvino import Inference
from memory.fakes import Watch

import armpy_core as armpy

BACKENDS = ["npu", "openvino", "cl"]
ERRORS = {RuntimeError: armpy.BackendError, KeyboardInterrupt: KeyboardInterrupt}
SIZE = 64
WEIGHTS = np.random.default_rng(0).integers(-3, 4, (SIZE, SIZE), np.int8)


def split_graph():
    """Each backend has an input and an output of its own, and hands a tensor to the next."""
    b, steps = armpy.GraphBuilder(), armpy.Quantization(0.5)
    x = b.input("bytes", (SIZE, SIZE), np.int8, steps)
    floats, counts = b.input("floats", (SIZE, SIZE)), b.input("counts", (SIZE, SIZE), np.int32)
    weights = b.constant(WEIGHTS, quantization=armpy.Quantization(1))
    stored = b.quantized_matmul(x, weights, quantization=steps, rounding="fixed_point")
    product = b.matmul(b.dequantize(stored), floats)
    total = b.add(b.cast(product, dtype=np.int32), counts)
    return b.build({"npu": b.transpose(stored, perm=(1, 0)), "openvino": b.neg(product), "cl": total})


def expected(inputs):
    """All values are small multiples of a half, so the floats are exact."""
    stored = np.clip(inputs["bytes"].astype(int) @ WEIGHTS, -128, 127)
    product = stored / 2 @ inputs["floats"]
    return {"npu": stored.T, "openvino": -product, "cl": product.astype(int) + inputs["counts"]}


class Arrays:
    """One array for each input and output. Those that are not `aligned` cannot be pinned by the npu."""

    def __init__(self, net, seed, aligned=True):
        def empty(name, info):
            memory = np.empty(info.size + 64, info.dtype)
            start = -memory.ctypes.data % 64 // info.dtype.itemsize + 1
            return net.empty(name) if aligned else memory[start : start + info.size].reshape(info.shape)

        self.random = np.random.default_rng(seed)
        self.inputs = {name: empty(name, info) for name, info in net.inputs.items()}
        self.outputs = {name: empty(name, info) for name, info in net.outputs.items()}

    def refill(self):
        for x in (*self.inputs.values(), *self.outputs.values()):
            x[...] = self.random.integers(-4, 5, x.shape)

    def assert_used_by(self, io, unused):
        self.refill()
        unused.refill()
        before = {name: y.copy() for name, y in unused.outputs.items()}
        io.run()
        np.testing.assert_equal(self.outputs, expected(self.inputs))
        np.testing.assert_equal(unused.outputs, before)


def living(kind):
    gc.collect()
    return [each for each in gc.get_objects() if type(each) is kind]


@pytest.fixture
def watch():
    watch = Watch()
    gc.freeze()  # `living` then looks at this test's objects alone.
    yield watch
    gc.unfreeze()
    assert not any(watch.alive.values()), watch.alive
    assert not any(device.bytes_in_use for device in living(Npu))


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize(("old_aligned", "new_aligned"), [(True, True), (True, False), (False, True)])
def test_a_failure_at_each_step_of_a_replacement(watch, old_aligned, new_aligned, error):
    with armpy.load(split_graph(), [watch.over(name) for name in BACKENDS]) as net:
        old, new = Arrays(net, 1, old_aligned), Arrays(net, 2, new_aligned)
        with net.bind(old.inputs, old.outputs) as io:

            def held():
                npu_bytes = sum(device.bytes_in_use for device in living(Npu))
                return +watch.alive, dict(io.modes), npu_bytes, len(living(Inference))

            # The first replacement may allocate what later ones use again.
            for arrays in (new, old, Arrays(net, 3, new_aligned)):
                watch.steps.clear()
                io.replace(arrays.inputs, arrays.outputs)
            steps = watch.steps.copy()
            io.replace(old.inputs, old.outputs)
            # A backend that goes back to copying has its first workloads still, and reconfigures nothing.
            involved = {backend for backend, what in steps if what == "reconfigure" or not new_aligned}
            assert involved == set(BACKENDS)
            old.assert_used_by(io, unused=new)
            before = held()
            for index, (backend, _) in enumerate(steps):
                refused = Arrays(net, index, new_aligned)
                watch.fail_at(index, error("injected"))
                with pytest.raises(ERRORS[error], match="injected") as raised:
                    io.replace(refused.inputs, refused.outputs)
                assert error is KeyboardInterrupt or backend in str(raised.value)
                watch.sabotage = None
                old.assert_used_by(io, unused=refused)
                arrays = [weakref.ref(x) for x in (*refused.inputs.values(), *refused.outputs.values())]
                del refused, raised
                assert held() == before
                assert not any(array() is not None for array in arrays)
            io.replace(new.inputs, new.outputs)
            new.assert_used_by(io, unused=old)


def test_a_replacement_for_which_the_npu_has_no_memory_left():
    """The memory holds the first arrays and one more, so the second import of the npu really fails."""
    with armpy.load(split_graph(), BACKENDS) as net:
        arrays = Arrays(net, 1)
        with net.bind(arrays.inputs, arrays.outputs) as io:
            io.run()
            (device,) = [each for each in living(Npu) if each.bytes_in_use]
            in_use = device.bytes_in_use
            device.memory_bytes = in_use + SIZE * SIZE
            new = Arrays(net, 2)
            with pytest.raises(armpy.BackendError, match=r"'npu'.*memory_kib"):
                io.replace(new.inputs, new.outputs)
            arrays.assert_used_by(io, unused=new)
            assert device.bytes_in_use == in_use
