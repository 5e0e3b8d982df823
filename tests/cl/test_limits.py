"""Kernels keep within the least that OpenCL promises, and far from a watchdog."""

import numpy as np
import pyopencl as cl
import pytest
from armpy_cl.device import drivers, launching, limits
from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.network import ClDevice
from onnx import numpy_helper
from onnx_reader.oracle import parsed

import armpy_core as armpy
from armpy_core import tools
from armpy_core.backend import typical_size


@pytest.fixture
def hardware():
    """With a context of its own, so that a test may change what the device takes."""
    return open_hardware(None, cl.Context([drivers.matching(None)[0]]))


@pytest.fixture
def launches(monkeypatch):
    used, program = [], ClDevice.program
    monkeypatch.setattr(
        ClDevice, "program", lambda self, launch: used.append(launch) or program(self, launch)
    )
    return used


def assert_as_ref(graph, feeds, tolerance=1e-5, **options):
    with armpy.load(graph, ["cl"], {"cl": options}) as net, armpy.load(graph, ["ref"]) as ref:
        for each in feeds:
            actual = net.run(each)
            for name, y in ref.run(each).items():
                if y.dtype.kind == "f":
                    np.testing.assert_allclose(
                        actual[name], y, 0, tolerance * np.nanmax(np.abs(y)), err_msg=name
                    )
                else:
                    np.testing.assert_array_equal(actual[name], y, name)


def test_numbers_beyond_the_limit_of_arguments_go_through_memory(hardware, launches, normal):
    hardware.most_argument_bytes = 64
    model = parsed("""g (float[n, 5, 7] x) => (float[n, 5, 7] y) <int64[2] parts = {1, 6}> {
        a, b = Split<axis = 2>(x, parts)  once = Concat<axis = 2>(b, a)
        c, d = Split<axis = 2>(once, parts)  y = Concat<axis = 2>(d, c)
    }""")
    assert_as_ref(model, [{"x": normal(n, 5, 7)} for n in (3, 4, 3)], context=hardware.context)
    assert launches and all(each.source.numbers_in_memory for each in launches)


def test_so_do_the_sizes_of_a_chain(hardware, launches, normal):
    hardware.most_argument_bytes = 64
    layers = " ".join(f"x{i + 1} = Softmax<axis = {i % 2}>(x{i})" for i in range(8))
    model = parsed(f"g (float[n, 7] x0) => (float[n, 7] x8) {{ {layers} }}")
    feeds = [{"x0": normal(n, 7)} for n in (20, 21, 20)]
    assert_as_ref(model, feeds, context=hardware.context, schedule="cpu")
    assert [(each.source.template, each.source.numbers_in_memory) for each in launches] == [("chain", True)]


@pytest.mark.parametrize(
    ("call", "kind", "dtype"),
    [
        ("ArgMax<axis = 1>(x)", "float", np.float32),
        ("CumSum(x, axis)", "float", np.float32),
        pytest.param("ArgMin<axis = 1>(x)", "int8", np.int8, marks=pytest.mark.sweep),
        pytest.param("CumSum(x, axis)", "int64", np.int64, marks=pytest.mark.sweep),
    ],
)
def test_a_long_scan_is_shared_out(call, kind, dtype, launches):
    is_sum = call.startswith("CumSum")
    result = f"{kind}[2, n, 3]" if is_sum else "int64[2, 1, 3]"
    model = parsed(f"g ({kind}[2, n, 3] x) => ({result} y) <int64 axis = {{1}}> {{ y = {call} }}")
    # With so few values the best comes often, and the first must win.
    random = np.random.default_rng(0)
    feeds = [np.rint(random.normal(0, 1, (2, n, 3))).astype(dtype) for n in (300_001, 270_000)]
    if not is_sum and kind == "float":
        feeds[1][0, [200_000, 260_000], 1] = np.nan
    assert_as_ref(model, [{"x": x} for x in feeds], 0, schedule="gpu")
    assert len(launches) == (5 if is_sum else 3)


@pytest.mark.parametrize(
    ("op", "shape", "axes", "dtype"),
    [
        ("ReduceMean", (3, 600_000), [0, 1], "float32"),
        pytest.param("ReduceMax", (2, 140_001), [1], "int8", marks=pytest.mark.sweep),
        pytest.param("ReduceMean", (140_001, 4), [0], "float16", marks=pytest.mark.sweep),
        pytest.param("ReduceSum", (70_001, 3, 2), [0, 2], "float32", marks=pytest.mark.sweep),
    ],
)
def test_a_long_reduction_is_shared_out(op, shape, axes, dtype, launches, normal):
    kind, sizes = dtype.removesuffix("32"), ", ".join(["n", *map(str, shape[1:])])
    constant = f"int64[{len(axes)}] axes = {{{str(axes)[1:-1]}}}"
    model = parsed(f"g ({kind}[{sizes}] x) => ({kind}[] y) <{constant}> {{ y = {op}(x, axes) }}")
    feeds = [{"x": (normal(shape[0] + more, *shape[1:]) * 9 + 20).astype(dtype)} for more in (0, 1)]
    assert_as_ref(model, feeds, 1e-3 if dtype == "float16" else 1e-5, schedule="gpu")
    assert launches[0].source.template == "pieces"


@pytest.mark.sweep
def test_a_softmax_of_a_long_row_is_shared_out(launches, normal):
    b = armpy.GraphBuilder()
    graph = b.build({"y": b.softmax(b.input("x", (1, 600_000)))})
    assert_as_ref(graph, [{"x": normal(1, 600_000)}], schedule="gpu")
    assert [each.source.template for each in launches].count("pieces") == 2


def test_many_updates_of_a_scatter_take_several_rounds_in_order(launches, normal):
    model = parsed("""g (float[50, 2] x, int64[n, 1] at, float[n, 2] new) => (float[50, 2] y) {
        y = ScatterND(x, at, new)
    }""")
    random = np.random.default_rng(0)
    feeds = [
        {"x": normal(50, 2), "at": random.integers(0, 50, (n, 1)), "new": normal(n, 2)} for n in (9000, 4100)
    ]
    assert_as_ref(model, feeds, 0, schedule="gpu")
    assert max(typical_size(each.rounds) for each in launches) == 3


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, w)",
        pytest.param(
            "k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, x)",
            marks=pytest.mark.sweep,
        ),
    ],
)
def test_much_work_is_launched_in_slices(body, hardware, normal, monkeypatch):
    hardware.has_watchdog = True
    vars(hardware).pop("compiler", None)
    monkeypatch.setattr(limits, "_WORK_PER_SLICE", 1 << 20)
    offsets, enqueue = [], launching._enqueue
    monkeypatch.setattr(
        launching, "_enqueue", lambda *args: offsets.append(max(args[3] or [0])) or enqueue(*args)
    )
    model = parsed(f"g (float[5, n, 32] x) => (float[5, n, m] y) {{ {body} }}")
    model.graph.initializer.append(numpy_helper.from_array(normal(32, 200), "w"))
    feeds = [{"x": normal(5, n, 32)} for n in (150, 61, 30)]
    assert_as_ref(model, feeds, context=hardware.context, schedule="gpu")
    assert sum(map(bool, offsets)) >= 3


def test_work_that_is_timed_is_launched_in_slices_too(hardware, normal, monkeypatch):
    hardware.has_watchdog = True
    vars(hardware).pop("compiler", None)
    monkeypatch.setattr(limits, "_WORK_PER_SLICE", 1 << 20)
    sliced, timed, enqueue = set(), set(), launching._enqueue

    def record(*args):
        (timed if args[-1] else sliced).add((tuple(args[3] or ()), tuple(args[4])))
        return enqueue(*args)

    b = armpy.GraphBuilder()
    graph = b.build({"y": b.matmul(b.input("x", (750, 32)), normal(32, 200))})
    with armpy.load(graph, ["cl"], {"cl": {"context": hardware.context, "schedule": "gpu"}}) as net:
        net.run({"x": normal(750, 32)})
        monkeypatch.setattr(launching, "_enqueue", record)
        net.run({"x": normal(750, 32)})
        (workload,) = tools.profile(net, {"x": normal(750, 32)}, runs=1).workloads
    assert len(sliced) >= 3
    assert timed == sliced
    assert workload.seconds > 0


@pytest.mark.parametrize("op", ["matmul", pytest.param("conv2d", marks=pytest.mark.sweep)])
def test_weights_above_the_largest_buffer_are_split(op, hardware, normal, monkeypatch):
    hardware.largest_buffer = 2 << 20
    vars(hardware).pop("target", None)
    sizes, upload = [], ClDevice._upload
    monkeypatch.setattr(ClDevice, "_upload", lambda *args: sizes.append((it := upload(*args)).size) or it)
    b = armpy.GraphBuilder()
    x = b.input("x", (1, 2, 2, 300))
    y = b.matmul(x, normal(300, 2000)) if op == "matmul" else b.conv2d(x, normal(2000, 1, 1, 300))
    assert_as_ref(b.build({"y": b.add(y, 1)}), [{"x": normal(1, 2, 2, 300)}], context=hardware.context)
    assert max(sizes) <= hardware.largest_buffer < sum(sizes)
