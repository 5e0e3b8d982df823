"""Errors that are armpy's, and also of the type that scripts for the original runtimes catch."""

from armpy_core.errors import InputError, ModelError


class BadArgument(InputError, ValueError):
    pass


class BadCall(InputError, RuntimeError):
    pass


class NoDelegate(InputError, ValueError, OSError):
    pass


class BadModel(ModelError, ValueError):
    pass
