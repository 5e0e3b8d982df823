"""Times armpy on each CPU driver beside its peers, in alternating rounds with the same number of threads.

ARMPY_TEST_MODELS=FOLDER python benchmarks/cpu.py [PART OF A ROW'S NAME ...]
"""

import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import peers
import real_models as models
from measuring import quickest_seconds_of, relative_error
from peers import Feeds, Run

import armpy_core as armpy

IMAGE = (1, 224, 224, 3)
ROWS: dict[str, Callable[[], tuple[Path, Feeds]]] = {
    "ResNet-50": lambda: (models.resnet50(), models.noise("x", 1, 3, 224, 224)),
    "MiniLM, 128 tokens": lambda: (models.minilm(), models.tokens(1, 128)),
    "MiniLM, 3 x 61": lambda: (models.minilm(), models.tokens(3, 61)),
    "MiniLM, quantized": lambda: (models.minilm_quantized(), models.tokens(1, 128)),
    "RFB-320": lambda: (models.shared("version-RFB-320.onnx"), models.noise("input", 1, 3, 240, 320)),
    "YuNet 320 x 320": lambda: (models.shared("yunet_n_dynamic.onnx"), models.noise("input", 1, 3, 320, 320)),
    "MobileNetV2 int8": lambda: (
        models.shared("tf2_mobilenet_v2_1.0_224_ptq.tflite"),
        models.noise("", *IMAGE, dtype=np.uint8),
    ),
    "MobileNetV2 uint8": lambda: (
        models.shared("mobilenet_v2_1.0_224_quant.tflite"),
        models.noise("", *IMAGE, dtype=np.uint8),
    ),
    "Face detection": lambda: (
        models.shared("face_detection_short_range.tflite"),
        models.noise("", 1, 128, 128, 3),
    ),
    "Visual wake words": lambda: (models.shared("vww_96_float.tflite"), models.noise("", 1, 96, 96, 3)),
    "Whisper-tiny encoder": lambda: (models.whisper_encoder(), models.noise("x", 1, 80, 3000)),
    # In noise it finds no one, and the check would compare masks of zeros.
    "Selfie segmentation": lambda: (models.shared("selfie_segmentation.tflite"), models.portrait(256)),
}
# Where a model quantizes its activations as it runs, a last digit can tip a value into the next step.
TOLERANCES = {"Whisper-tiny encoder": 1e-3, "MiniLM, quantized": 2e-2}


def armpy_sides(path: Path, feeds: Feeds) -> Iterator[tuple[str, Run]]:
    from armpy_cl.device.drivers import devices, kind

    choices = {
        f"cl on PoCL {d.driver_version}": {"cl": {"device": i, "tuning": False}}
        for i, d in enumerate(devices())
        if kind(d) == "CPU"
    }
    for name, options in (choices | {"ref": {"ref": {}}}).items():
        net = armpy.load(path, list(options), options)
        named = dict(zip(net.inputs, feeds.values(), strict=True))
        yield name, lambda net=net, named=named: list(net.run(named).values())


def measure(row: str) -> None:
    path, feeds = ROWS[row]()
    is_quantized = any(x.dtype == np.uint8 for x in feeds.values())
    if path.suffix == ".onnx":
        sides = {"ONNX Runtime": peers.onnxruntime(path, feeds)}
        sides |= {"OpenVINO": peers.openvino(path, feeds)} if find_spec("openvino") else {}
    else:
        sides = {"LiteRT": peers.litert(path, feeds)}
    oracle = peers.litert(path, feeds, reference_kernels=True) if is_quantized else next(iter(sides.values()))
    expected = np.concatenate(oracle(), axis=None)
    for name, run in armpy_sides(path, feeds):
        error = relative_error(np.concatenate(run(), axis=None), expected)
        if not error <= (0 if is_quantized else TOLERANCES.get(row, 1e-4)):
            raise SystemExit(f"{row}: {name} has a relative error of {error:.1e}")
        sides[name] = run
    times = quickest_seconds_of(*sides.values())
    cells = [f"{name} {1000 * t:.2f} ms ({t / times[0]:.2f})" for name, t in zip(sides, times, strict=True)]
    print(f"{row}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    for name in ROWS:
        if any(part in name for part in sys.argv[1:] or [""]):
            measure(name)
