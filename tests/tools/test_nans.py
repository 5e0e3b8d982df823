"""`compare` names the node that makes a NaN."""

import numpy as np
import pytest
from onnx_reader.oracle import parsed

import armpy_core as armpy
from armpy_core import tools


def first_nan(nodes, values, backend="ref"):
    model = parsed(f"g (float[N] x) => (y) <float zero = {{0}}, float bad = {{nan}}> {{ {nodes} }}")
    with armpy.load(model, [backend]) as net, armpy.load(model, ["ref"]) as reference:
        report = tools.compare(net, reference, {"x": np.float32(values)})
    assert report.agree
    return report.first_nan


def test_the_node_is_named_though_both_backends_agree_and_one_fuses_it(backend):
    found = first_nan("a = Neg(x) ratio = Div(a, x) y = Atan(ratio)", [1, 2, 0], backend)
    assert (found.nodes, found.op, found.index) == (("ratio",), "div", (2,))
    assert (found.cause, found.reaches_outputs) == ("finite inputs", True)


DISCARDED = "logs = Log(x) above = Greater(x, zero) kept = Where(above, logs, zero)"
ACROSS_A_CUT = "root = Sqrt(x) at = NonZero(x) picked = Gather(root, at) y = Neg(picked)"


@pytest.mark.parametrize(
    ("nodes", "node", "cause", "reaches_outputs"),
    [
        (f"{DISCARDED} y = Neg(kept)", "logs", "finite inputs", False),
        (f"{DISCARDED} ratio = Div(kept, kept) y = Neg(ratio)", "ratio", "finite inputs", True),
        ("huge = Exp(x) gap = Sub(huge, huge) y = Neg(gap)", "gap", "an infinity", True),
        ("sum = Add(x, bad) y = Neg(sum)", "sum", "a constant", True),
        (ACROSS_A_CUT, "root", "finite inputs", True),
    ],
)
def test_origins(nodes, node, cause, reaches_outputs):
    found = first_nan(nodes, [-1, 100])
    assert (found.nodes, found.cause, found.reaches_outputs) == ((node,), cause, reaches_outputs)


@pytest.mark.parametrize("values", [[1, 2], [1, np.nan]])
def test_no_node_is_blamed_if_none_makes_a_nan(values):
    assert first_nan("root = Sqrt(x) y = Neg(root)", values) is None
