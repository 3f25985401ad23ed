"""Returns freed memory to the operating system."""

import ctypes
import gc

import psutil

_WORTH_RELEASING_BYTES = 32 << 20


def release_garbage() -> None:
    """Collects garbage and trims the heap. glibc otherwise keeps freed memory for the thread that freed it."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class MemoryWatch:
    """Releases garbage only if the process has grown since the last time, because a collection stops every thread."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._resident = self._process.memory_info().rss

    def release_if_grown(self) -> None:
        if self._process.memory_info().rss - self._resident > _WORTH_RELEASING_BYTES:
            release_garbage()
            self._resident = self._process.memory_info().rss
