"""Times the backend `openvino` beside OpenVINO by itself on the original file, with the same properties.

pip install ./examples/armpy_openvino
ARMPY_TEST_MODELS=FOLDER python benchmarks/openvino_ratio.py [PART OF A ROW'S NAME ...]
"""

import sys

import numpy as np
import peers
from cpu import ROWS
from measuring import quickest_seconds_of, relative_error

import armpy_core as armpy


def measure(row: str) -> None:
    path, feeds = ROWS[row]()
    alone = peers.openvino(path, feeds)
    options = {"thread_limit": peers.THREADS, "properties": {"ENABLE_CPU_PINNING": False}}
    with armpy.load(path, ["openvino"], {"openvino": options}) as net, net.bind(feeds) as io:
        expected = np.concatenate(alone(), axis=None)
        error = relative_error(np.concatenate([*net.run(feeds).values()], axis=None), expected)
        if not error <= 1e-4:
            raise SystemExit(f"{row}: the backend has a relative error of {error:.1e}")
        sides = {"OpenVINO": alone, "net.run": lambda: net.run(feeds), "a binding": io.run}
        times = quickest_seconds_of(*sides.values())
    cells = [f"{name} {1000 * t:.2f} ms ({t / times[0]:.2f})" for name, t in zip(sides, times, strict=True)]
    print(f"{row}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    for name in ("ResNet-50", "RFB-320"):
        if any(part in name for part in sys.argv[1:] or [""]):
            measure(name)
