"""Writes the files that commands and `Network.save` write."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from armpy_core.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete, so that a failure loses no earlier one."""
    target = path.resolve()
    is_stream = path.exists() and not path.is_file()
    draft = target.parent / f".{target.name}.{os.getpid()}.{threading.get_ident()}"
    try:
        with (path if is_stream else draft).open("wb") as file:
            yield file
            if not is_stream:
                # Or a loss of power could leave the new name without its data.
                file.flush()
                os.fsync(file.fileno())
        if not is_stream:
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.exists(draft):
            draft.unlink()
