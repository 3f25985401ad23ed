"""Tracks which version of each file an agent has seen, so that it does not overwrite another's changes."""

import os
import time
from typing import BinaryIO

Version = tuple[int, int, int]


def version_of(status: os.stat_result) -> Version:
    """Returns a file's version. The tools replace whole files, so the inode tells apart changes in one clock tick."""
    return status.st_ino, status.st_size, status.st_mtime_ns


class ReadTracker:
    """The versions that one agent has seen. A crash loses them, and files changed since `began` must be read again."""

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
