"""What loading a binary needs on PoCL, which unpacks it into its cache and runs the libraries from there.

Other programs share that cache, so armpy looks only at the folders of its own binaries, and deletes nothing.
A binary starts with its folder's name, and holds each file after its path and its length.
"""

import hashlib
import itertools
import os
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyopencl as cl

from armpy_cl.device.folders import require_room, scratch
from armpy_core import BackendError

_FOLDER_NAME = re.compile(rb"[A-P]{2}/[A-P]{37}")
_HEADER_BYTES = 128
_ANY_GROUP = "0-0-0"  # The version of a kernel that serves work-groups of any size.


def drives(device: cl.Device) -> bool:
    is_cpu = bool(device.type & cl.device_type.CPU)
    return os.name == "posix" and is_cpu and device.platform.name == "Portable Computing Language"


@cache
def cache_folder() -> Path:
    """Call before OpenCL starts. PoCL offers no device if it cannot write its cache, so it gets another."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = Path(os.environ.get("POCL_CACHE_DIR") or home / "pocl" / "kcache").absolute()
    if os.name != "posix":
        return folder
    try:
        # Who has no PoCL should not get its folder.
        require_room(next(filter(os.path.exists, (folder, *folder.parents))), 1 << 18)
    except BackendError:
        with suppress(BackendError):
            folder = scratch() / "pocl"
            os.environ["POCL_CACHE_DIR"] = str(folder)
    return folder


def safe_to_load(binaries: Iterable[bytes]) -> list[bytes]:
    """Each aimed at a folder that holds no damaged file, which PoCL would run, and with room for all."""
    aimed = list(map(_aimed, binaries))
    if nbytes := sum(len(binary) for binary, is_unpacked in aimed if not is_unpacked):
        require_room(cache_folder(), 2 * nbytes + (1 << 18))
    return [binary for binary, _ in aimed]


def _aimed(binary: bytes) -> tuple[bytes, bool]:
    """With whether its files are there already."""
    named = _FOLDER_NAME.search(binary, 0, _HEADER_BYTES)
    if not named:
        return binary, True
    for attempt in itertools.count():
        digest = hashlib.sha256(b"%d %b" % (attempt, binary)).hexdigest()
        letters = bytes(ord("A") + int(digit, 16) for digit in digest[:39])
        name = letters[:2] + b"/" + letters[2:]
        folder = cache_folder() / name.decode()
        files = [*folder.glob("program.bc"), *folder.glob(f"*/{_ANY_GROUP}/*.so")]
        if all(_is_intact(path, folder, binary) for path in files):
            break
    is_unpacked = len(files) > binary.count(f"/{_ANY_GROUP}/".encode())
    return binary[: named.start()] + name + binary[named.end() :], is_unpacked


def forestall_compiling(binary: bytes, kernel: str, group_size: int) -> None:
    """At its first launch PoCL would compile a loaded kernel again, for that size of group, and gain nothing.

    Links offer it the version for any size. Without them it is only slower to start.
    """
    if named := _FOLDER_NAME.search(binary, 0, _HEADER_BYTES):
        folder = cache_folder() / named[0].decode() / kernel
        if not (folder / _ANY_GROUP).is_dir():
            return
        for launch in ("-goffs0-smallgrid", "-goffs0", "-smallgrid", ""):
            with suppress(OSError):
                (folder / f"{group_size}-1-1{launch}").symlink_to(_ANY_GROUP)


def _is_intact(path: Path, folder: Path, binary: bytes) -> bool:
    try:
        data = path.read_bytes()
    except OSError:
        return False
    return b"%b%b%b" % (bytes(path.relative_to(folder)), struct.pack("=I", len(data)), data) in binary
