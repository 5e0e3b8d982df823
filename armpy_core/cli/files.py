"""Writes the files that commands save."""

from __future__ import annotations

import os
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
    draft = target.parent / f".{target.name}.{os.getpid()}"
    try:
        with (path if is_stream else draft).open("wb") as file:
            yield file
        if not is_stream:
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.exists(draft):
            draft.unlink()
