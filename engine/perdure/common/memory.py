"""Returns freed memory to the operating system."""

import ctypes
import gc


def release_garbage() -> None:
    """Collects garbage and trims the heap. glibc otherwise keeps freed memory for the thread that freed it."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
