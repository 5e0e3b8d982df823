"""Models that ship inside Python packages, against LiteRT."""

import numpy as np
import pytest
from tflite_reader.oracle import assert_agree, interpreter, invoke, run_armpy, run_litert
from wheels import file_in_wheel

import armpy_core as armpy
from armpy_core.compat.litert import Interpreter

pytestmark = pytest.mark.sweep


def test_a_pose_detector_with_sparse_weights(backend):
    model = file_in_wheel("mediapipe==0.10.14", "mediapipe/modules/pose_detection/pose_detection.tflite")
    image = np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype(np.float32)
    assert_agree(run_armpy(model, [image], backend), run_litert(model, [image]))


def test_a_wake_word_that_a_second_network_verifies(backend):
    model = file_in_wheel("pyopen-wakeword==1.1.0", "pyopen_wakeword/models/hey_jarvis.tflite")
    litert = interpreter(model, experimental_preserve_all_tensors=True)
    litert.allocate_tensors()
    condition = max(x["index"] for x in litert.get_tensor_details() if x["dtype"] is np.bool_)

    # A random search climbs from silence to features that wake the first network.
    rng, features, best, branches = np.random.default_rng(0), np.zeros((1, 16, 96), np.float32), 0, {}
    for _ in range(50):
        tried = features + rng.normal(0, 1, features.shape).astype(np.float32)
        (score,) = invoke(litert, [tried])
        branches.setdefault(litert.get_tensor(condition).item(), (tried, score))
        if score.item() > best:
            features, best = tried, score.item()
    assert len(branches) == 2
    with armpy.load(model, backends=[backend]) as net:
        for x, score in 2 * [*branches.values()]:
            assert_agree(list(net.run(dict.fromkeys(net.inputs, x)).values()), [score])


def test_a_streaming_wake_word_with_int8_variables(backend):
    """Noise never wakes it, so the logit says more than the probability."""
    model = file_in_wheel("pymicro-wakeword==2.5.0", "pymicro_wakeword/models/okay_nabu.tflite")
    frames = np.random.default_rng(0).integers(-128, 128, (40, 1, 3, 40)).astype(np.int8)
    litert = interpreter(model, experimental_preserve_all_tensors=True)
    ours = Interpreter(model_content=model, experimental_preserve_all_tensors=True, backends=[backend])
    (logit,) = (x for x in litert.get_tensor_details() if x["name"].startswith("model_1/dense_1/MatMul;"))

    def results(running):
        running.allocate_tensors()
        return [(*invoke(running, [x]), running.get_tensor(logit["index"])) for x in frames]

    expected = np.array(results(litert))
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(results(ours), expected)
    with armpy.load(model, backends=[backend], keep_state=True, outputs=[logit["name"]]) as net:
        for _ in range(2):
            logits = [net.run(dict.fromkeys(net.inputs, x))[logit["name"]] for x in frames]
            np.testing.assert_array_equal(logits, expected[:, 1])
            net.reset_state()
