"""Detects a full disk. Databases and downloads report one in many ways, and a log on that disk cannot report it."""

import shutil
from contextlib import suppress
from pathlib import Path

_LEAST_BYTES = 1 << 20


def full_disk(path: Path, *, needed: int = _LEAST_BYTES) -> str | None:
    """Returns a message with the cause and the fix if the path's disk has less than `needed` bytes free."""
    with suppress(OSError):
        folder = next(each for each in (path, *path.absolute().parents) if each.is_dir())
        if shutil.disk_usage(folder).free < needed:
            return f"The disk that holds {folder} is full. Free some space there."
    return None
