"""The simulated accelerator in examples/armpy_npu."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from onnx_reader.oracle import assert_close, session
from quantized.onnx_models import FEEDS, FORMS, classifier
from quantized.test_from_tflite import LAYERS, is_8_bit_layer
from tflite_reader.cases import CASES
from tflite_reader.oracle import assert_agree, run_litert
from tflite_reader.test_real_models import INPUTS, MOBILENETS
from tflite_reader.writer import feeds as feeds_of
from tflite_reader.writer import write

import armpy_core as armpy
from armpy_core.testing import check, load_case
from armpy_core.tools import inspect

BLOCK = "graph/quantized-layers/int8/fixed_point"


@pytest.fixture(autouse=True)
def installed(site):
    site.add_project(Path(__file__).parents[2] / "examples" / "armpy_npu", "armpy_npu")


def load(model, **options):
    return armpy.load(model, ["npu", "ref"], {"npu": options})


def on_ref(model, feeds):
    with armpy.load(model, ["ref"]) as net:
        return net.run(feeds)


def assert_has_every_convolution(report, most_partitions):
    assert 1 <= sum(workload.backend == "npu" for workload in report.workloads) <= most_partitions
    assert not [workload for workload in report.workloads if "conv2d" in workload.op]


def test_it_passes_the_kit_for_every_layer_but_softmax():
    report = check("npu", keywords=["quantized"])
    assert report.ok, str(report)
    layers = {result.name.partition("/")[0] for result in (*report.passed, *report.declined)}
    assert layers - {result.name.partition("/")[0] for result in report.passed} == {"quantized_softmax"}
    assert report.checked["pinned imports"] and report.checked["reconfigures"]


def narrow(unit):
    accumulate = unit["_output"]
    return {"_output": lambda sums, stage: accumulate(np.clip(sums, -(2**24), 2**24), stage)}


def never_shifts_left(unit):
    rescale = unit["_rescale"]
    return {"_rescale": lambda x, mantissa, shift: rescale(x, mantissa, np.minimum(shift, 0))}


def never_dilates(unit):
    taps = unit["_taps"]
    return {"_taps": lambda x, window, fill=0: taps(x, window | {"dilations": [1, 1]}, fill)}


def never_clamps(unit):
    store = unit["_output"]
    return {"_output": lambda sums, stage: store(sums, stage | {"bounds": (-128, 127)})}


@pytest.mark.parametrize(
    ("flaw", "cases"),
    [
        (narrow, "quantized_matmul/int8"),
        (never_shifts_left, "quantized_conv2d/int8"),
        (never_dilates, "quantized_max_pool2d/int8"),
        (never_clamps, "quantized_matmul/int8"),
    ],
)
def test_the_kit_finds_a_shortcut_that_hardware_may_take(monkeypatch, flaw, cases):
    simulator = importlib.import_module("armpy_npu.simulator")
    for name, function in flaw(vars(simulator)).items():
        monkeypatch.setattr(simulator, name, function)
    report = check("npu", keywords=[cases])
    assert report.passed and report.failed


@pytest.mark.sweep
def test_each_tflite_operator_that_it_takes_gives_the_integers_of_litert():
    moves = {"PAD", "PACK", "STRIDED_SLICE", "TILE", "TRANSPOSE", "RESIZE_NEAREST_NEIGHBOR", "REDUCE_MAX"}
    taken = set()
    for op in CASES.values():
        if is_8_bit_layer(op) or (op.kind in moves and op.outputs[0].dtype == "int8"):
            model, inputs = write(op), list(feeds_of(op).values())
            with load(model) as net:
                given = dict(zip(net.inputs, inputs, strict=True))
                assert_agree(list(net.run(given).values()), run_litert(model, inputs))
                if any(workload.backend == "npu" for workload in inspect(net, given).workloads):
                    taken.add(op.kind)
    # The cases of BATCH_MATMUL have no constant matrix. Of a softmax's pieces it takes the rows' maxima.
    assert taken == {*moves, *LAYERS} - {"BATCH_MATMUL"}


@pytest.mark.parametrize("name", [*MOBILENETS, "vww_96_int8"])
def test_a_real_model_gives_the_integers_of_litert(models, name):
    path, x = models / f"{name}.tflite", INPUTS[name](models)[0]
    with load(path) as net:
        feeds = dict.fromkeys(net.inputs, x)
        assert_agree(list(net.run(feeds).values()), run_litert(path.read_bytes(), [x]))
        assert_has_every_convolution(inspect(net, feeds), most_partitions=2)


@pytest.mark.parametrize("form", FORMS)
def test_a_model_from_the_quantizer_of_onnx_runtime_is_one_partition(tmp_path, form):
    path = classifier(tmp_path, form)
    with load(path) as net:
        assert_close(list(net.run(FEEDS).values()), session(path).run(None, FEEDS), tolerance=2 / 255)
        report = inspect(net, FEEDS)
    assert [x.op for x in report.workloads] == ["quantize", "subgraph", "dequantize"]


def test_it_says_that_it_is_simulated_and_is_used_only_when_named():
    b = armpy.GraphBuilder()
    graph = b.build({"y": b.transpose(b.input("x", (2, 3), np.int8), perm=(1, 0))})
    with load(graph) as named, armpy.load(graph, options={"npu": {"sram_kib": 64}}) as by_default:
        assert "simulated" in named.backends["npu"]
        assert "npu" not in by_default.backends


@pytest.mark.parametrize(
    ("options", "reason", "keeps_some"),
    [({"layer_kib": 32}, "its limit is 32768", True), ({"sram_kib": 16}, "bytes of SRAM", False)],
)
def test_what_is_too_large_goes_to_the_next_backend(models, options, reason, keeps_some):
    path = models / "vww_96_int8.tflite"
    with load(path, **options) as net:
        feeds = dict.fromkeys(net.inputs, INPUTS["vww_96_int8"](models)[0])
        np.testing.assert_equal(net.run(feeds), on_ref(path, feeds))
        report = inspect(net, feeds)
    assert any(reason in node.declined.get("npu", "") for node in report.nodes)
    assert any(workload.backend == "npu" for workload in report.workloads) == keeps_some


def test_a_second_network_compiles_nothing(monkeypatch):
    graph, feeds = load_case(BLOCK)
    with load(graph) as net:
        first = net.run(feeds)
    monkeypatch.delattr(importlib.import_module("armpy_npu.compiler"), "compile_graph")
    with armpy.load(graph, ["npu"]) as net:
        np.testing.assert_equal(net.run(feeds), first)


def test_only_aligned_arrays_are_pinned():
    graph, feeds = load_case(BLOCK)
    with load(graph) as net:
        aligned = net.empty("x0")
        memory = net.empty("x0").base
        start = 1 - memory.ctypes.data % 64 + 64
        shifted = memory[start : start + aligned.size].view(np.int8).reshape(aligned.shape)
        for x, mode in ((aligned, "pinned"), (shifted, "copied")):
            x[...] = feeds["x0"]
            with net.bind({"x0": x}) as io:
                np.testing.assert_equal(dict(io.run()), on_ref(graph, feeds))
                assert io.modes["x0"] == mode


def test_its_memory_is_finite():
    graph, feeds = load_case(BLOCK)
    with pytest.raises(armpy.BackendError, match="memory_kib"), load(graph, memory_kib=1) as net:
        bindings = [net.bind(feeds) for _ in range(4)]
        bindings[-1].run()


@pytest.mark.parametrize("options", [{"sram": 1}, {"sram_kib": 0}, {"layer_kib": "big"}])
def test_a_bad_option_is_an_error(options):
    with pytest.raises(armpy.InputError, match=next(iter(options))):
        load(load_case(BLOCK)[0], **options)
