"""Each family of kernels on the driver at hand, and the parameters that no small case gets by default."""

import os
import subprocess
import sys

import numpy as np
import pytest
from armpy_cl.device.network import ClDevice
from armpy_cl.target import Target

import armpy_core as armpy
from armpy_core.testing import check

FAMILIES = ["matmul/", "conv2d/", "graph/", "attention/", "softmax/", "reduce_", "pool2d/", "gelu/", "pad/"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sample_of_each_family(family, schedule):
    report = check("cl", {"schedule": schedule}, keywords=[family], sample=2, seed=1)
    assert report.ok, str(report)


def assert_as_ref(graph, feeds, schedule, tolerance, precision="float32"):
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule}}, precision) as net:
        actual = net.run(feeds)["y"]
    expected = armpy.load(graph, ["ref"]).run(feeds)["y"]
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False
    )


@pytest.mark.parametrize("size", [2, 4])
def test_winograd(size, schedule, normal, monkeypatch, sources_used):
    monkeypatch.setattr("armpy_cl.kernels.winograd.tile_size", lambda *_: size)
    b = armpy.GraphBuilder()
    y = b.conv2d(b.input("x", (2, 9, 7, 35)), normal(33, 3, 3, 35), normal(33), pads=((2, 0), (1, 1)))
    assert_as_ref(b.build({"y": b.maximum(y, 0)}), {"x": normal(2, 9, 7, 35)}, schedule, 2e-5)
    assert [source.template for source in sources_used].count("winograd") == 2


@pytest.mark.parametrize(
    "rank", [7, *(pytest.param(i, marks=pytest.mark.sweep) for i in range(120) if i != 7)]
)
@pytest.mark.rotating(7)
def test_every_tiling(rank, schedule, normal, monkeypatch):
    monkeypatch.setattr(Target, "choose", lambda _, problem, candidates: candidates[rank % len(candidates)])
    b = armpy.GraphBuilder()
    y = b.conv2d(b.input("x", (2, 13, 11, 20)), normal(140, 3, 3, 20), strides=(2, 1), pads=((1, 1), (1, 1)))
    assert_as_ref(b.build({"y": y}), {"x": normal(2, 13, 11, 20)}, schedule, 1e-5)


@pytest.mark.parametrize("largest", [32, pytest.param(8, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("family", ["attention/", "matmul/", "softmax/"])
def test_programs_may_allow_smaller_groups_than_the_device(family, largest, monkeypatch):
    limit_groups(monkeypatch, largest)
    report = check("cl", {"schedule": "gpu"}, keywords=[family], sample=1, seed=2)
    assert report.ok, str(report)


def test_groups_too_small_for_any_tiling_get_the_plainest_kernel(monkeypatch, normal):
    limit_groups(monkeypatch, 4)
    b = armpy.GraphBuilder()
    x = b.input("x", (2, 16, 16))
    graph = b.build({"y": b.attention(x, x, x, scale=1.0)})
    feed = {"x": normal(2, 16, 16)}
    with pytest.warns(armpy.FallbackWarning, match="work-groups of 4"):
        y = armpy.load(graph, ["cl"], {"cl": {"schedule": "gpu", "without": "registers"}}).run(feed)["y"]
    np.testing.assert_allclose(y, armpy.load(graph, ["ref"]).run(feed)["y"], atol=1e-5)


def limit_groups(monkeypatch, largest):
    program = ClDevice.program
    monkeypatch.setattr(ClDevice, "program", lambda *args: program(*args)._replace(largest_group=largest))


def test_float16_sums_in_float32(schedule):
    b = armpy.GraphBuilder()
    pooled = b.max_pool2d(b.input("x", (1, 256, 256, 1)), window=(1, 1))
    graph = b.build({"y": b.reduce_mean(pooled, axes=(1, 2))})
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule}}, "float16") as net:
        assert net.run({"x": np.full((1, 256, 256, 1), 2, np.float32)})["y"].item() == 2


@pytest.mark.parametrize("decline", [[], ["attention"]])
def test_float16_gives_no_nan_for_a_row_that_is_all_masked(decline, normal):
    b = armpy.GraphBuilder()
    x = b.matmul(b.input("x", (2, 16, 16)), normal(16, 16) / 4)
    graph = b.build({"y": b.attention(x, x, x, b.input("mask", (2, 1, 16)), scale=0.25)})
    mask = np.zeros((2, 1, 16), np.float32)
    mask[0], mask[1, :, 9:] = 2 * [np.finfo(np.float32).min]
    feeds = {"x": normal(2, 16, 16), "mask": mask}
    actual = armpy.load(graph, ["cl"], {"cl": {"decline": decline}}, "float16").run(feeds)["y"]
    np.testing.assert_allclose(actual, armpy.load(graph, ["ref"]).run(feeds)["y"], atol=2e-2, equal_nan=False)


def test_a_new_size_needs_no_new_program(normal, sources_used):
    weights = normal(32, 64)
    for rows in (40, 41, 57, 300):
        b = armpy.GraphBuilder()
        y = b.softmax(b.gelu(b.matmul(b.input("x", (rows, 32)), weights)))
        armpy.load(b.build({"y": y}), ["cl"], {"cl": {"schedule": "cpu"}}).close()
    assert (len(sources_used), len(set(sources_used))) == (8, 2)


@pytest.mark.sweep
def test_the_gpu_schedule_on_rusticl():
    command = [sys.executable, "-c", "import sys, armpy_core.cli; sys.exit(armpy_core.cli.main())"]
    command += ["check", "cl", "-O", "device=llvmpipe", "-O", "schedule=gpu", "--sample", "100"]
    done = subprocess.run(
        command, env=os.environ | {"RUSTICL_ENABLE": "llvmpipe"}, capture_output=True, text=True
    )
    if "no OpenCL device matches" in done.stderr:
        pytest.skip("install Mesa's Rusticl (Debian: mesa-opencl-icd)")
    assert done.returncode == 0, done.stdout + done.stderr
