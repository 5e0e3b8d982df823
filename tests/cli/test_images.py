from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tflite_reader.writer import Op, Spec, write

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
PHOTO = Image.fromarray(PIXELS)
GREY = np.asarray(PHOTO.convert("L"))


@pytest.fixture
def seen(armpy, save):
    """What a model with an input of this type gets from the image."""

    def run(kind, options="", path="photo.png"):
        save(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}")
        done = armpy(f"run m.onnx -b ref --save y.npy {options}", path)
        return np.load("y.npy") if done.code == 0 else done.err

    PHOTO.save("photo.png")
    return run


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("uint8[1, 4, 6, 3]", "", PIXELS[None]),
        ("uint8[n, 3, h, w]", "", PIXELS.transpose(2, 0, 1)[None]),
        ("uint8[3, 4, 6]", "--bgr", PIXELS.transpose(2, 0, 1)[::-1]),
        ("uint8[1, 1, 4, 6]", "", GREY[None, None]),
        ("uint8[1, 4, 6]", "", GREY[None]),
        ("uint8[2, 4, 6, 1]", "", np.stack([GREY, GREY])[..., None]),
        ("int8[4, 6, 3]", "", PIXELS - 128.0),
        ("float[4, 6, 3]", "", PIXELS / 255),
        ("float[4, 6, 3]", "--scale 1", PIXELS),
        ("float[4, 6, 3]", "--mean 127.5 --scale 1/127.5", PIXELS / 127.5 - 1),
        ("float[4, 6, 3]", "--mean 1,2,3 --scale 1,2,-1", (PIXELS - [1, 2, 3]) * [1, 2, -1]),
        ("uint8[2, 3, 3]", "", PHOTO.resize((3, 2), Image.Resampling.BILINEAR)),
        ("uint8[h, w, 3]", "--shape x=8x5x3", PHOTO.resize((5, 8), Image.Resampling.BILINEAR)),
    ],
)
def test_an_image_is_sized_and_laid_out(seen, kind, options, expected):
    array = seen(kind, options)
    assert array.shape == np.shape(expected)
    np.testing.assert_allclose(array, expected, atol=1e-6)


def test_a_quantized_input_gets_the_real_values(armpy):
    x = Spec("int8", (1, 4, 6, 3), scale=2, zero=-10, value=np.zeros((1, 4, 6, 3), np.int8))
    Path("m.tflite").write_bytes(write(Op("DEQUANTIZE", [x], [Spec("float32", x.shape)])))
    PHOTO.save("photo.png")
    armpy("run m.tflite photo.png -b ref --mean 100 --scale 2 --save y.npy")
    assert np.array_equal(np.load("y.npy")[0], (PIXELS.clip(0, 237) - 100.0) * 2)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "1", "CMYK"])
def test_every_mode_becomes_rgb(seen, mode):
    PHOTO.convert(mode).save("café au lait.tiff")
    assert np.array_equal(
        seen("uint8[4, 6, 3]", path="café au lait.tiff"), PHOTO.convert(mode).convert("RGB")
    )


def test_16_bit_grey_is_scaled_not_clipped(seen):
    Image.fromarray(GREY.astype(np.uint16) * 257).save("photo.png")
    assert np.array_equal(seen("uint8[4, 6, 1]")[..., 0], GREY)


def test_what_is_transparent_is_white(seen):
    Image.new("RGBA", (1, 1), (9, 9, 9, 0)).save("alpha.png")
    Image.new("P", (1, 1)).save("palette.png", transparency=0)
    for path in ("alpha.png", "palette.png"):
        assert seen("uint8[1, 1, 3]", path=path).tolist() == [[[255, 255, 255]]]


def test_a_photo_is_turned_upright(seen):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.rotate(90, expand=True).save("photo.png", exif=exif)
    assert np.array_equal(seen("uint8[h, w, 3]"), PIXELS)


def test_mistakes_are_named(seen):
    assert "no image of 1 or 3 channels" in seen("float[1, 10]")
    assert "--mean has 2 numbers for 3" in seen("float[4, 6, 3]", "--mean 1,2")
    assert "--scale takes numbers" in seen("float[4, 6, 3]", "--scale 1/0")
    assert "tensor_bytes" in seen("float[h, w, 3]", "--shape x=900000x900000x3")
    Path("photo.png").write_bytes(Path("photo.png").read_bytes()[:70])
    assert "cannot read the image photo.png" in seen("float[4, 6, 3]")


@pytest.fixture
def ranked(armpy, save):
    def run(labels, scores="[[0.1, 0.7, 0.2]]"):
        save("g (float[n, c] x) => (float[n, c] y) { y = Identity(x) }")
        Path("labels.txt").write_bytes(labels)
        done = armpy("run m.onnx -b ref --labels labels.txt --json --top 2", f"x={scores}")
        return done.err or [[guess["label"] for guess in item] for item in done.json["top"]["items"]]

    return run


@pytest.mark.parametrize(
    "text",
    [
        "tea\ncafé\n7 up",
        "\ufefftea\r\ncafé\r\n7 up\r\n\r\n",
        "tea \rcafé\t\r7\xa0up\r",
        "0 tea\n1  café\n2: 7 up\n",
        "background\ntea\ncafé\n7 up\n",
    ],
)
def test_label_files_as_people_save_them(ranked, text):
    assert ranked(text.encode()) == [["café", "7 up"]]


def test_each_item_of_a_batch_is_ranked(ranked):
    assert ranked(b"a\nb\nc", "[[1, 2, 3], [3, 2, 1]]") == [["c", "b"], ["a", "b"]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("tea\ncafé\nmilk".encode("cp1252"), "not UTF-8"),
        ("a\nb\nc".encode("utf-16"), "not UTF-8"),
        ("a\nb\nc".encode("utf-16-le"), "not UTF-8"),
        (b"a\nb", "has 2 lines, but no output has as many scores: 'y' is [1, 3]"),
        (b"a\n\nb\nc", "line 2 is blank"),
        (b"\n", "is empty"),
    ],
)
def test_labels_that_do_not_fit_are_refused(ranked, labels, message):
    assert message in ranked(labels)


def test_mobilenet_says_espresso(armpy, models):
    model, inputs = models / "mobilenet_v2_1.0_224_quant.tflite", models / "inputs"
    done = armpy("run -b ref", model, inputs / "coffee.png", "--labels", inputs / "imagenet_labels.txt")
    heading, best, *others = done.out.splitlines()[3:]
    assert (heading.split(), best.split()[1:], len(others)) == (
        ["score", "index", "label"],
        ["968", "espresso"],
        4,
    )
