"""Layers, which hold an agent's changes to a folder that must itself stay unchanged.

Commands see a layer through an overlay mount. The file tools run outside the sandbox, so they read and write the
layer's files themselves, in the format of Linux's overlayfs.
"""

import os
import secrets
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from perdure.workspace.git.trees import remove_folder

_OPAQUE = ("user.overlay.opaque", "trusted.overlay.opaque")


def upper(layer: Path) -> Path:
    return layer / "upper"


def new_work_folder(layer: Path) -> Path:
    """Creates the work folder for one mount. A mount clears its work folder, so two that overlap cannot share one."""
    upper(layer).mkdir(parents=True, exist_ok=True)
    (work := layer / f"work-{secrets.token_hex(6)}").mkdir()
    return work


def remove_work_folder(work: Path) -> None:
    try:
        (work / "work").rmdir()
        work.rmdir()
    except OSError:
        remove_folder(work)


def covers(layer: Path, inside: Sequence[str]) -> bool:
    """Whether the layer decides what is at this relative path, because it changes, deletes or replaces it."""
    path = upper(layer)
    for part in inside:
        try:
            mode = (path := path / part).lstat().st_mode
        except OSError:
            return False
        if not stat.S_ISDIR(mode) or _is_opaque(path):
            return True
    return bool(inside)


def prepared(layer: Path, inside: Sequence[str]) -> Path:
    """Returns the layer's path for a file that is about to be written. Its folders need not exist yet."""
    upper(layer).mkdir(parents=True, exist_ok=True)
    return upper(layer).joinpath(*inside)


def is_deleted(status: os.stat_result) -> bool:
    """Whether a file is the marker that overlayfs leaves in place of a deleted one."""
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def _is_opaque(folder: Path) -> bool:
    """Whether the folder was deleted and made again, so that nothing below shows through."""
    for name in _OPAQUE:
        with suppress(OSError):
            return os.getxattr(folder, name, follow_symlinks=False) == b"y"
    return False
