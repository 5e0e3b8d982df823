"""`pytest --armpy NAME` adds the conformance kit to a test run.

pytest imports this wherever armpy is installed. So the wheel has it as the top-level module `pytest_armpy`,
and it imports armpy only when asked to.
"""

import json

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("armpy", "armpy's conformance kit")
    group.addoption("--armpy", metavar="NAME", help="Run the kit on this backend.")
    group.addoption("--armpy-options", metavar="JSON", type=json.loads, help="The backend's options.")
    group.addoption("--armpy-precision", metavar="TYPE", default="float32", help="float32 or float16.")
    group.addoption(
        "--armpy-tolerance", metavar="ERROR", type=float, default=0, help="More error for floats."
    )
    group.addoption("--armpy-steps", metavar="N", type=int, default=0, help="Error for quantized integers.")
    group.addoption("--armpy-sample", metavar="N", type=int, help="Only N cases, the same on every run.")


@pytest.hookimpl(tryfirst=True)  # Before -k and -m choose among the items.
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if name := session.config.getoption("armpy"):
        from armpy_core.testing.pytest_items import Kit

        items.extend(session.genitems(Kit.from_parent(session, name=name, nodeid=f"armpy-{name}")))
