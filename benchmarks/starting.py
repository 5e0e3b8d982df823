"""Measures new processes, new sizes, and how time and memory grow with the work. Linux only.

ARMPY_TEST_MODELS=FOLDER python benchmarks/starting.py [warm cold growth lengths]
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
import real_models as models
from peers import Feeds


def in_new_process(runtime: str, path: Path, feeds: Feeds, caches: str, runs: int = 0) -> dict[str, float]:
    """Seconds from its start to the first result, its peak megabytes, and the seconds of a later run."""
    inputs = Path(caches, "inputs.npz")
    np.savez(inputs, **feeds)
    command = [
        sys.executable,
        __file__,
        "child",
        runtime,
        str(path),
        str(inputs),
        str(runs),
        repr(time.time()),
    ]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"XDG_CACHE_HOME": caches}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def child(runtime: str, path: str, inputs: str, runs: str, started: str) -> None:
    feeds = dict(np.load(inputs))
    if runtime == "armpy":
        import armpy_core as armpy

        net = armpy.load(path, ["cl"], {"cl": {"device": "cpu"}})
        run = lambda: list(net.run(feeds).values())  # noqa: E731
    else:
        run = getattr(peers, runtime)(Path(path), feeds)
    checksum = sum(float(np.abs(y).sum(dtype=np.float64)) for y in run())
    first, later = time.time() - float(started), [0.0] * (runs == "0")
    for _ in range(int(runs)):
        start = time.perf_counter()
        run()
        later.append(time.perf_counter() - start)
    print(
        json.dumps({"first": first, "megabytes": megabytes("VmHWM"), "run": min(later), "checksum": checksum})
    )


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def compared(label: str, ours: list[dict[str, float]], theirs: list[dict[str, float]], *fields: str) -> None:
    np.testing.assert_allclose(ours[0]["checksum"], theirs[0]["checksum"], rtol=1e-4)
    for field in fields:
        a, b = (statistics.median(each[field] for each in side) for side in (ours, theirs))
        print(f"{label}, {field}: {a:.2f} against {b:.2f} ({a / b:.2f})")


def warm(caches: str) -> None:
    cases = {
        "ResNet-50": (models.resnet50(), models.noise("x", 1, 3, 224, 224)),
        "MiniLM": (models.minilm(), models.tokens(1, 128)),
    }
    for name, case in cases.items():
        rounds = [
            [in_new_process(side, *case, caches) for side in ("armpy", "onnxruntime")] for _ in range(8)
        ]
        compared(f"{name}, warm, beside ONNX Runtime", *zip(*rounds[1:], strict=True), "first", "megabytes")


def cold(caches: str) -> None:
    case = models.resnet50(), models.noise("x", 1, 3, 224, 224)
    sides = [[in_new_process(side, *case, tempfile.mkdtemp(dir=caches))] for side in ("armpy", "tinygrad")]
    compared("ResNet-50, cold, beside tinygrad", *sides, "first")


def growth(caches: str) -> None:
    yunet = models.shared("yunet_n_dynamic.onnx")
    cases = {
        "ResNet-50, ten times the batch": [
            (models.resnet50(), models.noise("x", n, 3, 224, 224)) for n in (1, 10)
        ],
        "YuNet, ten times the area": [
            (yunet, models.noise("input", 1, 3, *size)) for size in ((320, 320), (640, 1600))
        ],
    }
    for name, pair in cases.items():
        small, large = (
            [in_new_process("armpy", *case, caches, runs=20) for _ in range(2)][-1] for case in pair
        )
        print(name, *(f"{field} x {large[field] / small[field]:.1f}" for field in ("run", "megabytes")))


def lengths(_: str) -> None:
    import armpy_core as armpy

    net = armpy.load(models.minilm(), ["cl"], {"cl": {"device": "cpu"}})

    def seconds(length: int) -> float:
        feeds, start = models.tokens(1, length), time.perf_counter()
        net.run(feeds)
        return time.perf_counter() - start

    usual = statistics.median(seconds(128) for _ in range(20))
    added, resident = [], []
    for length in np.random.default_rng(0).permutation(np.arange(2, 203)):
        added.append(seconds(length) - seconds(length))
        resident.append(megabytes("VmRSS"))
    median, high = np.percentile(added, [50, 90]) / usual
    print(f"MiniLM, a new length adds {median:.1f} runs of 128 tokens (90th percentile {high:.1f})")
    print("MiniLM, megabytes after 50, 100, 150 and 200 lengths:", *(round(x) for x in resident[50::50]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        child(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            for part in (warm, cold, growth, lengths):
                if part.__name__ in (sys.argv[1:] or [part.__name__]):
                    part(folder)
