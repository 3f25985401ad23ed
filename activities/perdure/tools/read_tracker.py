"""Which version of each file an agent has seen, so that it replaces nothing that another has changed since."""

import os
import time
from typing import BinaryIO

Version = tuple[int, int, int]


def version_of(status: os.stat_result) -> Version:
    """The tools replace a file with a new one, so the inode tells even two changes in one tick of the clock apart."""
    return status.st_ino, status.st_size, status.st_mtime_ns


class ReadTracker:
    """They are lost in a crash. A file that has changed since the agent `began` must then be read again."""

    def __init__(self, began: float) -> None:
        self._began = began
        self._seen: dict[str, Version] = {}

    def note(self, path: str, status: os.stat_result) -> None:
        self._seen[path] = version_of(status)

    def is_current(self, path: str, file: BinaryIO) -> bool:
        status = os.fstat(file.fileno())
        if path in self._seen:
            return self._seen[path] == version_of(status)
        return status.st_size == 0 or not self._began <= status.st_mtime <= time.time()
