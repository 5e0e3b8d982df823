"""Resource variables and CALL_ONCE, against LiteRT over several runs."""

import numpy as np
import pytest
from tflite_reader.cases.variables import accumulator, assign, call_once, handle, read
from tflite_reader.oracle import assert_agree, assert_same_runs, interpreter, invoke
from tflite_reader.writer import Op, Spec, Table, const, fed, ints, model_table, to_bytes, write

import armpy_core as armpy
from armpy_core.compat.litert import Interpreter

RUNS = [[np.float32([1, 2, 3]) * step] for step in (1, -3, 0.5)]


def load(model, **rest):
    return armpy.load(model, backends=["ref"], **rest)


def test_a_variable_is_kept_reset_or_fresh(backend):
    assert_same_runs(write(*accumulator()), RUNS, backend)


def test_a_quantized_ring_buffer(backend):
    stored = {"scale": 0.1, "zero": -128}
    x, ring = fed(np.zeros((1, 2)), np.int8, **stored), handle("ring")
    old, joined, new = (Spec("int8", (rows, 2), **stored) for rows in (3, 4, 3))
    ops = [
        call_once(ring=const(np.full((3, 2), -128), np.int8, **stored)),
        ring,
        read(ring, old),
        Op("CONCATENATION", [old, x], [joined], Table("ConcatenationOptions")),
        Op("SLICE", [joined, ints([1, 0]), ints([3, 2])], [new]),
        assign(ring, new),
        Op("DEQUANTIZE", [joined], [Spec("float32")]),
    ]
    assert_same_runs(write(*ops), [[np.int8([[i, -i]])] for i in range(5)], backend)


def growing():
    log, old, new = handle("log"), Spec("float32", (1,)), Spec("float32", (4,))
    join = Op("CONCATENATION", [old, fed(RUNS[0][0])], [new], Table("ConcatenationOptions"))
    return write(
        call_once(log=const([9], np.float32)), log, read(log, old), join, assign(log, new), outputs=[new]
    )


def test_a_variable_may_grow():
    expected = np.concatenate([np.float32([9]), *(x for (x,) in RUNS)])
    with load(growing(), keep_state=True) as net:
        results = [net.run(dict(zip(net.inputs, run, strict=True))) for run in RUNS]
    assert_agree(list(results[-1].values()), [expected])
    ours = Interpreter(model_content=growing(), backends=["ref"])
    ours.allocate_tensors()
    assert_agree([invoke(ours, run) for run in RUNS][-1], [expected])


def test_the_first_value_may_be_computed():
    ops = accumulator()
    setup, filled = ops[0].options.fields["InitSubgraphIndex"], Spec("float32", (3,))
    setup.ops.insert(0, Op("FILL", [ints([3]), const(2.5, np.float32)], [filled]))
    setup.ops[-1].inputs[1] = filled
    assert_same_runs(write(*ops), RUNS, "ref")


def test_a_variable_that_nothing_assigned_cannot_be_read():
    with pytest.raises(armpy.ModelError, match=r"reads 'resource:/total', which nothing has assigned"):
        load(write(*accumulator()[1:]))


def test_a_variable_that_is_only_read_is_a_weight():
    ops = accumulator()[:4]
    assert_same_runs(write(*ops), RUNS, "ref", has_state=False)


def test_the_drop_in_keeps_variables_as_litert_does():
    """Signatures share them, and neither a resize nor reset_all_variables() clears them."""
    adding, total, x = accumulator(), handle("total"), fed(np.ones(1), np.float32)
    value, scaled = Spec("float32", (3,)), Spec("float32")
    scaling = [adding[0], total, read(total, value), Op("MUL", [value, x], [scaled], Table("MulOptions"))]
    signatures = {
        "add": (0, {"x": adding[3].inputs[1]}, {"y": adding[-1].outputs[0]}),
        "scale": (1, {"x": x}, {"y": scaled}),
    }
    model = to_bytes(model_table(adding, scaling, signatures=signatures))

    def session(running):
        add, scale = map(running.get_signature_runner, signatures)
        yield scale(x=np.float32([2]))["y"]
        yield add(x=RUNS[0][0])["y"]
        yield scale(x=np.float32([1, 2, 3]))["y"]
        yield add(x=np.float32([5]))["y"]
        running.reset_all_variables()
        yield add(x=RUNS[1][0])["y"]
        yield scale(x=np.float32([-1]))["y"]

    ours = Interpreter(model_content=model, backends=["ref"])
    assert_agree(list(session(ours)), list(session(interpreter(model))))
