"""How near a wrong profile comes to this GPU's own, once `armpy tune` has fitted it.

armpy tune -O cl.profile=mali -O cl.tuning=fitted.json
python benchmarks/fitting.py mali fitted.json

It exits with 1 if a fitted network takes more than 1.3 times as long as with the device's own profile.
"""

import argparse
import sys
from contextlib import ExitStack
from functools import partial

from compilers.architectures import MODELS, resnet50
from measuring import relative_error, seconds_of

import armpy_core as armpy
from armpy_core import tools

MOST_RATIO = 1.3
NETWORKS = MODELS | {"resnet50-batch16": partial(resnet50, 16)}


def milliseconds(model, sides, precision):
    with ExitStack() as stack:
        nets = [stack.enter_context(armpy.load(model, ["cl"], {"cl": each}, precision)) for each in sides]
        inputs = tools.random_inputs(nets[0])
        expected, *others = (next(iter(net.run(inputs).values())) for net in nets)
        error = max(relative_error(result, expected) for result in others)
        assert error < (1e-4 if precision == "float32" else 2e-2), error
        return [1000 * x for x in seconds_of(*(partial(net.run, inputs) for net in nets), repeats=5)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("profile")
    parser.add_argument("tuning")
    parser.add_argument("--model", action="append", choices=NETWORKS)
    parser.add_argument("--precision", default="float32")
    arguments = parser.parse_args()
    forced, ratios = {"profile": arguments.profile, "tuning": False}, []
    sides = [{"tuning": False}, forced, forced | {"tuning": arguments.tuning}]
    print(f"{'ms':18} {'default':>8} {arguments.profile:>8} {'fitted':>8} {'ratio':>6}")
    for name in arguments.model or NETWORKS:
        own, wrong, fitted = milliseconds(NETWORKS[name](), sides, arguments.precision)
        ratios.append(fitted / own)
        print(f"{name:18} {own:8.2f} {wrong:8.2f} {fitted:8.2f} {ratios[-1]:6.2f}", flush=True)
    sys.exit(max(ratios) > MOST_RATIO)
