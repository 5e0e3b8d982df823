"""The kit's cases as pytest items. A declined case is skipped."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pytest

from armpy_core.errors import ArmpyError
from armpy_core.testing.cases import select
from armpy_core.testing.kit import CaseRunner
from armpy_core.testing.tolerance import Tolerance


class Kit(pytest.Collector):
    """Opens the backend of its name once for all cases."""

    def collect(self) -> Iterator[pytest.Item]:
        self.case_names = select(sample=self.config.getoption("armpy_sample"))
        for name in self.case_names:
            yield _Case.from_parent(self, name=name)
        yield _TakesSomeCase.from_parent(self, name="takes-some-case")

    def setup(self) -> None:
        option = self.config.getoption
        try:
            stated = Tolerance(option("armpy_tolerance"), option("armpy_steps"))
            self.runner = CaseRunner(
                self.name, option("armpy_options") or {}, option("armpy_precision"), stated
            )
        except ArmpyError as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
        self.addfinalizer(self.runner.close)


class _Item(pytest.Item):
    parent: Kit

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class _Case(_Item):
    def runtest(self) -> None:
        result = self.parent.runner.run(self.name)
        if result.status == "declined":
            pytest.skip(f"declined: {result.detail}")
        if result.status == "failed":
            pytest.fail(str(self.parent.runner.shrunk(result)), pytrace=False)


class _TakesSomeCase(_Item):
    """Skipping everything would look like success."""

    def runtest(self) -> None:
        if all(self.parent.runner.run(name).status == "declined" for name in self.parent.case_names):
            pytest.fail("the backend declined every case, so nothing was checked", pytrace=False)
