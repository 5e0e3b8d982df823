"""Sequences that pass through loops, branches and functions, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_reader.oracle import assert_close, noise, parsed, run, session

import armpy_core as armpy

CONSTANTS = "<int64 zero = {0}, int64 one = {1}, int64 last = {-1}, int64[1] start = {0}>"


def loop_model(first, trip, end, functions=""):
    """`first` makes the sequence s, each `trip` makes u from t, and `end` makes y from the last one, v."""
    return parsed(f"""g (float[N, 3] x, int64 n) => (y, int64 count, float[N, 3] total) {CONSTANTS} {{
        {first}
        v, total = Loop(n, , s, x) <
            body = b (int64 i, bool go, seq(float) t, float[N, 3] sum) => (bool on, seq(float) u, more) {{
                on = Identity(go)
                more = Add(sum, x)
                {trip}
            }}
        >
        count = SequenceLength(v)
        {end}
    }} {functions}""")


EMPTY, ROWS = "s = SequenceEmpty()", "s = SplitToSequence(x)"
STACK = "y = ConcatFromSequence <axis = 1, new_axis = 1> (v)"
JOIN = "y = ConcatFromSequence <axis = 0> (v)"
LOOPS = {
    "append": (EMPTY, "u = SequenceInsert(t, more)", STACK),
    "elements that grow": (
        EMPTY,
        "end = Unsqueeze(i, start) part = Slice(more, start, end) u = SequenceInsert(t, part)",
        JOIN,
    ),
    "elements of several ranks": (
        "s = SequenceConstruct(x)",
        "peak = ReduceMax <keepdims = 0> (more) u = SequenceInsert(t, peak)",
        "y = SequenceAt(v, one)",
    ),
    "prepend": (ROWS, "u = SequenceInsert(t, more, zero)", JOIN),
    "read the last": (ROWS, "end = SequenceAt(t, last) new = Tanh(end) u = SequenceInsert(t, new)", JOIN),
    "queue": (ROWS, "longer = SequenceInsert(t, more) u = SequenceErase(longer, zero)", JOIN),
    "unchanged": (ROWS, "u = Identity(t)", JOIN),
    "replaced": (EMPTY, "u = SequenceConstruct(more, sum)", STACK),
    "append in a branch": (
        ROWS,
        """odd = Equal(i, one)
        u = If(odd) <
            then_branch = yes () => (seq(float) longer) { longer = SequenceInsert(t, more) },
            else_branch = no () => (seq(float) same) { same = Identity(t) }
        >""",
        JOIN,
    ),
    "append in an inner loop": (
        ROWS,
        """u = Loop(i, , t) <body = inner (int64 j, bool a, seq(float) p) => (bool c, seq(float) q) {
            c = Identity(a)
            q = SequenceInsert(p, more)
        }>""",
        JOIN,
    ),
    "append in a function": (
        EMPTY,
        "u = local.Append(t, more)",
        STACK,
        '<domain: "local", opset_import: ["": 21]> Append (a, e) => (z) { z = SequenceInsert(a, e) }',
    ),
}


def assert_agrees_in_turn(model, backend, *runs):
    oracle = session(model)
    with armpy.load(model, backends=[backend]) as net:
        for feeds in runs:
            assert_close(net.run(feeds).values(), oracle.run(None, feeds))


def trips(*counts):
    return [{"x": noise(2 + count % 2, 3), "n": np.array(count)} for count in counts]


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_carries_a_sequence(name):
    assert_agrees_in_turn(loop_model(*LOOPS[name]), "ref", *trips(3, 1, 6, 3))


def test_a_loop_carries_a_sequence_on_cl():
    assert_agrees_in_turn(loop_model(*LOOPS["append"]), "cl", *trips(3, 5))


def test_a_loop_of_no_trips_gives_its_sequence_back():
    assert_agrees_in_turn(loop_model(*LOOPS["prepend"]), "ref", *trips(0))


def test_branches_give_sequences_of_their_own_lengths():
    model = parsed(f"""g (int64[2] x, bool c) => (y, z) {CONSTANTS} {{
        s = If(c) <
            then_branch = yes () => (seq(int64) two) {{ minus = Neg(x) two = SequenceConstruct(x, minus) }},
            else_branch = no () => (seq(int64) none) {{ none = SequenceEmpty <dtype = 7> () }}
        >
        t = SequenceInsert(s, x)
        y = ConcatFromSequence <axis = 0> (t)
        z = SequenceAt(t, last)
    }}""")
    assert_agrees_in_turn(model, "ref", *({"x": np.array([3, 4]), "c": np.array(c)} for c in (True, False)))


def test_a_position_outside_a_carried_sequence_is_an_input_error():
    model = loop_model(EMPTY, "u = SequenceInsert(t, more)", "y = SequenceAt(v, one)")
    with pytest.raises(armpy.InputError, match="position 1 is outside a sequence of 1 elements"):
        run(model, *trips(1))


def test_a_carried_sequence_is_still_refused_as_the_models_output():
    with pytest.raises(armpy.UnsupportedError, match="a sequence as a result"):
        run(loop_model(EMPTY, "u = Identity(t)", "y = Identity(v)"), *trips(1))


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torchscript_loop_that_appends_to_a_list(backend, tmp_path):
    torch = pytest.importorskip("torch")

    class Recurrence(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.Linear(3, 3)

        def forward(self, x):
            state, states = torch.zeros_like(x[0]), []
            for step in range(x.shape[0]):
                state = torch.tanh(self.cell(state) + x[step])
                states.append(state)
            return torch.stack(states), torch.cat(states, 1)

    torch.manual_seed(0)
    path, names = tmp_path / "loop.onnx", {"input_names": ["x"], "dynamic_axes": {"x": {0: "steps"}}}
    torch.onnx.export(torch.jit.script(Recurrence()), (torch.zeros(2, 2, 3),), path, dynamo=False, **names)
    assert_agrees_in_turn(path, backend, *({"x": noise(steps, 2, 3)} for steps in (4, 1, 9)))
