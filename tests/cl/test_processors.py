"""What the CPU schedule does for processors that may not be this one."""

import platform
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
from armpy_cl.device import drivers, sources
from armpy_cl.device.hardware import open_hardware

import armpy_core as armpy

# As Arm's manual describes the instruction.
SDOT = """
INLINE int4 sdot(int4 sum, char16 a, char16 b) {
    const int16 products = convert_int16(a) * convert_int16(b);
    return sum + products.s048c + products.s159d + products.s26ae + products.s37bf;
}"""


@pytest.fixture
def hardware(monkeypatch):
    """With a context of its own and no store, so that each kernel is rendered."""
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)
    return open_hardware(None, cl.Context([drivers.matching("cpu")[0]]))


def assert_multiplies_bytes_as_ref(hardware):
    random, b = np.random.default_rng(0), armpy.GraphBuilder()
    x = random.integers(0, 256, (1, 5, 7, 8), np.uint8)
    weights = random.integers(-128, 128, (19, 3, 2, 8), np.int8)
    x[0, :3], weights[0], weights[-1] = 255, -128, 127
    graph = b.build({"y": b.conv2d(b.input("x", x.shape, x.dtype), weights, pads=((1, 1), (0, 1)))})
    actual = armpy.load(graph, ["cl"], {"cl": {"context": hardware.context}}).run({"x": x})["y"]
    np.testing.assert_array_equal(actual, armpy.load(graph, ["ref"]).run({"x": x})["y"], strict=True)


def test_each_encoding_of_vnni_that_linux_reports_is_exact(hardware, monkeypatch):
    flags = Path("/proc/cpuinfo").read_text().split() if hardware.target.is_x86 else []
    encodings = [name for name in ("avx512", "avx") if f"{name}_vnni" in flags]
    assert hardware.vnni in (encodings or [""])
    texts, render = [], sources.render
    monkeypatch.setattr(
        sources, "render", lambda *args, **more: texts.append(render(*args, **more)) or texts[-1]
    )
    hardware.target = replace(hardware.target, vector_bytes=32, vector_registers=16)
    for hardware.vnni in encodings:
        assert_multiplies_bytes_as_ref(hardware)
        assert ("%{vex%} vpdpbusd" if hardware.vnni == "avx" else '"vpdpbusd') in texts[-1]


def test_bytes_are_multiplied_by_sdot(hardware, monkeypatch):
    """An Arm processor runs the instruction, and any other a stand-in."""
    texts, render, is_arm = [], sources.render, platform.machine() == "aarch64"

    def rendered(*args, **more):
        texts.append(text := render(*args, **more))
        return text if is_arm else re.sub(r"int4 sdot\(.*", SDOT, text).replace('target("dotprod"), ', "")

    monkeypatch.setattr(sources, "render", rendered)
    if not is_arm:
        hardware.target = replace(hardware.target, vector_bytes=16, vector_registers=32, is_x86=False)
        hardware._has_sdot = True
    assert_multiplies_bytes_as_ref(hardware)
    assert any("SDOT(" in text for text in texts)


@pytest.mark.parametrize(("floats", "vector_bytes"), [(8, 32), (16, 64)])
def test_intels_runtime_tells_its_vectors_by_their_width(floats, vector_bytes, hardware, normal, monkeypatch):
    """.ci/checks/drivers runs this on that runtime, which splits vectors that the processor lacks."""
    if "Intel" not in hardware.device.platform.vendor:
        pytest.skip("needs Intel's CPU runtime")
    monkeypatch.setattr(cl.Device, "native_vector_width_float", floats)
    b, x, weights = armpy.GraphBuilder(), normal(30, 20), normal(20, 70)
    graph = b.build({"y": b.tanh(b.matmul(b.input("x", x.shape), weights))})
    y = armpy.load(graph, ["cl"], {"cl": {"context": hardware.context}}).run({"x": x})["y"]
    np.testing.assert_allclose(y, np.tanh(x @ weights), atol=1e-5)
    assert hardware.target.vector_bytes == vector_bytes
