"""Lets backends start their drivers while a model is read. It imports little, so that they start soon."""

import logging
from functools import cache

from armpy_core.backend.opened import wake_plugin
from armpy_core.readers import read
from armpy_core.readers.model import Model
from armpy_core.runtime.settings import Settings, default_backends


def wake_and_read(source: object, settings: Settings) -> Model:
    wake = cache(lambda: _wake_backends(settings))
    model = read(source, settings.signature, wake)
    wake()
    return model


def _wake_backends(settings: Settings) -> None:
    wanted = settings.wanted_backends()
    # Opening them reports whatever else is wrong.
    if wanted is None or isinstance(wanted, list | tuple):
        for backend in default_backends() if wanted is None else wanted:
            try:
                wake_plugin(backend, settings.options)
            except Exception as error:
                logging.getLogger("armpy").debug("backend %r was not woken: %r", backend, error)
