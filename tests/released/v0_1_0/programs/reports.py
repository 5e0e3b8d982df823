"""Reads every documented field of the tools' reports, and uses each argument of `load`."""

import dataclasses
import json

import numpy as np
import onnx

import armpy_core as armpy
from armpy_core import tools

model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
net (float[batch, 3] x) => (float[batch, 3] y) {
    [negate] a = Neg(x)
    [grow] b = Exp(a)
    [last] y = Add(b, x)
}""")
x = np.float32([[0, 1, 2], [3, 4, 5]])
steps = []
net = armpy.load(
    model, ["ref:first", "ref"], {"ref:first": {"decline": ["exp"]}}, progress=lambda *step: steps.append(step)
)
assert list(net.backends) == ["ref:first", "ref"] and net.metadata == {}
assert net.inputs == {"x": armpy.TensorInfo(("batch", 3), np.float32)}
np.testing.assert_allclose(net.run({"x": x})["y"], np.exp(-x) + x, 1e-6)
assert steps and all(done <= total for done, total in steps)
assert tools.random_inputs(net, {"batch": 4})["x"].shape == (4, 3)
assert net.empty("x", (5, 3)).shape == (5, 3)

report = tools.inspect(net, {"x": x})
assert [(node.name, list(node.backends)) for node in report.nodes] == [
    ("negate", ["ref:first"]),
    ("grow", ["ref"]),
    ("last", ["ref:first"]),
]
assert all(node.fate and node.workloads for node in report.nodes) and report.nodes[1].declined
assert [(each.stage, each.backend, each.op, list(each.nodes)) for each in report.workloads] == [
    (0, "ref:first", "neg", ["negate"]),
    (0, "ref", "exp", ["grow"]),
    (0, "ref:first", "add", ["last"]),
]
assert [each.reads for each in report.workloads] == [("x",), (0,), (1, "x")]
assert [each.writes for each in report.workloads] == [(), (), ("y",)]
assert all(each.results for each in report.workloads)
assert [(each.source, each.target) for each in report.copies] == [("ref:first", "ref"), ("ref", "ref:first")]
assert all(each.node and each.nbytes == x.nbytes and each.mode and each.reason for each in report.copies)
assert report.inputs.keys() == {"x"} and report.outputs.keys() == {"y"} and report.backends == net.backends
assert report.weight_bytes == 0 < report.working_bytes and report.to_dot().startswith("digraph")
assert dataclasses.asdict(report)

profile = tools.profile(net, {"x": x}, runs=2)
assert sorted(each.op for each in profile.workloads) == ["add", "exp", "neg"] and profile.run_seconds > 0
assert all(each.backend and each.calls and each.seconds >= 0 for each in (*profile.workloads, *profile.transfers))
assert json.dumps(profile.to_trace())

comparison = tools.compare(net, armpy.load(model, ["ref"]), {"x": x})
assert comparison.agree and comparison.first_divergence is None and comparison.output_errors == {"y": 0}
assert comparison.tolerance == 1e-4 and comparison.tensors_compared == 3

times = tools.bench(model, ["ref"], inputs={"x": x}, runs=3)
assert times.runs == 3 and list(times.backends) == ["ref"] and tuple(times.shapes["x"]) == (2, 3)
assert times.min <= times.median <= times.p90 <= times.p99 <= times.max
assert min(times.load, times.compile, times.first, times.mean) >= 0

with armpy.load(model.SerializeToString(), ["ref"], precision="float16", outputs=["b"]) as inner:
    np.testing.assert_allclose(inner.run({"x": x})["b"], np.exp(-x), 2e-3)
for wrong, error in (({}, armpy.InputError), ({"x": x[0]}, armpy.InputError)):
    np.testing.assert_raises(error, net.run, wrong)
net.close()
np.testing.assert_raises(armpy.ArmpyError, net.run, {"x": x})
