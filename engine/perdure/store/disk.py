"""Whether a disk is full. Databases and downloads report that in many ways, and a log on it cannot."""

import shutil
from contextlib import suppress
from pathlib import Path

_LEAST_BYTES = 1 << 20


def full_disk(path: Path, *, needed: int = _LEAST_BYTES) -> str | None:
    """The cause and the remedy, if the disk that holds it has less room than that."""
    with suppress(OSError):
        folder = next(each for each in (path, *path.absolute().parents) if each.is_dir())
        if shutil.disk_usage(folder).free < needed:
            return f"The disk that holds {folder} is full. Free some space there."
    return None
