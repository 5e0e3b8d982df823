"""Compiles the default kernels of real networks under each profile, with that family's compiler.

benchmarks/compilers/install FOLDER sid amd intel adreno mali
python benchmarks/compilers/spills.py FOLDER amd intel adreno mali

It exits with 1 if a kernel spills, or a product is narrower than its family needs. A register count is no
timing, and Arm's and Qualcomm's own compilers differ from Mesa's.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import vendors
from architectures import MODELS
from armpy_cl.device import sources
from armpy_cl.profiles import PROFILES
from armpy_cl.target import Target
from planning import launches_for


class Gpu(NamedTuple):
    """`name` is the compiler's. `features` are those that the maker's driver offers."""

    name: str
    compiler: Callable
    compute_units: int
    local_bytes: int
    features: tuple[str, ...]
    occupancy_of_products: int = 0


_PLAIN = ("images", "halves")
GPUS = {
    "amd": (
        Gpu("gfx1030", vendors.amd, 30, 64 << 10, (*_PLAIN, "dot_amd")),
        Gpu("gfx90c", vendors.amd, 8, 64 << 10, _PLAIN),
    ),
    "intel": (
        Gpu("tgllp", vendors.intel, 96, 64 << 10, (*_PLAIN, "subgroups", "dot_khr"), 16),
        Gpu("dg2", vendors.intel, 512, 64 << 10, (*_PLAIN, "subgroups", "dot_khr"), 16),
    ),
    "adreno": (Gpu("740", vendors.adreno, 6, 32 << 10, (*_PLAIN, "dot_khr"), 4),),
    "mali": (Gpu("a867", vendors.mali, 4, 32 << 10, (*_PLAIN, "dot_khr")),),
}
_COMPILER = sources.Compiler(is_cpu=False, clang_for_cpu=False, divides_exactly=False)


def kernels_of(models, profile, gpu, precision, without):
    """The first launch of each program."""
    target = Target(False, 16, 16, gpu.compute_units, 256, gpu.local_bytes, largest_image=16384)
    target = replace(
        target,
        profile=PROFILES[profile],
        passes_probe=gpu.features.__contains__,
        half_storage=precision == "float16",
        half_arithmetic=precision == "float16",
        without=frozenset(without),
    )
    return list({each.source: each for model in models for each in launches_for(model, target)}.values())


def missed_on(gpu, folder, launches):
    """Prints a line for each variant, and returns the kernels that miss their target."""
    texts = [sources.render(each.source, _COMPILER, unique_name=vendors.KERNEL_NAME) for each in launches]
    by_variant, missed = defaultdict(list), []
    for launch, usage in zip(launches, gpu.compiler(folder, gpu.name, texts), strict=True):
        template = launch.source.template
        by_variant[f"{template} {launch.variant}"].append(usage)
        if usage.spills or (template.startswith("product") and usage.occupancy < gpu.occupancy_of_products):
            settings = " ".join(f"{name}={value}" for name, value in launch.source.settings)
            missed.append(f"{gpu.name}: {template} {settings}: {usage}")
    for name, usages in sorted(by_variant.items()):
        ranges = ("-".join(map(str, sorted({min(each), max(each)}))) for each in zip(*usages, strict=True))
        print(_ROW.format(gpu.name, name, len(usages), *ranges), flush=True)
    return missed


_ROW = "{:8} {:36} {:>8} {:>10} {:>8} {:>10}"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("families", nargs="+", choices=GPUS)
    parser.add_argument("--gpu", action="append", help="only this GPU of a family")
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument(
        "--precision", choices=("float32", "float16"), default="float32", help="with half arithmetic"
    )
    parser.add_argument("--profile", choices=PROFILES, help="in place of each family's own")
    parser.add_argument("--without", action="append", default=[], help="a feature or a variant")
    arguments = parser.parse_args()
    models, missed = [MODELS[name]() for name in arguments.model or MODELS], []
    print(_ROW.format("GPU", "template and variant", "programs", "registers", "spills", "occupancy"))
    for family in arguments.families:
        for gpu in GPUS[family]:
            if gpu.name in (arguments.gpu or [gpu.name]):
                profile = arguments.profile or family
                launches = kernels_of(models, profile, gpu, arguments.precision, arguments.without)
                missed += missed_on(gpu, arguments.folder, launches)
    sys.exit("\n".join(["Missed:", *missed]) if missed else 0)
