"""A kernel that the driver does not build or launch gives way to a plainer one, with a warning."""

import ctypes

import numpy as np
import pyopencl as cl
import pytest
from armpy_cl.device import drivers, launching, sources
from onnx import numpy_helper
from onnx_reader.oracle import parsed

import armpy_core as armpy


@pytest.fixture
def load():
    """With a context of its own, which has built nothing."""
    context = cl.Context([drivers.matching(None)[0]])
    return lambda graph, **options: armpy.load(graph, ["cl"], {"cl": {"context": context, **options}})


@pytest.fixture
def spoil(monkeypatch):
    """The driver's compiler refuses the templates whose names start so."""
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)
    render = sources.render

    def spoil(start):
        def spoilt(source, *args, **more):
            return render(source, *args, **more) + "\n#error spoilt\n" * source.template.startswith(start)

        monkeypatch.setattr(sources, "render", spoilt)

    return spoil


@pytest.fixture
def refuse(monkeypatch):
    """The driver does not launch the kernels whose names start so."""
    enqueue, refused = launching._enqueue, []

    def choosy(queue, kernel, *rest):
        name, what = ctypes.create_string_buffer(256), int(cl.kernel_info.FUNCTION_NAME)
        launching.library.clGetKernelInfo(kernel, what, ctypes.c_size_t(256), name, None)
        is_refused = name.value.decode().startswith(tuple(refused))
        return int(cl.status_code.OUT_OF_RESOURCES) if is_refused else enqueue(queue, kernel, *rest)

    monkeypatch.setattr(launching, "_enqueue", choosy)
    return refused.append


@pytest.fixture
def product(normal):
    model = parsed(
        "g (float[n, 16] x) => (float[n, 24] y) <float one = {1}> { h = MatMul(x, w)  y = Add(h, one) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(weights := normal(16, 24), "w"))
    return model, weights


@pytest.mark.parametrize(
    ("spoilt", "way"),
    [("product_gpu", "without local memory"), (("product_gpu", "product_reg"), "short vectors")],
)
def test_a_product_that_is_not_built(spoilt, way, load, spoil, product, normal):
    spoil(spoilt)
    (graph, weights), x = product, normal(9, 16)
    with pytest.warns(armpy.FallbackWarning, match=f"(?s){way}.*spoilt"):
        y = load(graph, schedule="gpu").run({"x": x})["y"]
    np.testing.assert_allclose(y, x @ weights + 1, atol=1e-5)


def test_a_product_that_is_not_launched(load, refuse, product, normal):
    refuse("product_gpu")
    graph, weights = product
    with (
        pytest.warns(armpy.FallbackWarning, match="OUT_OF_RESOURCES") as seen,
        load(graph, schedule="gpu") as net,
    ):
        for x in (normal(9, 16), normal(20, 16), normal(9, 16)):
            np.testing.assert_allclose(net.run({"x": x})["y"], x @ weights + 1, atol=1e-5)
        with net.bind({"x": normal(9, 16)}) as io:
            io.run()
            io.replace({"x": x})
            np.testing.assert_allclose(io.run()["y"], x @ weights + 1, atol=1e-5)
    assert len(seen) == 1


@pytest.mark.parametrize("how", ["spoil", pytest.param("refuse", marks=pytest.mark.sweep)])
def test_a_chain_comes_apart(how, load, normal, request):
    request.getfixturevalue(how)("chain")
    b, x = armpy.GraphBuilder(), normal(4, 8)
    y = b.input("x", x.shape)
    for i in range(6):
        y = b.reshape(b.softmax(y), shape=(4, 8) if i % 2 else (2, 16))
    graph = b.build({"y": y})
    with pytest.warns(armpy.FallbackWarning, match="without tuning, chains"):
        actual = load(graph).run({"x": x})["y"]
    np.testing.assert_allclose(actual, armpy.load(graph, ["ref"]).run({"x": x})["y"], atol=1e-6)


def test_with_no_way_left_the_first_failure_is_raised(load, refuse, product, normal):
    refuse("product")
    net = load(product[0])
    for _ in range(2):
        with pytest.raises(armpy.BackendError, match=r"could not be launched.*OUT_OF_RESOURCES"):
            net.run({"x": normal(9, 16)})
