import pytest
from plugins.installing import Site

from armpy_core.backend import discovery


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, which discovery sees in this test alone."""
    site = Site(tmp_path / "site")
    monkeypatch.syspath_prepend(site.folder)
    discovery._installed.cache_clear()
    yield site
    site.forget()
