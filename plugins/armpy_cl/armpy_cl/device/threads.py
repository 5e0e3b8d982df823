"""Keeps a CPU device to some of its threads. Programs and buffers stay those of the whole device."""

import warnings
from functools import cache
from typing import Any

import pyopencl as cl

from armpy_cl.device.hardware import Hardware
from armpy_cl.device.pinning import unpin


def limited(hardware: Hardware, threads: int | None) -> cl.Device:
    """The device to make queues on."""
    if threads is None or not hardware.is_cpu or threads >= hardware.device.max_compute_units:
        return hardware.device
    unpin()
    try:
        return _part(hardware, threads)
    except cl.Error as error:
        message = (
            f"backend 'cl' may use more threads than {threads}: {hardware.name} cannot be divided ({error})"
        )
        warnings.warn(message, stacklevel=2)
        return hardware.device


@cache
def _part(hardware: Hardware, threads: int) -> cl.Device:
    by = cl.device_partition_property
    properties: list[Any] = [by.BY_COUNTS, threads, by.BY_COUNTS_LIST_END]
    part = hardware.device.create_sub_devices(properties)[0]
    # A driver may refuse a part in the context of the whole.
    cl.CommandQueue(hardware.context, part)
    return part
