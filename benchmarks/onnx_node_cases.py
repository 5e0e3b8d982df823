"""Counts the node cases of the onnx package that armpy and ONNX Runtime pass.

    python benchmarks/onnx_node_cases.py [--backends ref cl] [--match REGEX] [--list]
    python benchmarks/onnx_node_cases.py --write    # renews the tests' list of the cases that do not pass

A case is "disputed" if the result differs from the expected one, but either the model draws random
numbers, or ONNX Runtime or ONNX's reference evaluator misses it too, with that same result. It does not
count as passed. Exits with 1 if armpy gets a case wrong, or raises anything but an UnsupportedError.
"""

import argparse
import contextlib
import re
import sys
import textwrap
import warnings
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import armpy_core as armpy
from armpy_core.compat import onnx as armpy_backend

OUTCOMES = ("passed", "refused", "disputed", "wrong", "crashed")
NOT_PASSED = Path(__file__).parents[1] / "tests/onnx_reader/node_cases_not_passed.txt"
RANDOM_OPERATORS = re.compile("Bernoulli|Multinomial|Random")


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


def run_reference(model, inputs):
    feeds = {x.name: array for x, array in zip(model.graph.input, inputs, strict=True)}
    return ReferenceEvaluator(model).run(None, feeds)


def as_arrays(value):
    if isinstance(value, list | tuple):
        return [as_arrays(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value if value is None else np.asarray(value)


def is_same(actual, expected, case):
    if isinstance(expected, list):
        pairs = zip(actual, expected, strict=False)
        return len(actual) == len(expected) and all(is_same(*pair, case) for pair in pairs)
    if expected is None or expected.dtype.kind in "OU":
        return np.array_equal(actual, expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind in "biu":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, case.rtol, case.atol, equal_nan=True)


def dispute(run, case, inputs, actual, expected):
    """Why the expected result is in doubt, or None."""
    if any(RANDOM_OPERATORS.match(node.op_type) for node in case.model.graph.node):
        return "it draws random numbers"
    oracles = {run_onnxruntime: "ONNX Runtime", run_reference: "ONNX's reference evaluator"}
    for oracle in (each for each in oracles if each is not run):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            other = as_arrays(oracle(case.model, inputs))
            if is_same(actual, other, case) and not is_same(other, expected, case):
                return f"{oracles[oracle]} gives the same result"
    return None


def judge(run, case):
    """One of OUTCOMES, and the reason for any but the first."""
    for inputs, expected in map(as_arrays, case.data_sets):
        try:
            actual = as_arrays(run(case.model, inputs))
        except armpy.UnsupportedError as error:
            return "refused", str(error)
        except Exception as error:
            return "crashed", repr(error)
        if not is_same(actual, expected, case):
            reason = dispute(run, case, inputs, actual, expected)
            return ("disputed", reason) if reason else ("wrong", "")
    return "passed", ""


def read_not_passed():
    """The outcome on ref of each case that does not pass."""
    return dict(line.partition(":")[0].split() for line in NOT_PASSED.read_text("utf-8").splitlines())


def write_not_passed():
    results = {case.name: judge(partial(run_armpy, "ref"), case) for case in node_cases()}
    lines = []
    for name, (outcome, detail) in sorted(results.items()):
        reason = detail.removeprefix("These parts of the model cannot run:").lstrip("\n -")
        lines += [f"{name} {outcome}: {textwrap.shorten(reason, 160)}\n"] * (outcome != "passed")
    NOT_PASSED.write_text("".join(lines), "utf-8")
    print(dict(Counter(outcome for outcome, _ in results.values())))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backends", nargs="+", default=["ref"], help="each runs the cases alone")
    parser.add_argument("--match", default="", help="only the cases whose name has this pattern")
    parser.add_argument("--list", action="store_true", help="list every case that armpy does not pass")
    parser.add_argument("--write", action="store_true", help=f"write {NOT_PASSED.name} anew, and stop")
    arguments = parser.parse_args()
    if arguments.write:
        return write_not_passed()
    cases = [case for case in node_cases() if re.search(arguments.match, case.name)]

    counts = {"ONNX Runtime": Counter(judge(run_onnxruntime, case)[0] for case in cases)}
    faults = 0
    for backend in arguments.backends:
        own = counts[f"armpy on {backend}"] = Counter()
        for case in cases:
            outcome, detail = judge(partial(run_armpy, backend), case)
            own[outcome] += 1
            if outcome in ("wrong", "crashed") or (outcome != "passed" and arguments.list):
                print(f"{backend}: {case.name} {outcome}: {' '.join(detail.split())[:300]}", flush=True)
        faults += own["wrong"] + own["crashed"]

    print(f"\n{len(cases)} node cases of onnx {onnx.__version__}\n")
    print("| Runtime | " + " | ".join(OUTCOMES) + " |\n|---" + "|---:" * len(OUTCOMES) + "|")
    for runtime, own in counts.items():
        print(f"| {runtime} | " + " | ".join(str(own[outcome]) for outcome in OUTCOMES) + " |")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
