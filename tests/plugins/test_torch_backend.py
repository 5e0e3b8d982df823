"""The backend in examples/armpy_torch, on the CPU and, where there is one, on CUDA."""

from pathlib import Path

import numpy as np
import pytest

import armpy_core as armpy
from armpy_core.testing import check
from armpy_core.tools import inspect

torch = pytest.importorskip("torch")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA device")


@pytest.fixture(autouse=True)
def installed(site):
    site.add_project(Path(__file__).parents[2] / "examples" / "armpy_torch", "armpy_torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


def with_ref(model, device):
    return armpy.load(model, ["torch", "ref"], {"torch": {"device": device}})


def small_resnet():
    b, random = armpy.GraphBuilder(), np.random.default_rng(0)

    def weights(*shape):
        return np.float32(random.standard_normal(shape) / np.sqrt(np.prod(shape[1:])))

    def layer(x, channels, window, stride=1):
        attrs = {"layout": "NCHW", "pads": ((window // 2,) * 2,) * 2, "strides": (stride, stride)}
        return b.conv2d(x, weights(channels, x.shape[1], window, window), weights(channels), **attrs)

    x = b.maximum(layer(b.input("x", [2, 3, 32, 32]), 8, 7, stride=2), 0)
    pooled = b.max_pool2d(
        b.transpose(x, perm=(0, 2, 3, 1)), window=(3, 3), strides=(2, 2), pads=((1, 1),) * 2
    )
    x = b.transpose(pooled, perm=(0, 3, 1, 2))
    y = layer(b.maximum(layer(b.maximum(layer(x, 4, 1), 0), 4, 3), 0), 16, 1)
    x = b.reduce_mean(b.maximum(b.add(y, layer(x, 16, 1)), 0), axes=[2, 3])
    return b.build({"y": b.matmul(b.reshape(x, shape=(2, 16)), weights(16, 10))})


def test_it_passes_the_kit(device):
    report = check("torch", {"device": device})
    assert report.ok, str(report)
    mode = "shared" if device == "cpu" else "pinned"
    assert len(report.passed) > 250 and report.checked.keys() == {
        "foreign imports",
        "fused nodes",
        "reconfigures",
        f"{mode} imports",
    }


def test_it_runs_a_small_resnet_with_ref_in_the_callers_memory(device):
    graph = small_resnet()
    with with_ref(graph, device) as net, armpy.load(graph, ["ref"]) as oracle:
        placed = [(workload.backend, workload.op) for workload in inspect(net).workloads]
        assert placed.count(("torch", "conv2d_bias_relu")) == 3
        assert [op for backend, op in placed if backend == "ref"] == ["reduce_mean"]
        with net.bind({"x": net.empty("x")}, {"y": net.empty("y")}, copy="never") as io:
            x, y = net.empty("x"), net.empty("y")
            io.replace({"x": x}, {"y": y})
            x[...] = np.random.default_rng(1).standard_normal(x.shape)
            io.run()
            assert set(io.modes.values()) == {"shared" if device == "cpu" else "pinned"}
        np.testing.assert_allclose(y, oracle.run({"x": x})["y"], rtol=1e-4, atol=1e-5)


def test_it_shares_torch_tensors_through_dlpack(device):
    b = armpy.GraphBuilder()
    x, y = torch.zeros(4, device=device), torch.zeros(4, device=device)
    with (
        with_ref(b.build({"y": b.add(b.input("x", [4]), 1)}), device) as net,
        net.bind({"x": x}, {"y": y}, copy="never") as io,
    ):
        x += 5
        io.run()
        assert y.tolist() == [6] * 4 and io.modes == {"x": "shared", "y": "shared"}
        with pytest.raises(armpy.BindError, match="overlap"):
            io.replace(outputs={"y": x})
        with pytest.raises((armpy.BindError, armpy.InputError), match="float32"):
            io.replace({"x": x.double()})


def test_a_missing_device_or_option_is_named():
    with pytest.raises(armpy.BackendError, match=r"no device 'cuda:99'.*cpu"):
        with_ref(small_resnet(), "cuda:99")
    with pytest.raises(armpy.InputError, match="no option 'speed'"):
        armpy.load(small_resnet(), ["torch"], {"torch": {"speed": 1}})


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_it_runs_resnet_50_with_ref(device, tmp_path):
    transformers = pytest.importorskip("transformers")
    model = transformers.ResNetForImageClassification.from_pretrained(
        "microsoft/resnet-50", return_dict=False
    )
    x = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    path = tmp_path / "resnet50.onnx"
    torch.onnx.export(model.eval(), (x,), path, dynamo=False, input_names=["x"], output_names=["y"])
    with with_ref(path, device) as net, torch.no_grad():
        placed = [(workload.backend, workload.op) for workload in inspect(net).workloads]
        assert placed.count(("torch", "conv2d_bias_relu")) + placed.count(("torch", "conv2d")) == 53
        assert [op for backend, op in placed if backend == "ref"] == ["reduce_mean"]
        np.testing.assert_allclose(net.run({"x": x.numpy()})["y"], model(x)[0], rtol=1e-4, atol=1e-4)
