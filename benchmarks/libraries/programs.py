"""Small programs on other people's libraries. They know nothing of armpy.

`python programs.py NAME REPEATS FILE` writes a program's answers and times to FILE, an .npz.
Each function sets its library up, and returns the work: a function that gives a dict of arrays.
"""

import os
import sys
import time
import wave
from pathlib import Path

import numpy as np

SENTENCE = "The quick brown fox jumps over the lazy dog."


def magika():
    from magika import Magika

    detector = Magika()
    source = Path(wave.__file__).read_bytes()

    def work():
        result = detector.identify_bytes(source)
        return {"label": str(result.output.label), "score": result.score}

    return work


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, specific_model_path=os.environ["MINILM_FOLDER"])
    return lambda: {"embeddings": np.stack([*model.embed([SENTENCE, "A short one."])])}


def piper():
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(os.environ["PIPER_VOICE"])
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)

    def work():
        return {
            "audio": np.concatenate([x.audio_float_array for x in voice.synthesize(SENTENCE, without_noise)])
        }

    return work


def rapidocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    # By default it would enlarge this small image to a height of 736.
    engine = RapidOCR(params={"Global.log_level": "error", "Det.limit_type": "max"})
    page = Image.new("RGB", (320, 96), "white")
    ImageDraw.Draw(page).text((16, 8), "Invoice 2048\nTotal 31.50", "black", ImageFont.load_default(32))

    def work():
        result = engine(page)
        return {"lines": result.txts, "scores": result.scores, "boxes": result.boxes}

    return work


def faster_whisper():
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    audio = np.pad(_spoken_yes() / 32768, (8000, 8768)).astype(np.float32)

    def work():
        spans = [(span["start"], span["end"]) for span in get_speech_timestamps(audio, speech_pad_ms=0)]
        return {"spans": spans, "probabilities": get_vad_model()(audio)}

    return work


def openwakeword(kind="onnx"):
    from openwakeword import Model

    folder = Path(sys.prefix, "wake-words/openwakeword/resources/models")
    np.random.seed(0)  # It fills its history with noise.
    model = Model(
        [str(folder / f"{name}_v0.1.{kind}") for name in ("alexa", "hey_jarvis")],
        inference_framework=kind,
        melspec_model_path=str(folder / f"melspectrogram.{kind}"),
        embedding_model_path=str(folder / f"embedding_model.{kind}"),
    )
    frames = _spoken_yes()[: 12 * 1280].reshape(12, 1280)

    def work():
        scores = np.array([[*model.predict(frame).values()] for frame in frames])
        # Nobody says a wake word, so the scores are tiny, and their logarithms tell more.
        return {"log scores": np.log(scores + 1e-3), "features": model.preprocessor.get_features(16)}

    return work


def openwakeword_tflite():
    import importlib.util

    if not importlib.util.find_spec("tflite_runtime"):
        # The original's side. LiteRT is the same interpreter under its newer name.
        import ai_edge_litert.interpreter

        sys.modules["tflite_runtime"] = ai_edge_litert
        sys.modules["tflite_runtime.interpreter"] = ai_edge_litert.interpreter
    return openwakeword("tflite")


def _spoken_yes():
    with wave.open(os.path.join(os.environ["ARMPY_TEST_MODELS"], "inputs/yes_1000ms.wav")) as file:
        return np.frombuffer(file.readframes(16000), np.int16)


if __name__ == "__main__":
    name, repeats, file = sys.argv[1:]
    work = globals()[name]()
    answers = work()
    first_result, ends = time.time(), [time.perf_counter()]
    for _ in range(int(repeats)):
        work()
        ends.append(time.perf_counter())
    np.savez(file, first_seconds=first_result, later_seconds=np.diff(ends), **answers)
