"""Times calls that each have a new size, and frames of a stream, beside ONNX Runtime on the CPU.

ARMPY_TEST_MODELS=FOLDER python benchmarks/resizing.py [PART OF A ROW'S NAME ...]
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import peers
import psutil
import real_models as models
from measuring import quickest_seconds_of, relative_error
from peers import Feeds

import armpy_core as armpy

WARM_UPS, ROUNDS = 4, 6
random = np.random.default_rng(0)


def sentence(length: int) -> Feeds:
    """Without noise, so that both runtimes say the same."""
    phonemes = random.integers(1, 100, (1, length))
    return {"input": phonemes, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}


def spectrogram(frames: int) -> Feeds:
    return models.noise("degraded_audio", 1, 1, frames, 257) | models.noise("rater_embed", 1, 64)


def image(number: int) -> Feeds:
    return {"input": 255 * models.noise("", 1, 3, 32 * (6 + number % 9), 32 * (6 + number // 9))[""]}


# The file, the inputs for a number, and the numbers.
NEW_SIZES: dict[str, tuple[Callable[[], Path], Callable[[int], Feeds], Iterable[int]]] = {
    "MiniLM, 8 to 128 tokens": (models.minilm, lambda length: models.tokens(1, length), range(8, 129)),
    "Untrained, as MiniLM": (lambda: models.untrained("minilm"), models.ids_and_mask, range(8, 129)),
    "PLCMOS, 200 to 600 frames": (models.plcmos, spectrogram, range(200, 600, 6)),
    "Piper, 30 to 120 phonemes": (models.piper, sentence, range(30, 120, 3)),
    "YuNet, 192 to 448 pixels": (lambda: models.shared("yunet_n_dynamic.onnx"), image, range(81)),
}
# The file, the state, and one frame.
STREAMS = {
    "GTCRN, streamed": (
        "gtcrn_simple.onnx",
        {f"{name}_cache": f"{name}_cache_out" for name in ("conv", "tra", "inter")},
        models.noise("mix", 1, 257, 1, 2),
    ),
    "Silero, streamed": (
        "silero_vad.onnx",
        {"state": "stateN"},
        models.noise("input", 1, 576) | {"sr": np.array(16000)},
    ),
}


def require_close(row: str, results: Iterable[np.ndarray], expected: Iterable[np.ndarray]) -> None:
    for ours, theirs in zip(results, expected, strict=True):
        if not (error := relative_error(ours, theirs)) <= 2e-3:
            raise SystemExit(f"{row}: a relative error of {error:.1e}")


def timed(
    run: Callable[[Feeds], Any], calls: Sequence[Feeds], waking: Feeds
) -> tuple[list[float], list[Any]]:
    """The seconds and the result of each call."""
    time.sleep(0.15)  # The threads of the runtime before may still be spinning.
    run(waking)
    seconds, results = [], []
    for feeds in calls:
        start = time.perf_counter()
        results.append(run(feeds))
        seconds.append(time.perf_counter() - start)
    return seconds, results


def new_sizes(row: str) -> None:
    """Each call is the first at its size, and all count: one that has to plan or compile too."""
    path, feeds_of, numbers = NEW_SIZES[row]
    calls = [feeds_of(int(number)) for number in random.permutation(list(numbers))]
    made: list[int] = []
    session = peers.onnxruntime_session(path())
    net = armpy.load(path(), ["cl"], progress=lambda done, total: made.append(done))

    def our_run(feeds: Feeds) -> tuple[list[np.ndarray], bool]:
        made.clear()
        return list(net.run(feeds).values()), bool(made)

    sides = (lambda feeds: session.run(None, feeds), our_run)
    for run in sides:
        timed(run, calls[1:WARM_UPS], calls[0])
    theirs, ours, again, planned = [], [], [], []
    for turn in range(ROUNDS):
        batch = calls[WARM_UPS + turn :: ROUNDS]
        their_times, expected = timed(sides[0], batch, calls[0])
        # Each is repeated at once, so that both calls meet the machine in the same state.
        our_times, results = timed(our_run, [feeds for feeds in batch for _ in range(2)], calls[0])
        for (outputs, has_planned), their_outputs in zip(results[::2], expected, strict=True):
            require_close(row, outputs, their_outputs)
            planned.append(has_planned)
        theirs, ours, again = theirs + their_times, ours + our_times[::2], again + our_times[1::2]
    peer, new, repeated = 1000 * np.array([theirs, ours, again])
    served = ~np.array(planned)
    print(
        f"{row}: ONNX Runtime {peer.mean():.2f} ms; armpy {new.mean():.2f} ms ({new.sum() / peer.sum():.2f}) "
        f"on {net.backends['cl']}\n  {sum(planned)} of {len(planned)} calls planned; the others took "
        f"{new[served].sum() / peer[served].sum():.2f} times the peer's time, "
        f"and {new[served].sum() / repeated[served].sum():.2f} times that of a repeated size"
        f" (median {np.median(new[served] / repeated[served]):.2f})",
        flush=True,
    )


def frames(row: str) -> None:
    name, feedback, frame = STREAMS[row]
    session, net = peers.onnxruntime_session(models.shared(name)), armpy.load(models.shared(name), ["cl"])
    state = {
        x: np.zeros([1 if isinstance(n, str) else n for n in net.inputs[x].shape], np.float32)
        for x in feedback
    }
    names = list(net.outputs)

    def their_frame() -> list[np.ndarray]:
        results = dict(zip(names, session.run(names, frame | state), strict=True))
        state.update({x: results.pop(y) for x, y in feedback.items()})
        return list(results.values())

    with net.stream(feedback) as stream:
        for _ in range(10):
            require_close(row, stream.run(frame).values(), their_frame())
        theirs, ours = quickest_seconds_of(their_frame, lambda: stream.run(frame))
    print(
        f"{row}: ONNX Runtime {1000 * theirs:.3f} ms; armpy {1000 * ours:.3f} ms ({ours / theirs:.2f})",
        flush=True,
    )


def plans_and_memory(row: str) -> None:
    """A plan is counted when its first workload is made."""
    made: list[int] = []
    net = armpy.load(models.minilm(), ["cl"], progress=lambda done, total: made.append(done))
    for length in range(1, 513):
        net.run(models.tokens(1, length))
    resident = []
    for length in random.integers(1, 513, 1000):
        net.run(models.tokens(1, length))
        resident.append(psutil.Process().memory_info().rss / 2**20)
    first, last = statistics.median(resident[:50]), statistics.median(resident[-50:])
    print(
        f"{row}: {made.count(1)} plans for 1 to 512; {first:.0f} MiB, and {last:.0f} after 1,000 more lengths"
    )


if __name__ == "__main__":
    rows = dict.fromkeys(NEW_SIZES, new_sizes) | dict.fromkeys(STREAMS, frames) | {"Plans": plans_and_memory}
    for name, measure in rows.items():
        if any(part in name for part in sys.argv[1:] or [""]):
            measure(name)
