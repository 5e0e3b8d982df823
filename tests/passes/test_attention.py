"""What a recovered attention saves, and how it treats float16."""

import numpy as np
import pytest
from onnx_reader.oracle import assert_close, noise, parsed, run, session

import armpy_core as armpy
from armpy_core import tools


@pytest.mark.sweep
def test_the_scores_of_a_long_text_take_no_memory():
    """They would take 512 MiB before the softmax, and as much after it."""
    heads = "float[1, 8, 4096, 64]"
    model = parsed(f"""
        masked ({heads} q, {heads} k, {heads} v, bool[4096, 4096] keep) => ({heads} y)
        <float fill = {{-1e9}}> {{
            keys = Transpose<perm = [0, 1, 3, 2]>(k)
            scores = MatMul(q, keys)
            masked = Where(keep, scores, fill)
            weights = Softmax(masked)
            y = MatMul(weights, v)
        }}
    """)
    with armpy.load(model, ["cl"]) as net:
        report = tools.inspect(net)
    assert report.working_bytes == sum(x.nbytes for x in (*report.inputs.values(), *report.outputs.values()))


SOFTMAX_IN_FLOAT32 = {
    "mask before the cast": "masked = Add(scores, mask) wide = Cast<to = 1>(masked)",
    "mask after the cast": "s = Cast<to = 1>(scores) m = Cast<to = 1>(mask) wide = Add(s, m)",
}


@pytest.mark.parametrize("steps", SOFTMAX_IN_FLOAT32.values(), ids=SOFTMAX_IN_FLOAT32)
def test_halves_with_a_softmax_in_float32(steps, backend):
    """The second sentence keeps no key."""
    model = parsed(f"""
        halves (float16[2, 5, 8] q, float16[2, 8, 5] keys, float16[2, 5, 8] v, float16[2, 1, 5] mask)
            => (float16[2, 5, 8] y) {{
            scores = MatMul(q, keys)
            {steps}
            exact = Softmax(wide)
            weights = Cast<to = 10>(exact)
            y = MatMul(weights, v)
        }}
    """)
    feeds = {name: noise(2, 5, 8, seed=i, dtype=np.float16) for i, name in enumerate("qv")}
    feeds["keys"] = noise(2, 8, 5, dtype=np.float16) / 4
    feeds["mask"] = (np.arange(5) >= np.reshape([3, 0], (2, 1, 1))) * np.finfo(np.float16).min
    with armpy.load(model, ["ref"]) as net:
        assert sum("attention" in each.op for each in tools.inspect(net, feeds).workloads) == 1
    assert_close(run(model, feeds, backend), session(model).run(None, feeds), 4 * np.finfo(np.float16).eps)
