import pytest


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The folder of a store that starts empty, for this process and its children."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "armpy" / "compiled"
