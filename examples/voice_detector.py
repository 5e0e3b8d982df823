"""Prints when somebody speaks in a WAV file. The detector's memory stays on the device between frames.

python examples/voice_detector.py silero_vad.onnx RECORDING.wav

The model is src/silero_vad/data/silero_vad.onnx in the repository snakers4/silero-vad.
"""

import argparse
import wave
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

import armpy_core as armpy

RATE, FRAME, CONTEXT = 16000, 512, 64
STARTS_ABOVE, ENDS_BELOW = 0.5, 0.35


def samples_of(path: str) -> NDArray[np.float32]:
    """One channel from -1 to 1, at RATE."""
    with wave.open(path) as file:
        channels, width, rate = file.getparams()[:3]
        data = np.frombuffer(file.readframes(file.getnframes()), np.uint8)
    by_sample = data[: len(data) - len(data) % (channels * width)].reshape(-1, channels, width)
    # A single byte is unsigned. Of more, the two highest are precise enough.
    values = by_sample / 128 - 1 if width == 1 else by_sample[..., -2:].copy().view("<i2") / 32768
    mono = values.mean(axis=(1, 2))
    times = np.arange(len(mono) * RATE // rate) * rate / RATE
    return (
        np.interp(times, np.arange(len(mono)), mono).astype(np.float32)
        if len(mono)
        else np.zeros(0, np.float32)
    )


def probabilities(net: armpy.Network, samples: NDArray[np.float32]) -> Iterator[float]:
    """Of speech, for each frame."""
    padded = np.pad(samples, (CONTEXT, -len(samples) % FRAME))
    with net.stream({"state": "stateN"}) as stream:
        for start in range(0, len(samples), FRAME):
            frame = padded[None, start : start + CONTEXT + FRAME]
            yield stream.run({"input": frame, "sr": RATE})["output"].item()


def stretches(frames: Iterable[float]) -> Iterator[tuple[float, float]]:
    """The start and the end of each stretch of speech, in seconds."""
    start = None
    for i, probability in enumerate([*frames, 0.0]):
        if start is None and probability > STARTS_ABOVE:
            start = i
        elif start is not None and probability < ENDS_BELOW:
            yield start * FRAME / RATE, i * FRAME / RATE
            start = None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("recording")
    arguments = parser.parse_args()
    try:
        samples = samples_of(arguments.recording)
    except (OSError, EOFError, wave.Error) as error:
        parser.error(f"{arguments.recording} is no WAV file of plain PCM: {error or 'it ends too soon'}")
    with armpy.load(arguments.model) as net:
        found = [
            f"speech from {start:.2f} s to {end:.2f} s"
            for start, end in stretches(probabilities(net, samples))
        ]
    print("\n".join(found) or "no speech")
