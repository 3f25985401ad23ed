"""Giving memory back to the system."""

import ctypes
import gc


def release_garbage() -> None:
    """glibc keeps what one thread has freed for that thread, so another would otherwise take as much again."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
