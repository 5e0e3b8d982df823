"""Loads seeded mutations of the operator cases, under caps on memory and time. Run it with a count.

It prints how many loaded and how many were refused. Anything else ends the process with an error.
"""

import faulthandler
import resource
import sys
import warnings

import numpy as np
from tflite_reader.cases import CASES
from tflite_reader.writer import write

import armpy_core as armpy

HANG_SECONDS = 60
WORDS = np.int32([0, 1, -1, 2, 7, 255, 1 << 16, 1 << 24, 2**31 - 1, -(2**31), 0x7F800000])


def mutated(data, rng):
    words = np.frombuffer(data, np.int32).copy()
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.5:
            words[rng.integers(2, len(words))] = rng.choice(WORDS)
        else:
            words.view(np.uint8)[rng.integers(8, len(data))] ^= 1 << rng.integers(8)
    return words.tobytes()


def main(count):
    by_kind = {}
    for op in CASES.values():
        by_kind.setdefault(op.kind, []).append(write(op))
    families = list(by_kind.values())
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    armpy.limits.tensor_bytes, armpy.limits.nodes = 1 << 24, 20_000
    warnings.simplefilter("error")
    loaded = 0
    for seed in range(count):
        rng, family = np.random.default_rng(seed), families[seed % len(families)]
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            armpy.load(mutated(family[rng.integers(len(family))], rng), backends=["ref"]).close()
            loaded += 1
        except armpy.ArmpyError as error:
            cause = error
            while cause := cause.__cause__:
                assert not isinstance(cause, MemoryError), f"seed {seed} asked for too much memory"
    print(loaded, count - loaded)


if __name__ == "__main__":
    main(int(sys.argv[1]))
