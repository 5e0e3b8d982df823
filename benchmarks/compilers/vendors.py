"""Other vendors' compilers, as `install` unpacks them. Each turns programs into what their kernels use."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

KERNEL_NAME = "measured"


class Usage(NamedTuple):
    """`spills` are in the compiler's own unit. `occupancy` is waves, threads, or Intel's SIMD width."""

    registers: int
    spills: int
    occupancy: int


class CompileError(Exception):
    pass


def amd(folder, gpu, texts):
    tree = folder / "amd64"
    libraries = _find(tree, "usr/lib/**/amdgcn/bitcode/ockl.bc").parent
    command = [*_program(tree, "usr/lib/llvm-*/bin/clang"), "-x", "cl", "-target", "amdgcn-amd-amdhsa"]
    command += [f"-mcpu={gpu}", f"--rocm-device-lib-path={libraries}", "-O3", "-S", "-o", "-", "-"]
    command += ["-resource-dir", _find(tree, "usr/lib/llvm-*/lib/clang/*/include/opencl-c-base.h").parents[1]]
    for text in texts:
        assembly = _run([*command, *_options(text)], text)
        fields = (
            r"\.vgpr_count: +",
            r"\.vgpr_spill_count: +",
            "; Occupancy: ",
            r"\.private_segment_fixed_size: +",
        )
        registers, spills, waves, scratch = (_number(field, assembly) for field in fields)
        # An array that never was in registers is no better than a spill.
        yield Usage(registers, max(spills, scratch // 4), waves)


def intel(folder, gpu, texts):
    command = [*_program(folder / "amd64", "usr/bin/ocloc*"), "compile", "-device", gpu, "--format", "zebin"]
    for text in texts:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "k.cl").write_text(text)
            files = ["-file", f"{scratch}/k.cl", "-out_dir", scratch]
            _run([*command, *files, "-options", " ".join(_options(text))])
            notes = next(Path(scratch).glob("*.bin")).read_bytes().decode("latin-1")
        in_memory = re.findall(
            r"usage: +(?:spill_fill_space|private_space|single_space)\s+size: +(\d+)", notes
        )
        in_memory += re.findall(r"(?:spill|private)_size: +(\d+)", notes)
        yield Usage(
            _number("grf_count: +", notes),
            max(map(int, in_memory), default=0),
            _number("simd_size: +", notes),
        )


def adreno(folder, gpu, texts):
    for log in _by_freedreno(folder, gpu, texts, IR3_SHADER_DEBUG="cs"):
        stores = len(re.findall(r"\bstp\.", log))
        yield Usage(max(_all(r"(\d+) full", log)), stores, min(_all(r"(\d+) max_waves", log)))


def mali(folder, gpu, texts):
    """Debian builds Panfrost for Arm alone. The front end, most of the work, need not be emulated."""
    programs = [(log.split("== SPIR-V ")[1].strip(), None) for log in _by_freedreno(folder, "740", texts)]
    settings = {"PAN_GPU_ID": gpu, "BIFROST_MESA_DEBUG": "shaderdb", **_pretending("panfrost")}
    emulator = [folder / "amd64/usr/bin/qemu-aarch64", "-L", folder / "arm64"]
    emulator += [word for name, value in settings.items() for word in ("-E", f"{name}={value}")]
    for log in _by_rusticl([*emulator, folder / "arm64/usr/bin/python3"], programs):
        registers, spills = _all(r"(\d+) registers used", log), _all(r"(\d+):\d+ spills", log)
        yield Usage(max(registers), max(spills), min(_all(r"(\d+) threads", log)))


def _by_freedreno(folder, gpu, texts, **settings):
    python = ["unshare", "--map-root-user", f"--root={folder}/amd64", "/usr/bin/python3"]
    programs = [(text, " ".join(_options(text))) for text in texts]
    return _by_rusticl(python, programs, {"FD_GPU_ID": gpu, **_pretending("freedreno"), **settings})


def _pretending(driver):
    """Mesa's own stand-in for a kernel module makes the GPU appear."""
    shim = f"lib{driver}_noop_drm_shim.so"
    return {"RUSTICL_ENABLE": driver, "LD_PRELOAD": shim, "MESA_SHADER_CACHE_DISABLE": "true"}


def _by_rusticl(python, programs, settings=None):
    """What it prints for each program."""
    client = Path(__file__).with_name("mesa_client.py").read_text()
    return _run([*python, "-c", client], json.dumps(programs), settings).split("\n== next program\n")[1:]


def _options(text):
    return ["-w", "-cl-std=CL3.0" if "#define NEEDS_OPENCL_C_3" in text else "-cl-std=CL1.2"]


def _find(tree, pattern):
    """What the system has already, `install` may have left out."""
    found = sorted(tree.glob(pattern)) or sorted(Path("/").glob(pattern))
    if not found:
        raise SystemExit(f"{tree} has no {pattern}: run benchmarks/compilers/install")
    return found[-1]


def _program(tree, pattern):
    libraries = [tree / "usr/lib/x86_64-linux-gnu", tree / "usr/lib", *tree.glob("usr/lib/llvm-*/lib")]
    loader = _find(tree, "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2")
    return [loader, "--library-path", ":".join(map(str, libraries)), _find(tree, pattern)]


def _run(command, given="", settings=None):
    done = subprocess.run(
        command,
        input=given,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={"PATH": os.defpath, **(settings or {})},
    )
    if done.returncode:
        raise CompileError(done.stdout[-3000:])
    return done.stdout


def _number(label, text):
    return max(_all(label + r"(\d+)", text))


def _all(pattern, text):
    return [int(found) for found in re.findall(pattern, text)]
