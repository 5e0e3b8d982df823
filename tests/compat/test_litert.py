"""Each script runs against LiteRT and against armpy, and must see the same."""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from compat.same import assert_same, error_of
from PIL import Image
from tflite_reader.writer import Op, Spec, Table, const, fed, model_table, to_bytes, write
from tools import tiny

import armpy_core as armpy
from armpy_core.backend import Device, hookimpl
from armpy_core.compat.litert import Interpreter, load_delegate

OURS = partial(Interpreter, backends=["ref"])
THEIRS = partial(litert.Interpreter, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
X = np.float32([[1, -2, 3]])

pytestmark = pytest.mark.filterwarnings("ignore:backend 'ref' may use more threads")


def two_signatures():
    x = fed(X, name="x", fields={"ShapeSignature": np.int32([-1, 3])})
    shifted, y = Spec("float32", (1, 3), name="shifted"), Spec("float32", (1, 3), name="y")
    main = [
        Op("ADD", [x, const(np.float32(2), name="two")], [shifted], Table("AddOptions")),
        Op("NEG", [shifted], [y]),
    ]
    other = Op(
        "SUB", [fed(X, name="a"), fed(X, name="b")], [Spec("float32", (1, 3), name="c")], Table("SubOptions")
    )
    signatures = {
        "main": (0, {"value": x}, {"result": y}),
        "subtract": (1, {"right": other.inputs[1], "left": other.inputs[0]}, {"out": other.outputs[0]}),
    }
    return to_bytes(model_table(main, [other], signatures=signatures))


def started(make, **arguments):
    interpreter = make(**(arguments or {"model_content": two_signatures()}), num_threads=1)
    interpreter.allocate_tensors()
    return (
        interpreter,
        interpreter.get_input_details()[0]["index"],
        interpreter.get_output_details()[0]["index"],
    )


def invoking(make):
    interpreter, x, y = started(make)
    yield interpreter.get_input_details(), interpreter.get_output_details(), interpreter.get_tensor_details()
    given = X.copy()
    interpreter.set_tensor(x, given)
    given[...] = 0
    interpreter.invoke()
    first = interpreter.get_tensor(y)
    interpreter.tensor(x)()[0, 1] = 7
    interpreter.invoke()
    yield first, interpreter.tensor(y)().copy(), interpreter.get_tensor(x)


def resizing(make):
    interpreter, x, y = started(make)
    for shape, strict in [
        ((4, 3), True),
        ((2, 3), True),
        ((4, 3), True),
        ((2, 1, 5), False),
        ((1, 3), False),
    ]:
        interpreter.resize_tensor_input(x, shape, strict=strict)
        yield interpreter.get_input_details()[0]["shape"], error_of(interpreter.invoke, kind=RuntimeError)
        interpreter.allocate_tensors()
        yield interpreter.get_input_details(), interpreter.get_output_details()
        interpreter.set_tensor(x, np.full(shape, 3, np.float32))
        interpreter.invoke()
        yield interpreter.get_tensor(y)


def calling_signatures(make):
    interpreter = make(model_content=two_signatures())
    yield interpreter.get_signature_list()
    subtract, main = interpreter.get_signature_runner("subtract"), interpreter.get_signature_runner("main")
    yield subtract.get_input_details(), subtract.get_output_details()
    yield subtract(left=X, right=X * 3), main(value=np.tile(X, (2, 1))), main(value=X)
    yield error_of(subtract, left=X, kind=ValueError), error_of(main, other=X, kind=ValueError)
    yield [error_of(interpreter.get_signature_runner, key, kind=ValueError) for key in (None, "divide")]


def keeping_all_tensors(make):
    interpreter, x, _ = started(make, model_content=two_signatures(), experimental_preserve_all_tensors=True)
    interpreter.set_tensor(x, X)
    interpreter.invoke()
    yield {each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_tensor_details()}


def looking_inside(make):
    interpreter = make(model_content=two_signatures(), experimental_disable_delegate_clustering=True)
    yield interpreter.num_subgraphs(), interpreter.get_tensor_details(1), interpreter._get_ops_details()
    yield interpreter._get_full_signature_list(), interpreter._get_tensor_details(1, 0)
    yield error_of(interpreter.get_tensor_details, 2, kind=ValueError)
    subtract = interpreter.get_signature_runner("subtract")
    subtract(left=X, right=X * 3)
    yield interpreter.get_tensor(subtract.get_output_details()["out"]["index"], 1)


def making_mistakes(make):
    yield [error_of(make, **given, kind=ValueError) for given in ({}, {"model_path": "absent.tflite"})]
    yield error_of(make, model_content=tiny.chain().SerializeToString(), kind=ValueError)
    interpreter = make(model_content=two_signatures())
    x = interpreter.get_input_details()[0]["index"]
    yield (
        error_of(interpreter.invoke, kind=RuntimeError),
        error_of(interpreter.set_tensor, x, X, kind=ValueError),
    )
    yield error_of(interpreter.resize_tensor_input, x, [1, 4], strict=True, kind=RuntimeError)
    interpreter.allocate_tensors()
    yield [error_of(interpreter.set_tensor, x, value, kind=ValueError) for value in (X[0], X.astype(float))]
    yield error_of(interpreter.get_tensor, 99, kind=ValueError)


@pytest.mark.parametrize(
    "script", [invoking, resizing, calling_signatures, keeping_all_tensors, looking_inside, making_mistakes]
)
def test_a_script_sees_the_same(script):
    assert_same([*script(OURS)], [*script(THEIRS)])


def test_a_quantized_classifier_in_a_larger_batch(models):
    def script(make):
        interpreter, x, y = started(make, model_path=str(models / "vww_96_int8.tflite"))
        yield interpreter.get_input_details(), interpreter.get_output_details()
        photos = [
            Image.open(models / "inputs" / name).resize((96, 96)) for name in ("astronaut.png", "coffee.png")
        ]
        interpreter.resize_tensor_input(x, [2, 96, 96, 3])
        interpreter.allocate_tensors()
        interpreter.set_tensor(x, (np.int16(photos) - 128).astype(np.int8))
        interpreter.invoke()
        yield interpreter.get_tensor(y), interpreter.get_output_details()

    assert_same([*script(OURS)], [*script(THEIRS)])


def test_variables_last_until_they_are_reset(models):
    def script(make):
        interpreter, x, y = started(make, model_path=str(models / "trained_lstm.tflite"))
        digit = np.random.default_rng(0).random((1, 28, 28), np.float32) ** 8
        for reset in (False, True, False):
            interpreter.set_tensor(x, digit)
            interpreter.invoke()
            yield interpreter.get_tensor(y)
            if reset:
                interpreter.reset_all_variables()
        yield interpreter.get_signature_runner()(fixed_input=digit)["sequential"]

    first, second, third, fourth = results = [*script(OURS)]
    assert_same(results, [*script(THEIRS)])
    assert np.array_equal([first, second], [third, fourth])
    assert not np.array_equal(first, second)


def test_it_runs_on_each_backend(backend):
    runner = Interpreter(model_content=two_signatures(), backends=[backend]).get_signature_runner("main")
    assert runner(value=X)["result"].tolist() == [[-3, 0, -5]]


def test_a_size_that_keeps_changing_opens_the_backend_no_more():
    class Counting(tiny.Faulty):
        opened = 0

        @hookimpl
        def armpy_open(self):
            self.opened += 1
            return Device()

    runner = Interpreter(
        model_content=two_signatures(), backends=[counting := Counting()]
    ).get_signature_runner("main")
    for rows in (1, 2, 3, 7, 2):
        assert runner(value=np.tile(X, (rows, 1)))["result"].tolist() == [[-3, 0, -5]] * rows
    assert counting.opened == 2


def test_sizes_that_do_not_fit_lose_nothing():
    subtract = OURS(model_content=two_signatures()).get_signature_runner("subtract")
    with pytest.raises(armpy.InputError, match="cannot take"):
        subtract(left=X, right=X[:, :2])
    assert subtract(left=X, right=X * 2)["out"].tolist() == (-X).tolist()


def test_what_cannot_be_honoured_is_said():
    with pytest.raises(armpy.InputError, match="no delegates"):
        OURS(model_content=two_signatures(), experimental_delegates=[object()])
    for caught_by_libraries in (ValueError, OSError):
        with pytest.raises(caught_by_libraries, match="no delegates"):
            load_delegate("libedgetpu.so.1")
    interpreter, _, _ = started(OURS)
    shifted = next(each["index"] for each in interpreter.get_tensor_details() if each["name"] == "shifted")
    with pytest.raises(armpy.InputError, match="preserve_all_tensors"):
        interpreter.get_tensor(shifted)


def test_details_follow_the_subgraphs_order_and_its_repeats():
    a, b, c = fed(X, name="a"), fed(X, name="b"), Spec("float32", (1, 3), name="c")
    signatures = {"s": (0, {"right": b, "left": a}, {"out": c})}
    model = write(Op("SUB", [a, b], [c], Table("SubOptions")), outputs=[c, c], signatures=signatures)
    ours, theirs = (started(make, model_content=model)[0] for make in (OURS, THEIRS))
    assert_same(ours.get_input_details(), theirs.get_input_details())
    assert_same(ours.get_output_details(), theirs.get_output_details())
