"""Folders that a driver writes to: whether they have room, and this process's own."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from armpy_core import BackendError

_PREFIX = "armpy-scratch-"
# What PoCL writes while it builds one batch.
BUILD_BYTES = 4 << 20


def require_room(folder: Path, nbytes: int) -> None:
    """Found by writing, as free space tells nothing of quotas, limits and permissions."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(nbytes))
        if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
            raise OSError(0, "its file system forbids running code")
    except OSError as error:
        raise BackendError(f"the driver cannot keep its kernels in {folder}: {error.strerror}") from None


@cache
def scratch() -> Path:
    """A folder that goes when this process ends, or if that is killed, when another makes its own."""
    problems = []
    temporary = Path(os.environ.get("TMPDIR") or "/tmp")
    for parent in (platformdirs.user_cache_path("armpy"), temporary):
        _remove_abandoned(parent)
        try:
            require_room(parent, BUILD_BYTES)
            folder = _locked_folder(parent)
        except (BackendError, OSError) as error:
            problems.append(str(error))
        else:
            atexit.register(_remove_if_owner, folder, os.getpid())
            return folder
    raise BackendError("; ".join(problems))


def _locked_folder(parent: Path) -> Path:
    """The lock lasts as long as the process."""
    import fcntl

    while True:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        # Until it is locked, another process may take it for abandoned.
        with suppress(FileNotFoundError):
            fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
            if folder.exists():
                return folder


def _remove_abandoned(parent: Path) -> None:
    import fcntl

    with suppress(OSError):
        for folder in parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.fstat(descriptor).st_uid == os.getuid():
                        shutil.rmtree(folder)
                finally:
                    os.close(descriptor)


def _remove_if_owner(folder: Path, owner: int) -> None:
    """A forked child has its parent's exit handlers."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
