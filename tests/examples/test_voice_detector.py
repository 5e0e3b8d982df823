import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "voice_detector.py"


def printed(models, recording):
    command = [sys.executable, EXAMPLE, models / "silero_vad.onnx", recording]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"ARMPY_BACKENDS": "ref"})
    return done.stdout + done.stderr


def test_speech_is_found_however_the_file_is_stored(models, tmp_path):
    heard = printed(models, models / "inputs" / "yes_1000ms.wav")
    assert heard.startswith("speech from 0.") and len(heard.splitlines()) == 1
    with wave.open(str(models / "inputs" / "yes_1000ms.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    with wave.open(str(tmp_path / "wide.wav"), "wb") as file:
        file.setparams((2, 4, 48000, 0, "NONE", ""))
        file.writeframes((samples.astype("<i4") << 16).repeat(6).tobytes())
    assert printed(models, tmp_path / "wide.wav") == heard


@pytest.mark.parametrize(
    ("name", "words"), [("silence_1000ms.wav", "no speech"), ("digit7.png", "no WAV file")]
)
def test_other_files(models, name, words):
    assert words in printed(models, models / "inputs" / name)
