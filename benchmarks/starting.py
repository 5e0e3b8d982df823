"""Measures new processes, and how time and memory grow with the work. Linux only.

ARMPY_TEST_MODELS=FOLDER [DEVICE=gpu] [MODELS=Piper] python benchmarks/starting.py [starts growth]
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

DEVICE = os.environ.get("DEVICE", "cpu")


def in_new_process(runtime: str, path: Path, feeds: Feeds, caches: str, runs: int = 0) -> dict[str, float]:
    """Seconds to the first result and to its exit, its peak megabytes, and the seconds of a later run."""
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
    environment |= {"XDG_CACHE_HOME": caches, "CUDA_CACHE_PATH": f"{caches}/cuda"}
    start = time.time()
    found = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    return found | {"exit": time.time() - start}


def child(runtime: str, path: str, inputs: str, runs: str, started: str) -> None:
    feeds = dict(np.load(inputs))
    if runtime.startswith("armpy"):
        import armpy_core as armpy

        net = armpy.load(path, ["cl"] if runtime == "armpy" else None, {"cl": {"device": DEVICE}})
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


def starts(caches: str) -> None:
    """With empty caches, with warm ones, and from a saved network with empty ones, beside ONNX Runtime."""
    import armpy_core as armpy

    cases = {
        "MiniLM": lambda: (models.minilm(), models.tokens(1, 128)),
        "Piper": lambda: (models.piper(), models.phonemes(60)),
        "ResNet-50": lambda: (models.resnet50(), models.noise("x", 1, 3, 224, 224)),
        "YuNet": lambda: (models.shared("yunet_n_dynamic.onnx"), models.noise("input", 1, 3, 320, 320)),
        "Untrained MiniLM": lambda: (models.untrained("minilm"), models.ids_and_mask(128)),
        "Untrained ResNet-50": lambda: (models.untrained("resnet50"), models.noise("x", 1, 3, 224, 224)),
    }
    for name in os.environ.get("MODELS", "MiniLM,Piper,ResNet-50,YuNet").split(","):
        path, feeds = cases[name]()
        saved = Path(caches, "model.armpy")
        with armpy.load(path, ["cl"], {"cl": {"device": DEVICE}}) as net:
            net.run(feeds)
            net.save(saved)
        cold = [in_new_process("armpy-default", path, feeds, tempfile.mkdtemp(dir=caches)) for _ in range(3)]
        folder = tempfile.mkdtemp(dir=caches)
        alone = [in_new_process("armpy", path, feeds, folder)]
        peer, warm, fresh = [], [], []
        for _ in range(9):
            peer.append(in_new_process("onnxruntime", path, feeds, caches))
            warm.append(in_new_process("armpy-default", path, feeds, folder))
            fresh.append(in_new_process("armpy", saved, feeds, tempfile.mkdtemp(dir=caches)))
        compared(f"{name}, cold", cold, peer, "first", "exit")
        compared(f"{name}, cold, cl alone", alone, peer, "first", "exit")
        compared(f"{name}, warm", warm, peer, "first", "megabytes")
        compared(f"{name}, saved", fresh, peer, "first")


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


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        child(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            for part in (starts, growth):
                if part.__name__ in (sys.argv[1:] or [part.__name__]):
                    part(folder)
