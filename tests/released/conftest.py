from plugins.conftest import site  # noqa: F401
