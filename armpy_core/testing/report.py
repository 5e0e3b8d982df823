"""What a check found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from armpy_core.testing.examiner import Examiner
from armpy_core.testing.tolerance import Tolerance


@dataclass(frozen=True)
class Result:
    """`detail` says why a case was declined or how it failed. `command` runs this case alone."""

    name: str
    status: Literal["passed", "declined", "failed"]
    fault: str = ""
    detail: str = ""
    command: str = ""

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.fault or self.status}", *self.detail.splitlines()]
        return "\n    ".join([*lines, f"reproduce: {self.command}"] if self.fault and self.command else lines)


@dataclass(frozen=True)
class Report:
    """`failed` has the smallest case first. `checked` counts fused nodes, reconfigures, imports and resizes.

    `tolerance` and `steps` are the error that was allowed besides the kit's own.
    """

    backend: str
    device: str
    passed: list[Result]
    declined: list[Result]
    failed: list[Result]
    checked: dict[str, int]
    tolerance: float = 0
    steps: int = 0

    @property
    def ok(self) -> bool:
        """Nothing failed, and something passed."""
        return bool(self.passed) and not self.failed

    @property
    def summary(self) -> str:
        counts = f"{len(self.passed)} passed, {len(self.declined)} declined, {len(self.failed)} failed"
        stated = {f"tolerance {self.tolerance:g}": self.tolerance, f"steps {self.steps}": self.steps}
        allowed = ", ".join(words for words, amount in stated.items() if amount)
        return f"{self.backend} on {self.device}: {counts}" + f" ({allowed})" * bool(allowed)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.failed), self.summary])


def report_of(examiner: Examiner, results: Sequence[Result], stated: Tolerance) -> Report:
    passed, declined, failed = (
        [result for result in results if result.status == status]
        for status in ("passed", "declined", "failed")
    )
    name, device = examiner.backend.name, examiner.backend.device.name
    return Report(name, device, passed, declined, failed, dict(examiner.checked), stated.share, stated.steps)
