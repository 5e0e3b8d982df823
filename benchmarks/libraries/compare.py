"""Runs real libraries, unedited, on their own runtime and under `armpy exec`, and compares their answers.

    benchmarks/libraries/install FOLDER
    FOLDER/bin/python benchmarks/libraries/compare.py [NAME]...

It prints the table of docs/switching.md. With --check it runs each side once, and times nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

PROGRAMS = Path(__file__).with_name("programs.py")
WORK = {
    "magika": "magika: one file",
    "fastembed": "fastembed: two sentences, MiniLM",
    "piper": "piper-tts: one sentence",
    "rapidocr": "rapidocr: two lines, 320 x 96",
    "faster_whisper": "faster-whisper's voice detector: 2 s, twice",
    "openwakeword": "openwakeword, ONNX: 12 frames",
    "openwakeword_tflite": "openwakeword, TFLite, against LiteRT: 12 frames",
}
# Of an answer's largest magnitude. A vocoder turns rounding errors into small shifts of phase.
TOLERANCE, AUDIO_TOLERANCE = 1e-4, 2e-3


def downloaded_models() -> dict[str, str]:
    files = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
    minilm = [hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in (*files, "onnx/model.onnx")]
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    piper = [hf_hub_download("rhasspy/piper-voices", name) for name in (voice, f"{voice}.json")]
    return {"MINILM_FOLDER": os.path.dirname(minilm[0]), "PIPER_VOICE": piper[0]}


def run(name: str, switched: bool, repeats: int, **environment: str) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "answers.npz")
        launcher = ["-m", "armpy_core", "exec"] * switched
        command = [sys.executable, *launcher, PROGRAMS, name, str(repeats), file]
        started = time.time()
        finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        if finished.returncode or switched != (" on " in finished.stderr.partition("armpy: ")[2]):
            sys.exit(f"{name} failed, or did not run where it should:\n{finished.stderr}")
        with np.load(file) as answers:
            return dict(answers) | {"first_seconds": answers["first_seconds"] - started}


def require_same(name: str, ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> None:
    for key, expected in theirs.items():
        if key.endswith("_seconds"):
            continue
        label = f"{name}: {key}"
        assert expected.size, f"{label} is empty on the original"
        if expected.dtype.kind == "f":
            allowed = (AUDIO_TOLERANCE if key == "audio" else TOLERANCE) * np.abs(expected).max()
            np.testing.assert_allclose(ours[key], expected, 0, allowed, False, label, strict=True)
        else:
            np.testing.assert_array_equal(ours[key], expected, label, strict=True)


def row(name: str, repeats: int) -> str:
    run(name, False, 0)  # Brings the library into the file cache.
    theirs = run(name, False, repeats)
    with tempfile.TemporaryDirectory() as caches:
        cold, warm = (run(name, True, n, XDG_CACHE_HOME=caches) for n in (0, repeats))
    require_same(name, cold, theirs)
    require_same(name, warm, theirs)
    firsts = [f"{side['first_seconds']:.1f}" for side in (cold, warm, theirs)]
    mine, peer = (np.median(side["later_seconds"]) * 1e3 for side in (warm, theirs))
    return f"| {WORK[name]} | {' | '.join(firsts)} | {mine:.1f} | {peer:.1f} | {mine / peer:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(WORK), help=", ".join(WORK))
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--repeats", type=int, default=15)
    arguments = parser.parse_args()
    os.environ.update(downloaded_models())
    if arguments.check:
        for name in arguments.names:
            require_same(name, run(name, True, 0), run(name, False, 0))
            print(f"{name}: the same answers on {os.environ.get('ARMPY_BACKENDS', 'the default backends')}")
        return
    print("| Work | First, cold (s) | Warm (s) | Original (s) | Steady (ms) | Original (ms) | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.names:
        print(row(name, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
