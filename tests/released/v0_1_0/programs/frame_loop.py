"""A double-buffered camera loop: the device works on one frame while the next is captured.

The camera hands out frames from a ring of buffers, as real ones do. None is copied, and nothing is compiled.
"""

import itertools
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

import armpy_core as armpy

HEIGHT, WIDTH, FRAMES = 240, 320, 200
IN_FLIGHT = 2


def edge_finder() -> armpy.Graph:
    """The column in which the picture most sharply gets brighter."""
    b = armpy.GraphBuilder()
    frame = b.cast(b.input("frame", [1, HEIGHT, WIDTH, 3], np.uint8), dtype=np.float32)
    brighter = np.broadcast_to(np.array([[-1], [1]], np.float32), (1, 1, 2, 3))
    edges = b.conv2d(frame, brighter, pads=[(0, 0), (1, 0)])
    return b.build({"column": b.argmax(b.reduce_sum(edges, axes=[1]), axis=2)})


def camera(buffers: list[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """A bright bar that moves one column to the right in each frame."""
    for column, frame in zip(range(FRAMES), itertools.cycle(buffers)):
        frame[...] = 0
        frame[:, :, column : column + 10] = 255
        yield frame


def track(net: armpy.Network, frames: Iterable[NDArray[Any]]) -> Iterator[int]:
    bindings = [net.bind({"frame": net.empty("frame")}, copy="never") for _ in range(IN_FLIGHT)]
    print(f"frames are {bindings[0].modes['frame']}: {bindings[0].reasons['frame']}")
    running: deque[Future[dict[str, Any]]] = deque()
    for frame, io in zip(frames, itertools.cycle(bindings)):
        io.replace({"frame": frame})
        running.append(io.submit())
        if len(running) == IN_FLIGHT:
            # This frees the oldest buffer for the camera's next frame.
            yield running.popleft().result()["column"].item()
    for future in running:
        yield future.result()["column"].item()


def main() -> None:
    with armpy.load(edge_finder()) as net:
        buffers = [net.empty("frame") for _ in range(IN_FLIGHT + 1)]
        # Some drivers finish compiling in the first run.
        net.run({"frame": buffers[0]})
        start = time.perf_counter()
        columns = list(track(net, camera(buffers)))
        rate = FRAMES / (time.perf_counter() - start)
        found = sum(column == truth for truth, column in enumerate(columns))
        print(f"found the bar in {found} of {FRAMES} frames, at {rate:.0f} a second")
        print(f"on {next(iter(net.backends.values()))}")


if __name__ == "__main__":
    main()
