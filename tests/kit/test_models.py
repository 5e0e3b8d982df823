"""`armpy check NAME --model FILE`."""

import json

import numpy as np
import onnx
import pytest
from kit import advanced_cheats as advanced
from kit import cheats
from tools import tiny

import armpy_core as armpy
from armpy_core.backend import register
from armpy_core.cli import main
from armpy_core.testing import check_model
from armpy_core.testing.faults import Fault

pytestmark = pytest.mark.filterwarnings("ignore::armpy_core.FallbackWarning")


@pytest.fixture(autouse=True)
def no_store_on_disk(monkeypatch):
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)


def two_partitions():
    text = """net (float[n, 3] x) => (float[n, 3] y) {
        [negate] a = Neg(x)
        [grow] b = Exp(a)
        [mix] c = MatMul(b, w)
        [wave] d = Sin(c)
        [square] e = Mul(d, d)
        [last] y = Add(e, c)
    }"""
    return tiny.with_weights(text, w=np.eye(3, dtype=np.float32))


def wrong_exp(by):
    return advanced.Engine(lambda op, result: result * np.float32(1 + by) if op == "exp" else result)


def test_each_partition_is_judged_alone_and_the_wrong_one_shrinks():
    report = check_model(wrong_exp(0.01), two_partitions(), inputs={"x": np.ones((4, 3), np.float32)})
    assert [result.name for result in report.passed] == ["wave to last (3 nodes)"]
    assert [(result.name, result.detail) for result in report.declined] == [("mix", "it is too heavy")]
    (failure,) = report.failed
    assert (failure.name, failure.fault) == ("negate to grow (2 nodes)", Fault.WRONG_FUSION)
    assert "of exp(float32[1, 1])" in failure.detail.partition("shrunk: ")[2]


def test_the_tolerance_is_1e_4_unless_stated():
    assert check_model(wrong_exp(1e-5), two_partitions()).ok
    assert not check_model(wrong_exp(1e-3), two_partitions()).ok
    assert check_model(wrong_exp(1e-3), two_partitions(), tolerance=2e-3).ok


def test_the_memory_contract_holds_for_a_models_nodes_too():
    report = check_model(cheats.KeepsOldOutput(), tiny.chain())
    assert {failure.fault for failure in report.failed} == {Fault.OLD_OUTPUT_KEPT}


def test_a_compilers_error_is_a_failure():
    class Crashes(advanced.Engine):
        def compile(self, device, graph):
            raise RuntimeError("out of registers")

    (failure,) = check_model(Crashes(), tiny.chain()).failed
    assert "out of registers" in failure.detail
    assert "raised at" in failure.detail


def test_an_error_in_a_run_fails_its_partition_and_says_where_it_was_raised():
    def crashes(op, result):
        return json.loads("{") if op == "sin" else result

    report = check_model(advanced.Engine(crashes), two_partitions())
    assert [result.name for result in report.passed] == ["negate to grow (2 nodes)"]
    (failure,) = report.failed
    assert (failure.name, failure.fault) == ("wave to last (3 nodes)", Fault.EXCEPTION)
    assert f"\nraised at {advanced.__file__}:" in failure.detail
    assert "of sin(float32[1, 1])" in failure.detail.partition("shrunk: ")[2]


@pytest.mark.parametrize(
    ("model", "inputs", "last"),
    [
        (tiny.loop(), {"turns": np.array(3), "x": np.float32([1, 2])}, "step"),
        (tiny.data_dependent(), {"x": np.float32([0, 2, 3, 0, 5])}, "grow"),
    ],
    ids=["loop", "data-dependent"],
)
def test_loops_and_symbolic_sizes(model, inputs, last):
    report = check_model(advanced.Resizes(), model, inputs=inputs)
    assert report.ok and any(last in result.name for result in report.passed), str(report)


def test_the_command(tmp_path, capsys, request):
    request.addfinalizer(register(wrong_exp(1e-3)))
    onnx.save(two_partitions(), tmp_path / "m.onnx")
    command = ["check", "trial", "--model", str(tmp_path / "m.onnx"), "--shape", "n=5"]
    assert main(command) == 1
    assert "FAILED negate to grow (2 nodes)" in (output := capsys.readouterr().out) and "[5, 3]" in output
    assert main([*command, "--tolerance", "0.01", "--against", "ref", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tolerance"] == 0.01
    assert main([*command, "-k", "add"]) == main([*command, "--against", "trial"]) == 2
    assert main(["check", "trial", "--shape", "n=5"]) == 2
