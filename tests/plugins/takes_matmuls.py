"""`takes_matmuls.py BACKEND MINILM`: the backend runs every matmul, ref the rest, and the result is ref's."""

import sys

import numpy as np

import armpy_core as armpy
from armpy_core.tools import inspect

# Six layers, each with four projections, two products in its attention and two in its feed-forward part.
MATMULS = 6 * 8


def main(backend, model):
    ids = np.array([[101, 7592, 2088, 2003, 2307, 102, 0, 0]])
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
    with armpy.load(model, [backend, "ref"]) as net, armpy.load(model, ["ref"]) as alone:
        workloads = inspect(net, inputs).workloads
        for name, wanted in alone.run(inputs).items():
            np.testing.assert_allclose(net.run(inputs)[name], wanted, rtol=1e-4, atol=1e-5)
    taken = [each.op for each in workloads if each.backend == backend]
    left = [each.op for each in workloads if each.backend == "ref"]
    assert taken == ["matmul"] * MATMULS, taken
    assert left and not any("matmul" in op or op == "attention" for op in left), left
    print(f"{backend} ran {len(taken)} matmuls, and ref {len(left)} other workloads")


if __name__ == "__main__":
    main(*sys.argv[1:])
