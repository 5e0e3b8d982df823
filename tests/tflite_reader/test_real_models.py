"""Unmodified public models: their known answers, and LiteRT's results."""

from functools import cache

import numpy as np
import pytest
from PIL import Image
from tflite_reader.oracle import DYNAMIC_RANGE_ERROR, FLOAT_ERROR, assert_agree, run_armpy, run_litert

import armpy_core as armpy

MOBILENETS = ("mobilenet_v2_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq")


def picture(models, name, size, mode="RGB"):
    image = Image.open(models / "inputs" / name).convert(mode).resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(image)[None]


def photos(size, convert=lambda pixels: pixels, names=("astronaut.png", "coffee.png")):
    return lambda models: [convert(picture(models, name, size)) for name in names]


def unit(pixels):
    return pixels.astype(np.float32) / 255


INPUTS = {
    **dict.fromkeys(MOBILENETS, photos(224, names=("coffee.png", "chelsea.png"))),
    "face_detection_short_range": photos(128, lambda pixels: 2 * unit(pixels) - 1),
    # With no person in the picture, LiteRT's own rounding moves the mask by nearly FLOAT_ERROR.
    "selfie_segmentation": photos(256, unit, ("astronaut.png",)),
    "vww_96_float": photos(96, unit),
    "vww_96_int8": photos(96, lambda pixels: (pixels ^ 128).view(np.int8)),
    "kws_ref_model_float32": lambda _: np.random.default_rng(0).normal(0, 9, (4, 1, 49, 10, 1)).astype("f"),
    "trained_lstm": lambda models: [unit(picture(models, "digit7.png", 28, "L"))],
    "person_detect": lambda models: [
        picture(models, name, 96, "L")[..., None].view(np.int8) for name in ("person.bmp", "no_person.bmp")
    ],
}
# Each model brings many kernels to compile, so the default run has only one on cl.
ON_CL = "vww_96_int8"


def on(backend, name):
    return pytest.param(name, backend, marks=() if backend == "ref" or name == ON_CL else pytest.mark.sweep)


def on_both(*names):
    return pytest.mark.parametrize(
        ("name", "backend"), [on(b, name) for name in names for b in ("ref", "cl")]
    )


@cache
def results(models, name, backend):
    """For each input, the list of outputs."""
    with armpy.load(models / f"{name}.tflite", backends=[backend]) as net:
        (key,) = net.inputs
        return [list(net.run({key: x}).values()) for x in INPUTS[name](models)]


def error_allowed(name):
    return DYNAMIC_RANGE_ERROR if name == "kws_ref_model_float32" else FLOAT_ERROR


def acceptable_to_litert(data):
    """LiteRT refuses a bias of one axis that is said to be quantized along another."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    flatbuffers = pytest.importorskip("flatbuffers")
    model, builder = schema.ModelT.InitFromPackedBuf(data), flatbuffers.Builder()
    for tensor in model.subgraphs[0].tensors:
        if len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize("name", INPUTS)
def test_ref_agrees_with_litert(models, name):
    data = (models / f"{name}.tflite").read_bytes()
    data = acceptable_to_litert(data) if name == "person_detect" else data
    kernels = "AUTO" if name == "selfie_segmentation" else "BUILTIN_REF"
    for x, outputs in zip(INPUTS[name](models), results(models, name, "ref"), strict=True):
        assert_agree(outputs, run_litert(data, [x], kernels), error_allowed(name))


@pytest.mark.parametrize(("name", "backend"), [on("cl", name) for name in INPUTS])
def test_cl_agrees_with_ref(models, name, backend):
    for outputs, expected in zip(results(models, name, backend), results(models, name, "ref"), strict=True):
        assert_agree(outputs, expected, error_allowed(name))


@on_both(*MOBILENETS)
def test_mobilenets_see_an_espresso_and_a_cat(models, name, backend):
    coffee, cat = (outputs[0].argmax() for outputs in results(models, name, backend))
    assert coffee == 968
    assert cat in (283, 286)


@on_both("face_detection_short_range")
def test_the_face_is_found(models, name, backend):
    _, logits = results(models, name, backend)[0]
    assert 1 / (1 + np.exp(-logits.max())) == pytest.approx(0.92, abs=0.01)


@on_both("person_detect")
def test_person_detect_runs_unedited(models, name, backend):
    scores = [(int(outputs[0][0, 1]) + 128) / 256 for outputs in results(models, name, backend)]
    # These are the reference kernels' scores. LiteRT's default kernels give 68 / 256 for the second.
    assert scores == [241 / 256, 71 / 256]


@on_both("trained_lstm")
def test_the_lstm_reads_a_seven(models, name, backend):
    assert results(models, name, backend)[0][0].argmax() == 7


@pytest.mark.parametrize("name", ["vww_96_int8", "vww_96_float", "kws_ref_model_float32"])
def test_a_dynamic_batch_gives_what_litert_gives(models, name):
    data, batch = (models / f"{name}.tflite").read_bytes(), np.concatenate(INPUTS[name](models))
    assert_agree(run_armpy(data, [batch], "ref"), run_litert(data, [batch]), error_allowed(name))
