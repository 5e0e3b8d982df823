"""Measures what bindings and the runtime itself cost. Linux only, for its count of resident memory.

python benchmarks/memory.py [--backend ref] [--device gpu] [replace transfer leaks loading overhead]
"""

import argparse
import itertools
import mmap
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import onnx.parser
from measuring import seconds_of

import armpy_core as armpy

Load: TypeAlias = Callable[..., armpy.Network]
WIDTH = 64


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def layers(depth: int, rows: int) -> armpy.Graph:
    """Products, which no backend fuses with each other, that give back their input."""
    b = armpy.GraphBuilder()
    y = b.input("x", [rows, WIDTH])
    for _ in range(depth):
        y = b.matmul(y, np.eye(WIDTH, dtype=np.float32))
    return b.build({"y": y})


def replacer(net: armpy.Network) -> tuple[armpy.Binding, Callable[[], None]]:
    """A binding, and a call that gives it the other of two pairs of arrays."""
    pairs = [({"x": net.empty("x")}, {"y": net.empty("y")}) for _ in range(2)]
    io = net.bind(*pairs[0], copy="never")
    for value, (inputs, outputs) in enumerate(pairs):
        inputs["x"][...] = value + 1
        io.replace(inputs, outputs)
        io.run()
        np.testing.assert_allclose(outputs["y"], value + 1, rtol=1e-3)
    turns = itertools.cycle(pairs)
    return io, lambda: io.replace(*next(turns))


def replace(load: Load) -> None:
    sizes = {"4 layers, 1 MB": (4, 4096), "ten times deeper": (40, 4096), "ten times larger": (4, 40960)}
    times = seconds_of(*(replacer(load(layers(*size)))[1] for size in sizes.values()), repeats=200)
    print("Replacing an input and an output")
    for label, seconds in zip(sizes, times, strict=True):
        print(f"  {label:<28}{seconds * 1e6:9.1f} us  x {seconds / times[0]:.2f}")


def transfer(load: Load) -> None:
    b = armpy.GraphBuilder()
    net = load(b.build({"y": b.add(b.input("x", [16 << 20]), 1)}))
    plain = np.arange(16 << 20, dtype=np.float32)
    xs = [net.empty("x") for _ in range(2)]
    bindings = [net.bind({"x": x}, {"y": net.empty("y")}, copy="never") for x in xs]
    for x, io in zip(xs, bindings, strict=True):
        x[...] = plain
        assert np.array_equal(io.run()["y"], plain + 1)
    assert np.array_equal(net.run({"x": plain})["y"], plain + 1)

    def both() -> None:
        for future in [io.submit() for io in bindings]:
            future.result()

    copied, bound, two = seconds_of(lambda: net.run({"x": plain}), bindings[0].run, both, repeats=2)
    print(f"y = x + 1 on 64 MB ({bindings[0].modes['x']})")
    times = {"net.run on plain arrays": copied, "a binding": bound, "two bindings at once, each": two / 2}
    for label, seconds in times.items():
        print(f"  {label:<28}{seconds * 1e3:9.2f} ms  {copied / seconds:.1f} times as fast")


def leaks(load: Load) -> None:
    io, switch = replacer(load(layers(2, 4)))

    def replace_and_run() -> None:
        switch()
        io.run()

    def load_and_close() -> None:
        with load(layers(4, 4096)) as net:
            replacer(net)

    print("Resident memory after a warm-up, and after each quarter of the cycles")
    for cycle, count in {replace_and_run: 100_000, load_and_close: 200}.items():
        sizes = []
        for part in (count // 10, *[count // 4] * 4):
            for _ in range(part):
                cycle()
            sizes.append(f"{resident_megabytes():.1f}")
        print(f"  {f'{count:,} x {cycle.__name__}':<28}{', '.join(sizes)} MB")


def onnx_file(body: str) -> bytes:
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[4, 8] x) => (float[4, 8] y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, dtype=np.float32), "w"))
    return bytes(model.SerializeToString())


def residual_blocks(nodes: int) -> bytes:
    names = ["x", *(f"y{i}" for i in range(1, nodes // 4)), "y"]
    block = "a{y} = MatMul({x}, w) b{y} = Neg(a{y}) c{y} = Relu(b{y}) {y} = Add(c{y}, {x})"
    return onnx_file(" ".join(block.format(x=x, y=y) for x, y in itertools.pairwise(names)))


def loading(load: Load) -> None:
    def first_result(model: bytes) -> None:
        with load(model) as net:
            assert (net.run({"x": np.ones((4, 8), np.float32)})["y"] == 1).all()

    models = {nodes: residual_blocks(nodes) for nodes in (2_000, 20_000)}
    times = seconds_of(*(partial(first_result, model) for model in models.values()), repeats=1, rounds=3)
    print("Loading an ONNX file and running it once")
    for (nodes, model), seconds in zip(models.items(), times, strict=True):
        tracemalloc.start()
        first_result(model)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"  {f'{nodes:,} nodes':<28}{seconds:9.2f} s   x {seconds / times[0]:.1f}, peak {peak:.1f} MB")


def overhead(load: Load) -> None:
    import onnxruntime

    model, inputs = onnx_file("y = Neg(x)"), {"x": np.ones((4, 8), np.float32)}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session, net = onnxruntime.InferenceSession(model, options), load(model)
    io = net.bind(inputs, {"y": net.empty("y")})
    assert np.array_equal(session.run(None, inputs)[0], net.run(inputs)["y"])
    calls = {"ONNX Runtime": partial(session.run, None, inputs), "net.run": partial(net.run, inputs)}
    times = seconds_of(*calls.values(), io.run, repeats=2000)
    print("Running a model of one node")
    for label, seconds in zip([*calls, "io.run"], times, strict=True):
        print(f"  {label:<28}{seconds * 1e6:9.1f} us  x {seconds / times[0]:.2f}")


def perceptron(load: Load) -> None:
    import onnxruntime

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 64] x) => (float[1, 10] y) {
            a = Gemm(x, w0, b0) b = Relu(a) c = Gemm(b, w1, b1) d = Relu(c) y = Gemm(d, w2, b2)
        }""")
    random, inputs = np.random.default_rng(0), {"x": np.ones((1, 64), np.float32)}
    for i, shape in enumerate(itertools.pairwise((64, 128, 128, 10))):
        for name, its_shape in ((f"w{i}", shape), (f"b{i}", shape[1:])):
            value = random.standard_normal(its_shape, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    session, nets = onnxruntime.InferenceSession(model.SerializeToString()), (armpy.load(model), load(model))
    for net in nets:
        np.testing.assert_allclose(net.run(inputs)["y"], session.run(None, inputs)[0], rtol=1e-4)
    times = seconds_of(
        partial(session.run, None, inputs), *(partial(x.run, inputs) for x in nets), repeats=500
    )
    print("Running a perceptron of three layers")
    for label, seconds in zip(["ONNX Runtime", "armpy's choice", "this backend"], times, strict=True):
        print(f"  {label:<28}{seconds * 1e6:9.1f} us  x {seconds / times[0]:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (replace, transfer, leaks, loading, overhead, perceptron)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--backend", default="cl")
    parser.add_argument("--device", help="the backend's option of that name")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    options = {arguments.backend: {"device": arguments.device} if arguments.device else {}}
    load = partial(armpy.load, backends=[arguments.backend], options=options)
    print(f"{arguments.backend} on {load(layers(1, 1)).backends[arguments.backend]}")
    for name in arguments.parts or parts:
        parts[name](load)


if __name__ == "__main__":
    main()
