"""Counts the node cases of the onnx package that armpy and ONNX Runtime pass.

    python benchmarks/onnx_node_cases.py [--backends ref cl] [--match REGEX] [--list]

Exits with 1 if armpy gets a case wrong, or raises anything but an UnsupportedError.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from functools import cache, partial

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import armpy_core as armpy
from armpy_core.compat import onnx as armpy_backend

OUTCOMES = ("passed", "refused", "wrong", "crashed")


@cache
def node_cases():
    # Generating the cases overflows and divides by zero on purpose.
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def run_armpy(backend, model, inputs):
    return armpy_backend.run_model(model, inputs, backends=[backend])


def run_onnxruntime(model, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return session.run(None, {x.name: array for x, array in zip(model.graph.input, inputs, strict=True)})
    except Exception as error:
        raise armpy.UnsupportedError(str(error)) from error


def as_arrays(value):
    if isinstance(value, list | tuple):
        return [as_arrays(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value if value is None else np.asarray(value)


def assert_same(actual, expected, case):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, case)
    elif expected is None or expected.dtype.kind in "OU":
        np.testing.assert_array_equal(actual, expected)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, case.rtol, case.atol, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def judge(run, case):
    """One of OUTCOMES, and what was said about it."""
    for inputs, expected in case.data_sets:
        try:
            actual = run(case.model, as_arrays(inputs))
        except armpy.UnsupportedError as error:
            return "refused", str(error)
        except Exception as error:
            return "crashed", repr(error)
        try:
            assert_same(actual, as_arrays(expected), case)
        except AssertionError as error:
            return "wrong", str(error)
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backends", nargs="+", default=["ref"], help="each runs the cases alone")
    parser.add_argument("--match", default="", help="only the cases whose name has this pattern")
    parser.add_argument("--list", action="store_true", help="also list the cases that armpy refuses")
    arguments = parser.parse_args()
    cases = [case for case in node_cases() if re.search(arguments.match, case.name)]

    counts = {"ONNX Runtime": Counter(judge(run_onnxruntime, case)[0] for case in cases)}
    faults = 0
    for backend in arguments.backends:
        own = counts[f"armpy on {backend}"] = Counter()
        for case in cases:
            outcome, detail = judge(partial(run_armpy, backend), case)
            own[outcome] += 1
            if outcome in ("wrong", "crashed") or (outcome == "refused" and arguments.list):
                print(f"{backend}: {case.name} {outcome}: {' '.join(detail.split())[:300]}", flush=True)
        faults += own["wrong"] + own["crashed"]

    print(f"\n{len(cases)} node cases of onnx {onnx.__version__}\n")
    print("| Runtime | " + " | ".join(OUTCOMES) + " |\n|---" + "|---:" * len(OUTCOMES) + "|")
    for runtime, own in counts.items():
        print(f"| {runtime} | " + " | ".join(str(own[outcome]) for outcome in OUTCOMES) + " |")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
