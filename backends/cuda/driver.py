"""Asks NVIDIA's driver which GPU there is. Nothing is compiled for that."""

import ctypes
from functools import cache

_MAJOR, _MINOR = 75, 76  # The attributes that hold the compute capability.


@cache
def architecture() -> str | None:
    """That of the first visible GPU, such as 'sm_90', or None if there is none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    )
    return None if failed else f"sm_{major.value}{minor.value}"
