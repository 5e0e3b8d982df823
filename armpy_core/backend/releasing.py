"""Lets go of what backends have made."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any


def release_each(holders: Iterable[tuple[list[Any], Callable[[Any], Callable[[], object] | None]]]) -> None:
    """Empty each list from its end. Its function says what to call, if anything, to release an entry.
    After an interrupt, calling this again finishes the job, and releases nothing twice.

    A failure is only a warning: it must not hide why things are being released.
    """
    failures: list[BaseException] = []
    for held, how in holders:
        while held:
            release = how(held[-1])
            try:
                held.pop(), release and release()  # One line, so that no interrupt comes between.
            except BaseException as error:
                failures.append(error)
    for failure in failures:
        if not isinstance(failure, Exception):
            raise failure
    for failure in failures:
        warnings.warn(f"a backend failed to release a resource: {failure!r}", RuntimeWarning, stacklevel=2)


def release_all(releases: Iterable[Callable[[], object]]) -> None:
    """Call every one, in order."""
    release_each([([*releases][::-1], lambda release: release)])
