"""Whole models against ONNX Runtime: on either schedule, split with ref, and in float16."""

import numpy as np
import peers
import pytest
import real_models
from measuring import relative_error

import armpy_core as armpy
from armpy_core import tools


def resnet50(_):
    pytest.importorskip("transformers")
    return real_models.resnet50(), real_models.noise("x", 2, 3, 224, 224)


def minilm(_):
    feeds = real_models.tokens(2, 37)
    feeds["attention_mask"][1, 20:] = 0
    return real_models.minilm(), feeds


def rfb(request):
    return request.getfixturevalue("models") / "version-RFB-320.onnx", real_models.noise(
        "input", 1, 3, 240, 320
    )


def yunet(request):
    return request.getfixturevalue("models") / "yunet_n_dynamic.onnx", real_models.noise(
        "input", 2, 3, 96, 160
    )


def assert_agrees(net, path, feeds, tolerance):
    actual, expected = list(net.run(feeds).values()), peers.onnxruntime(path, feeds)()
    assert relative_error(np.concatenate(actual, axis=None), np.concatenate(expected, axis=None)) <= tolerance


@pytest.mark.parametrize(
    ("model", "declined"),
    [
        (minilm, "gather"),
        *(
            pytest.param(*each, marks=pytest.mark.sweep)
            for each in [(resnet50, "max_pool2d"), (rfb, "concat"), (yunet, "add")]
        ),
    ],
)
@pytest.mark.rotating(3)
def test_split_with_ref(model, declined, request):
    path, feeds = model(request)
    with armpy.load(path, ["cl", "ref"], {"cl": {"decline": [declined]}}) as net:
        assert_agrees(net, path, feeds, 1e-4)
        assert {entry.backend for entry in tools.profile(net, feeds, runs=1).workloads} == {"cl", "ref"}


@pytest.mark.sweep
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("float16", 1e-2)])
@pytest.mark.parametrize("model", [resnet50, minilm, rfb, yunet])
@pytest.mark.rotating(7)
def test_on_cl_alone(model, precision, tolerance, schedule, request):
    path, feeds = model(request)
    with armpy.load(path, ["cl"], {"cl": {"schedule": schedule}}, precision) as net:
        assert_agrees(net, path, feeds, tolerance)
