"""The kit passes right backends, and names the fault of each wrong one."""

import numpy as np
import pytest
from kit import cheats

from armpy_core import UnsupportedError
from armpy_core.backend import hookimpl
from armpy_core.testing import check
from armpy_core.testing.faults import Fault

ADD = "add/float32/33,33"
FUSED = "graph/bias-activation/pointwise/relu/float32"


@pytest.mark.parametrize(("backend", "mode"), [(cheats.Honest(), "shared"), (cheats.Pinning(), "pinned")])
def test_a_right_backend_with_a_queue_passes(backend, mode):
    report = check(backend, sample=200)
    assert report.ok and len(report.passed) == 200, str(report)
    assert report.checked.keys() == {"fused nodes", "reconfigures", f"{mode} imports"}


@pytest.mark.parametrize(
    ("cheat", "case", "fault", "words"),
    [
        (cheats.RaggedTail, ADD, Fault.WRONG_VALUES, "1 of 33 elements are wrong, all within [32:33]"),
        (cheats.WritesPastTheEnd, ADD, Fault.STRAY_WRITE, "4 guard bytes past the end"),
        (cheats.WritesBeforeTheStart, ADD, Fault.STRAY_WRITE, "4 guard bytes before the start"),
        (cheats.ReadsPastTheEnd, ADD, Fault.WRONG_VALUES, "it gave nan"),
        (cheats.UsesInputAsScratch, ADD, Fault.INPUT_WRITTEN, "input 0"),
        (cheats.AddsToOutput, ADD, Fault.WRONG_VALUES, "33 of 33"),
        (cheats.RightOnlyOnce, ADD, Fault.WRONG_VALUES, "33 of 33"),
        (cheats.CopiesInputsOnImport, ADD, Fault.IMPORT_COPIES, "does not reach the handle"),
        (cheats.CopiesOutputsOnImport, ADD, Fault.IMPORT_COPIES, "does not reach the caller's array"),
        (cheats.CallsTransfersShared, ADD, Fault.IMPORT_COPIES, "claims 'shared'"),
        (cheats.KeepsOldOutput, ADD, Fault.OLD_OUTPUT_KEPT, "other workload's output"),
        (cheats.KeepsOldInputs, ADD, Fault.OLD_INPUT_KEPT, "33 of 33"),
        (cheats.ChangesOldWorkload, ADD, Fault.OLD_WORKLOAD_BROKEN, "other workload's output"),
        (cheats.ReleasesWhatIsShared, ADD, Fault.OLD_WORKLOAD_BROKEN, "kernel"),
        (cheats.FusesWrongly, FUSED, Fault.WRONG_FUSION, "of maximum(float32[2, 5, 7, 19], constant"),
        (cheats.DropsANode, FUSED, Fault.WRONG_GRAPH, "after conv2d, add"),
    ],
)
def test_each_fault_is_named(cheat, case, fault, words):
    report = check(cheat(), keywords=[case])
    assert not report.ok
    (failure,) = report.failed
    assert failure.fault == fault and words in failure.detail, str(failure)


def sum_in_halves(a, b):
    products = a[..., :, :, None] * b[..., None, :, :]
    return np.cumsum(products, axis=-2, dtype=np.float16)[..., -1, :]


def one_pass_layer_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + np.float32(1e-5))


@pytest.mark.parametrize(
    ("op", "function", "cases"),
    [
        ("maximum", np.fmax, "maximum/float32/*edges"),
        ("round", lambda x: np.trunc(x + np.copysign(0.5, x)), "round/float32"),
        ("div", lambda a, b: a // b, "div/int32"),
        ("add", lambda a, b: a.astype(float) + b, "add/int64"),
        ("less", lambda a, b: ~(a >= b), "less/float32/*edges"),
        ("gather", lambda x, i: x[i % len(x)], "gather/*out-of-range"),
        ("exp", lambda x: np.exp(x.astype(np.float32)), "exp/float64/259"),
        ("matmul", lambda a, b: a.astype(np.float32) @ b.astype(np.float32), "matmul/uint8-int8/*largest"),
        ("matmul", sum_in_halves, "matmul/float16/13x37"),
        ("softmax", lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True), "softmax/*far-from-zero"),
        ("layer_norm", one_pass_layer_norm, "layer_norm/*far-from-zero"),
        ("gelu", lambda x: x / (1 + np.exp(-1.702 * x)), "gelu/float32/259"),
        ("quantize", lambda x: np.floor(x * 2 + 0.5) + 3, "quantize/*ties"),
    ],
)
def test_the_usual_shortcuts_are_caught(op, function, cases):
    report = check(cheats.Replaces(op, function), keywords=[cases])
    assert {failure.fault for failure in report.failed} == {Fault.WRONG_VALUES}


@pytest.mark.parametrize(
    "cases", ["matmul/float32/*128", "conv2d/float32/1x14x14x128", "attention/float32/1x2"]
)
def test_float32_with_the_digits_of_tf32_is_caught(cases):
    report = check(cheats.RoundsTo(bits=10), keywords=[cases])
    assert report.failed and not report.passed


def test_float16_precision_allows_half_storage_and_nothing_coarser():
    class StoresHalves(cheats.Honest):
        def compute(self, work):
            super().compute(work)
            if (y := work.outputs[0]).dtype == np.float32:
                y[...] = y.astype(np.float16)

    report = check(StoresHalves(), precision="float16", sample=300)
    assert report.ok, str(report)
    assert len(check(StoresHalves(), keywords=[ADD]).failed) == 1
    assert len(check(cheats.RoundsTo(bits=7), precision="float16", keywords=[ADD]).failed) == 1


def test_declining_everything_does_not_pass():
    report = check(cheats.DeclinesAll(), sample=30)
    assert (len(report.passed), len(report.declined), len(report.failed), report.ok) == (0, 30, 0, False)
    assert {result.detail for result in report.declined} == {"it is shy"}


@pytest.mark.parametrize("error", [KeyError, UnsupportedError])
def test_raising_is_no_way_to_decline(error):
    class InSupports(cheats.Honest):
        @hookimpl
        def armpy_supports(self):
            raise error("oops")

    class InCreate(cheats.Honest):
        @hookimpl
        def armpy_create_workload(self):
            raise error("oops")

    for backend in (InSupports(), InCreate()):
        (failure,) = check(backend, keywords=[ADD]).failed
        assert failure.fault == Fault.EXCEPTION and "oops" in failure.detail and "add(" in failure.detail


def test_the_smallest_failure_comes_first_and_shows_its_operands():
    report = check(cheats.RaggedTail(), keywords=["add/float32/"])
    assert report.failed[0].name == "add/float32/1,1"
    assert "input 0 = [" in str(report.failed[0]) and ", for add(" in str(report.failed[0])
    assert "add/float32/16,16" in [result.name for result in report.passed]
