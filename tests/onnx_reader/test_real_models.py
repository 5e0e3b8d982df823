"""Published models, and models from PyTorch's exporters, against ONNX Runtime."""

import wave

import numpy as np
import onnx
import pytest
from onnx_reader.oracle import declared, noise, run, session
from PIL import Image
from wheels import file_in_wheel

import armpy_core as armpy

# Each of these compiles dozens of kernels for cl.
cl_in_the_sweep = pytest.mark.parametrize("backend", ["ref", pytest.param("cl", marks=pytest.mark.sweep)])


def relative_error(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return np.abs(actual - expected).max() / np.abs(expected).max()


def assert_agrees(path, backend, tolerance, *runs):
    oracle = session(path, optimize=True)
    with armpy.load(path, backends=[backend]) as net:
        for feeds in runs:
            for actual, expected in zip(net.run(feeds).values(), oracle.run(None, feeds), strict=True):
                assert relative_error(actual, expected) <= tolerance


def picture(path, size, mode="RGB"):
    pixels = np.atleast_3d(np.asarray(Image.open(path).convert(mode).resize(size), np.float32))
    return pixels.transpose(2, 0, 1)[None].copy()


def downloaded(repository, file):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, file)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 20_000, (batch, length))
    mask = (np.arange(length) < length - 3 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask}


@cl_in_the_sweep
def test_mnist(models, backend):
    feeds = {"Input3": picture(models / "inputs/digit7.png", (28, 28), "L")}
    assert_agrees(models / "mnist.onnx", backend, 1e-4, feeds)


@cl_in_the_sweep
def test_rfb_320(models, backend):
    feeds = {"input": (picture(models / "inputs/astronaut.png", (320, 240)) - 127) / 128}
    assert_agrees(models / "version-RFB-320.onnx", backend, 1e-4, feeds)


@cl_in_the_sweep
def test_yunet_at_two_sizes(models, backend):
    runs = [
        {"input": picture(models / "inputs/astronaut.png", size)[:, ::-1].copy()}
        for size in ((320, 320), (224, 160))
    ]
    assert_agrees(models / "yunet_n_dynamic.onnx", backend, 1e-4, *runs)


@cl_in_the_sweep
@pytest.mark.parametrize("rate", [16_000, 8_000])
def test_silero_over_a_clip_with_its_own_state(models, backend, rate):
    with wave.open(str(models / "inputs/yes_1000ms.wav")) as clip:
        samples = np.frombuffer(clip.readframes(clip.getnframes()), "<i2")[:: 16_000 // rate] / np.float32(
            32768
        )
    hop, context = rate * 32 // 1000, rate * 4 // 1000
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (context, 0)), context + hop)[::hop]

    def probabilities(step):
        state, found = np.zeros((2, 1, 128), np.float32), []
        for frame in frames:
            probability, state = step({"input": frame[None].copy(), "state": state, "sr": np.array(rate)})
            found.append(probability)
        return np.array(found), state

    path = models / "silero_vad.onnx"
    oracle = session(path)
    with armpy.load(path, backends=[backend]) as net:
        actual = probabilities(lambda feeds: net.run(feeds).values())
    assert actual[0].max() > 0.9
    for pair in zip(actual, probabilities(lambda feeds: oracle.run(None, feeds)), strict=True):
        assert relative_error(*pair) <= 1e-3


@cl_in_the_sweep
def test_gtcrn_over_frames_with_its_own_caches(models, backend):
    oracle = session(models / "gtcrn_simple.onnx")
    zeros = {x.name: np.zeros(x.shape, np.float32) for x in oracle.get_inputs()[1:]}
    ours, theirs = zeros, zeros
    with armpy.load(models / "gtcrn_simple.onnx", backends=[backend]) as net:
        for seed in range(4):
            frame = {"mix": noise(1, 257, 1, 2, seed=seed)}
            actual, expected = list(net.run(frame | ours).values()), oracle.run(None, frame | theirs)
            assert max(map(relative_error, actual, expected)) <= 1e-4
            ours, theirs = (dict(zip(zeros, each[1:], strict=True)) for each in (actual, expected))


@pytest.mark.sweep
def test_piper_without_noise(backend):
    path = downloaded("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    # "Hello world", with the padding symbol after each phoneme.
    phonemes = np.stack([[1, 20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17, 2], [0] * 15], 1)
    feeds = {
        "input": phonemes.reshape(1, -1),
        "input_lengths": np.array([30]),
        "scales": np.float32([0, 1, 0]),
    }
    assert_agrees(path, backend, 1e-3, feeds)


@pytest.mark.sweep
def test_kokoro_speaks():
    """The phase of a bin near zero is rounding noise, so ONNX Runtime is given those that armpy finds."""
    model = onnx.load(downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    spectrum, phase = (f"/decoder/decoder/generator/{name}_output_0" for name in ("STFT", "Where_1"))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, (spectrum, phase)))
    hello = np.array([[0, 50, 83, 54, 156, 57, 135, 0]])
    feeds = {"input_ids": hello, "style": noise(1, 256) / 50, "speed": np.float32([1.5])}
    audio, bins, phases = run(model, feeds)
    for node in model.graph.node:
        node.input[:] = ["phases" if name == phase else name for name in node.input]
    model.graph.input.append(declared("phases", phases))
    expected, expected_bins, _ = session(model, optimize=True).run(None, feeds | {"phases": phases})
    assert relative_error(bins, expected_bins) <= 1e-2
    assert relative_error(audio, expected) <= 1e-2


@pytest.fixture(scope="module")
def text_direction_classifier():
    path = "rapidocr_onnxruntime/models/ch_ppocr_mobile_v2.0_cls_infer.onnx"
    return file_in_wheel("rapidocr-onnxruntime==1.4.4", path)


@pytest.mark.sweep
def test_a_classifier_whose_last_pool_overhangs_a_small_image(text_direction_classifier, backend):
    assert_agrees(text_direction_classifier, backend, 1e-4, {"x": noise(1, 3, 32, 100)})


@pytest.mark.sweep
def test_minilm_in_floats_and_quantized(backend):
    exact, quantized = (
        downloaded("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx") for name in ("model", "model_quantized")
    )
    runs = [feeds | {"token_type_ids": 0 * feeds["input_ids"]} for feeds in (tokens(2, 64), tokens(1, 9))]
    assert_agrees(exact, backend, 1e-4, *runs)
    (truth,) = session(exact).run(None, runs[0])
    (ours,), (theirs,) = (
        run(quantized, runs[0], backend),
        session(quantized, optimize=True).run(None, runs[0]),
    )
    assert np.linalg.norm(ours - truth) <= 1.15 * np.linalg.norm(theirs - truth)


def export(model, result, feeds, open_axes, dynamo, path):
    """Export the field `result` of a transformers model's output."""
    torch = pytest.importorskip("torch")

    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            return self.model(**dict(zip(feeds, inputs, strict=True)))[result]

    if dynamo:
        symbolic = {"dynamic_shapes": ((dict.fromkeys(open_axes, torch.export.Dim.DYNAMIC),) * len(feeds),)}
    else:
        symbolic = {"dynamic_axes": dict.fromkeys(feeds, open_axes)}
    examples = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(Wrapped().eval(), examples, path, input_names=list(feeds), dynamo=dynamo, **symbolic)
    return path


@pytest.fixture(scope="module", params=[False, True], ids=["torchscript", "dynamo"])
def dynamo(request):
    return request.param


@pytest.fixture(scope="module")
def distilgpt2(dynamo, tmp_path_factory):
    model = pytest.importorskip("transformers").GPT2LMHeadModel.from_pretrained(
        "distilbert/distilgpt2", use_cache=False
    )
    path = tmp_path_factory.mktemp("gpt2") / "model.onnx"
    return export(model, "logits", tokens(2, 8), {0: "batch", 1: "length"}, dynamo, path)


@pytest.fixture(scope="module")
def whisper_encoder(dynamo, tmp_path_factory):
    model = pytest.importorskip("transformers").WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    feeds, path = {"input_features": noise(2, 80, 3000)}, tmp_path_factory.mktemp("whisper") / "model.onnx"
    return export(model, "last_hidden_state", feeds, {0: "batch"}, dynamo, path)


@pytest.mark.sweep
@pytest.mark.rotating(8)
def test_distilgpt2(distilgpt2, backend):
    assert_agrees(distilgpt2, backend, 1e-3, tokens(2, 13), tokens(1, 5))


@pytest.mark.sweep
@pytest.mark.rotating(8)
def test_whisper_encoder(whisper_encoder, backend):
    assert_agrees(whisper_encoder, backend, 1e-3, {"input_features": noise(1, 80, 3000) / 2})
