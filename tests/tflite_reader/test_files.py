"""What a file says beside its operators: names, signatures, sizes, codes, buffers and state."""

import json

import numpy as np
import pytest
import tflite
from tflite_reader.cases.draw import Draw, like
from tflite_reader.cases.recurrent import lstm
from tflite_reader.oracle import assert_agree, interpreter, invoke, run_armpy, run_litert
from tflite_reader.writer import Op, Spec, Table, const, fed, feeds, ints, model_table, to_bytes, write

import armpy_core as armpy
from armpy_core.readers import read

A, B = np.float32([1, 2, 3]), np.float32([10, 20, 40])


def subtraction(first=None, second=None):
    inputs = [first or fed(A, name="a"), second or fed(B, name="b")]
    return Op("SUB", inputs, [Spec("float32", (3,), name="difference")], Table("SubOptions"))


def load(model, **rest):
    return armpy.load(model, backends=["ref"], **rest)


def lists(outputs):
    return [(name, y.tolist()) for name, y in outputs.items()]


def test_a_file_is_recognised_by_its_content(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(write(subtraction()))
    assert lists(load(path).run({"a": A, "b": B})) == [("difference", [-9, -18, -37])]


def two_signatures():
    sub, neg = subtraction(), Op("NEG", [fed(A)], [Spec("float32", (3,))])
    signatures = {
        "negate": (1, {"x": neg.inputs[0]}, {"y": neg.outputs[0]}),
        "subtract": (0, {"right": sub.inputs[1], "left": sub.inputs[0]}, {"out": sub.outputs[0]}),
    }
    return to_bytes(model_table([sub], [neg], signatures=signatures))


def test_the_signature_gives_names_and_their_order():
    net = load(two_signatures())
    assert list(net.inputs) == ["right", "left"]
    assert lists(net.run({"left": A, "right": B})) == [("out", [-9, -18, -37])]


def test_another_signature_can_be_chosen():
    assert lists(load(two_signatures(), signature="negate").run({"x": A})) == [("y", [-1, -2, -3])]
    with pytest.raises(armpy.InputError, match=r"no signature 'add'; it has 'negate', 'subtract'"):
        load(two_signatures(), signature="add")


def test_a_signature_is_not_ignored_for_other_formats():
    b = armpy.GraphBuilder()
    with pytest.raises(armpy.InputError, match="only TFLite files"):
        load(b.build({"y": b.neg(b.input("x", [1]))}), signature="serve")


def test_metadata_has_what_litert_reports():
    metadata, litert = read(two_signatures()).metadata, interpreter(two_signatures())
    signatures = json.loads(metadata["signatures"])
    unordered = {key: {side: sorted(names) for side, names in s.items()} for key, s in signatures.items()}
    assert unordered == litert.get_signature_list()
    assert (list(metadata), metadata["signature"]) == (["description", "signature", "signatures"], "subtract")


@pytest.mark.parametrize("cut", [False, True])
def test_an_output_may_have_the_name_of_an_input(cut):
    sub = subtraction()
    (a, b), (difference,) = sub.inputs, sub.outputs
    later = Op("TOPK_V2", [a, ints(1)], [like(a), Spec("int32")]) if cut else Op("NEG", [a], [like(a)])
    outputs = {"a": difference, "b": a, "c": later.outputs[0], "again": difference}
    model = write(
        sub,
        later,
        outputs=[difference, a, later.outputs[0]],
        signatures={"s": (0, {"a": a, "b": b}, outputs)},
    )
    assert lists(load(model).run({"a": A, "b": B})) == [
        ("a", [-9, -18, -37]),
        ("b", [1, 2, 3]),
        ("c", [3] if cut else [-1, -2, -3]),
        ("again", [-9, -18, -37]),
    ]


def test_tensors_may_share_a_name_or_have_none():
    sub = subtraction(fed(A, name="x"), fed(B, name="x"))
    neg = Op("NEG", sub.outputs, [Spec("float32", fields={"Name": None})])
    sub.outputs[0].name = "x"
    assert lists(load(write(sub, neg)).run({"x": A, "x_1": B})) == [("tensor_3", [9, 18, 37])]


def test_an_output_may_be_an_input_or_a_constant():
    sub = subtraction(second=const(B, name="b"))
    assert lists(load(write(sub, outputs=sub.inputs)).run({"a": A})) == [
        ("a", [1, 2, 3]),
        ("b", [10, 20, 40]),
    ]


def test_dynamic_sizes_are_symbolic():
    x = fed(np.zeros((1, 1, 2), np.float32), name="x", fields={"ShapeSignature": np.int32([-1, -1, 2])})
    net = load(write(Op("NEG", [x], [like(x)])))
    assert net.inputs["x"].shape == ("x_0", "x_1", 2)
    for shape in ((3, 4, 2), (1, 5, 2)):
        (y,) = net.run({"x": np.ones(shape, np.float32)}).values()
        np.testing.assert_array_equal(y, np.full(shape, -1, np.float32), strict=True)


@pytest.mark.parametrize("absent", ["BuiltinCode", "DeprecatedBuiltinCode"])
def test_either_field_for_the_operator_code_is_enough(backend, absent):
    table = model_table([subtraction()])
    del table.fields["OperatorCodes"][0].fields[absent]
    assert run_armpy(to_bytes(table), [A, B], backend)[0].tolist() == [-9, -18, -37]


@pytest.mark.parametrize("start", [4096, 4099])
def test_buffers_may_follow_the_flatbuffer(start):
    table = model_table([subtraction(second=const(B))])
    table.fields["Buffers"][1] = Table("Buffer", Offset=start, Size=B.nbytes)
    model = to_bytes(table).ljust(start) + B.tobytes()
    assert run_armpy(model, [A], "ref")[0].tolist() == [-9, -18, -37]
    with pytest.raises(armpy.ModelError, match="truncated"):
        load(model[:-1])


@pytest.mark.parametrize("scheme", ["float32", "int8"])
def test_state_is_fresh_unless_kept(scheme):
    op = lstm(Draw(0), scheme)
    model, inputs = write(op), feeds(op)
    litert = interpreter(model)
    litert.allocate_tensors()
    first, second = invoke(litert, inputs.values()), invoke(litert, inputs.values())
    assert not np.allclose(first, second, atol=0.01)

    fresh, keeping = load(model), load(model, keep_state=True)
    for net, expected in ((fresh, first), (fresh, first), (keeping, first), (keeping, second)):
        assert_agree(list(net.run(inputs).values()), expected)
    keeping.reset_state()
    assert_agree(list(keeping.run(inputs).values()), first)


def test_one_row_of_state_serves_a_dynamic_batch():
    op = lstm(Draw(0), "float32")
    x = op.inputs[0].value
    expected = run_litert(write(op), [x])
    op.inputs[0].fields = {"ShapeSignature": np.int32([-1, *x.shape[1:]])}
    for tensor in (op.inputs[0], op.inputs[18], op.inputs[19]):
        tensor.shape = (1, *tensor.shape[1:])
    assert_agree(run_armpy(write(op), [x], "ref"), expected)


def test_all_that_cannot_run_is_named_at_once():
    x, y, z, w = fed(A), *(Spec("float32", name=name) for name in "yzw")
    text = Spec("uint8", name="text", fields={"Type": tflite.TensorType.STRING})
    ops = [Op("FlexErf", [x], [y]), Op("SKIP_GRAM", [y], [z]), Op("NEG", [z], [w]), Op("CAST", [w], [text])]
    table = model_table([*ops, Op("LSH_PROJECTION", [w], [like(x)])])
    table.fields["OperatorCodes"][-1].fields["BuiltinCode"] = 9999
    with pytest.raises(armpy.UnsupportedError) as error:
        load(to_bytes(table))
    for part in ("Flex operator 'FlexErf'", "SKIP_GRAM (at 'z')", "STRING", "number 9999"):
        assert part in str(error.value)


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize("kind", ["GATHER", "GATHER_ND"])
def test_an_index_outside_the_data_is_refused(kind, index):
    net = load(write(Op(kind, [const(A), fed([[0]], np.int32, name="at")], [Spec("float32")])))
    with pytest.raises(armpy.InputError, match=f"index {index} is outside 0 to 2"):
        net.run({"at": np.int32([[index]])})
    assert next(iter(net.run({"at": np.int32([[2]])}).values())).item() == 3


@pytest.mark.parametrize("sigma", [0, 0.5])
def test_suppression_breaks_ties_by_position_and_chooses_a_box_once(sigma):
    """LiteRT leaves ties to its heap, and chooses a box without area again and again."""
    boxes, scores = (
        const([[0, 0, 0, 0], *(np.arange(2, 12, 2)[:, None] + [0, 0, 1, 1])], "f"),
        np.ones(6, "f"),
    )
    inputs = [boxes, fed(scores), ints(8), *(const(x, "f") for x in (0.5, 0, sigma))]
    op = Op("NON_MAX_SUPPRESSION_V5", inputs, [Spec("int32"), Spec("float32"), Spec("int32")])
    numbers, _, count = run_armpy(write(op), [scores], "ref")
    assert (numbers.tolist(), count) == ([0, 1, 2, 3, 4, 5, 0, 0], 6)
