"""Loads and runs damaged copies of small models, under caps on memory and time. Run it as a process."""

import argparse
import faulthandler
import resource
import sys
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx_reader.oracle import noise, one_node, parsed
from onnx_reader.test_control_flow import BRANCHES, SELECTION, WHILE

import armpy_core as armpy

EXTREMES = (0, 1, -1, 2, -2, 3, 7, 100, 2**20, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63))


def small_models():
    image, filters = noise(1, 2, 4, 4), noise(2, 2, 2, 2)
    window = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    singles = [
        one_node("Conv", image, filters, noise(2), **window),
        one_node("ConvTranspose", image, filters, **window),
        one_node("AveragePool", image, kernel_shape=[2, 2], ceil_mode=1, **window),
        one_node("Resize", image, None, None, [1, 2, 3, 7], mode="cubic", antialias=1),
        one_node("LSTM", noise(2, 1, 2), noise(1, 4, 2), noise(1, 4, 1), hidden_size=1),
        one_node("QuantizeLinear", image, np.float32([1, 2]), np.int8([0, 1]), axis=1),
        one_node("CenterCropPad", image, [3, 5], axes=[2, 3]),
    ]
    return [*map(parsed, (BRANCHES, WHILE, SELECTION)), *(model for model, _ in singles)]


def node_case_models():
    """With all inputs but the first as initializers, so that shapes and axes are damaged too."""
    sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
    from onnx_node_cases import node_cases

    for case in node_cases():
        inputs, graph = case.data_sets[0][0], case.model.graph
        if "expanded" not in case.name and all(
            isinstance(x, np.ndarray | np.generic) and x.size < 500 for x in inputs
        ):
            for value, x in zip(graph.input[1:], inputs[1:], strict=True):
                graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), value.name))
            yield case.model


def with_damaged_bytes(model, rng):
    data = bytearray(model.SerializeToString())
    for at in rng.integers(len(data), size=rng.integers(1, 4)):
        data[at] = rng.integers(256) if rng.random() < 0.5 else data[at] ^ 1 << rng.integers(8)
    return bytes(data)


def with_extreme_number(model, rng):
    """Still a well-formed file, so that the damage reaches the operators."""
    model, extreme = onnx.ModelProto.FromString(model.SerializeToString()), int(rng.choice(EXTREMES))
    places = [a for node in model.graph.node for a in node.attribute if a.ints or a.type == a.INT]
    places += [x for x in model.graph.initializer if x.data_type == x.INT64 and x.raw_data]
    if places:
        place = places[rng.integers(len(places))]
        if isinstance(place, onnx.TensorProto):
            values = np.frombuffer(place.raw_data, np.int64).copy()
            values[rng.integers(len(values))] = extreme
            place.raw_data = values.tobytes()
        elif place.ints:
            place.ints[rng.integers(len(place.ints))] = extreme
        else:
            place.i = extreme
    return model.SerializeToString()


def load_and_run(data):
    with armpy.load(data, backends=["ref"]) as net:
        shapes = {name: [2 if isinstance(n, str) else n for n in x.shape] for name, x in net.inputs.items()}
        if all(np.prod(np.maximum(shape, 1), dtype=float) < 1e6 for shape in shapes.values()):
            net.run({name: np.ones(shape, net.inputs[name].dtype) for name, shape in shapes.items()})


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--node-cases", action="store_true")
    arguments = parser.parse_args()
    models = list(node_case_models()) if arguments.node_cases else small_models()
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    armpy.limits.tensor_bytes, armpy.limits.loop_iterations, armpy.limits.nodes = 1 << 22, 100, 10_000
    outcomes = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        rng = np.random.default_rng(seed)
        data = (with_damaged_bytes, with_extreme_number)[seed % 2](models[rng.integers(len(models))], rng)
        faulthandler.dump_traceback_later(30, exit=True)
        try:
            load_and_run(data)
            outcomes["ran"] += 1
        except Exception as error:
            # Running out of memory means that something large was asked for before any limit was looked at.
            clean = isinstance(error, armpy.ArmpyError) and not isinstance(error.__cause__, MemoryError)
            outcomes["refused" if clean else "failed"] += 1
            if not clean:
                print(f"seed {seed}:", *traceback.format_exception(error, limit=-3), flush=True)
    print(dict(outcomes))
    return outcomes["failed"] > 0 or not (outcomes["ran"] and outcomes["refused"])


if __name__ == "__main__":
    sys.exit(main())
