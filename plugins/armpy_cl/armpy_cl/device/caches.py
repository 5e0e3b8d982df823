"""Keeps rendered sources on disk, and PoCL's own cache of compiled ones from ending the process."""

import atexit
import hashlib
import os
import shutil
import struct
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs


def cached_text(key: str, make: Callable[[], str]) -> str:
    """`make()`, which depends on nothing but `key` and this package. A bad or missing copy is made anew."""
    path = platformdirs.user_cache_path("armpy") / "sources" / _digest(_package_digest() + key.encode()).hex()
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == _digest(stored[32:]):
            return stored[32:].decode()
    text = make()
    # The digest shows up a copy that two processes wrote at once.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_digest(text.encode()) + text.encode())
    return text


@cache
def protect_pocl() -> None:
    """Call before OpenCL starts. PoCL offers no device if it cannot write its cache, and aborts on a file
    there that is cut short or overwritten.
    """
    if os.name != "posix":
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = Path(os.environ.get("POCL_CACHE_DIR") or home / "pocl" / "kcache")
    nearest = next(filter(os.path.exists, (folder, *folder.absolute().parents)))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
        os.environ["POCL_CACHE_DIR"] = temporary = tempfile.mkdtemp(prefix="armpy-")
        atexit.register(_remove_if_owner, temporary, os.getpid())
        return
    with suppress(OSError):
        for pattern, is_whole in (
            ("??/*/program.bc", _is_whole_bitcode),
            ("??/*/*/*/*.so", _is_whole_library),
        ):
            for path in folder.glob(pattern):
                if not is_whole(path.read_bytes()):
                    path.unlink()


def _remove_if_owner(folder: str, owner: int) -> None:
    """A forked child has its parent's exit handlers."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _is_whole_bitcode(data: bytes) -> bool:
    """After the magic number come blocks, each with its length in words. Apple wraps them."""
    end = 4
    while data.startswith(b"BC\xc0\xde") and end + 8 <= len(data):
        end += 8 + 4 * struct.unpack_from("<I", data, end + 4)[0]
    return 4 < end == len(data) or data.startswith(b"\xde\xc0\x17\x0b")


def _is_whole_library(data: bytes) -> bool:
    """A 64-bit ELF file ends with its table of sections. Other formats are taken on trust."""
    if data.startswith(b"\x7fELF\x02") and len(data) >= 64:
        start, size, count = struct.unpack_from("<Q10xHH", data, 40)
        return bool(start + size * count <= len(data))
    return data.startswith((b"\x7fELF\x01", b"\xcf\xfa\xed\xfe"))


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


@cache
def _package_digest() -> bytes:
    package = Path(__file__).parent.parent
    inputs = sorted(
        [*package.glob("templates/*"), *package.glob("codegen/*.py"), package / "device" / "sources.py"]
    )
    return _digest(b"".join(path.read_bytes() for path in inputs))
