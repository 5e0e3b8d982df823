"""What CI asks of a test run: its share of the rotating tests, and no skip that is not listed."""

import zlib
from collections import Counter
from pathlib import Path

import pytest

ALLOWED_SKIPS = Path(__file__).with_name("allowed_skips.txt")


def pytest_addoption(parser):
    parser.addoption(
        "--turn", type=int, help="Of the long tests marked rotating(n), run only this turn's n-th."
    )
    parser.addoption(
        "--skips",
        choices=["refuse", "record"],
        help=f"Fail on a skip that {ALLOWED_SKIPS.name} lacks, or add it there.",
    )


def pytest_configure(config):
    # Only the process that gathers the reports, not each worker of xdist.
    if config.getoption("skips") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(SkipWatch(config.getoption("skips")))


def pytest_collection_modifyitems(config, items):
    if (turn := config.getoption("turn")) is None:
        return
    met, left_out = Counter(), set()
    for item in items:
        if (marker := item.get_closest_marker("rotating")) and item.get_closest_marker("sweep"):
            test = item.nodeid.partition("[")[0]
            met[test] += 1
            # Each test starts its round somewhere else, so that no turn gets all the first cases.
            if (zlib.crc32(test.encode()) + met[test] - turn) % marker.args[0]:
                left_out.add(item)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


class SkipWatch:
    def __init__(self, mode):
        self._mode, self._unlisted = mode, set()
        self._allowed = set(ALLOWED_SKIPS.read_text("utf-8").splitlines())

    def pytest_runtest_logreport(self, report):
        if report.skipped:
            reason = f"xfail: {report.wasxfail}" if hasattr(report, "wasxfail") else report.longrepr[2]
            line = f"{report.nodeid.partition('::')[0]}  {' '.join(reason.removeprefix('Skipped:').split())}"
            self._unlisted |= {line} - self._allowed

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self, session):
        if self._unlisted and self._mode == "record":
            ALLOWED_SKIPS.write_text(
                "".join(f"{x}\n" for x in sorted(self._allowed | self._unlisted)), "utf-8"
            )
        elif self._unlisted:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if self._unlisted:
            verb = "added to" if self._mode == "record" else "missing from"
            terminalreporter.section(f"skips {verb} tests/{ALLOWED_SKIPS.name}", red=True)
            terminalreporter.line("\n".join(sorted(self._unlisted)))
