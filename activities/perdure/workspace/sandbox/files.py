"""File access for the tools that run in the worker's own process, within the same bounds as commands."""

import errno
import fcntl
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from perdure.workspace.sandbox import layers
from perdure.workspace.sandbox.bounds import Bounds

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class OutOfBounds(OSError):
    pass


class Files:
    """An agent's file access. Paths are resolved, checked, then opened without following links, to prevent a swap."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds

    def open(self, given: str, name: str | None = None) -> BinaryIO:
        """`name` is the result of `name_of`, for a caller that has it already."""
        path = self._checked(given, writing=False, name=name)
        with _folder(path.parent, create=False) as folder:
            if layers.is_deleted(os.stat(path.name or ".", dir_fd=folder, follow_symlinks=False)):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
            descriptor = os.open(path.name or ".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError("It is not a file. List a folder with Glob")
        return open(descriptor, "rb")

    def name_of(self, given: str) -> str:
        """Returns a file's canonical path, which is the same however the path was written."""
        return str(self._bounds.resolve(given))

    @contextmanager
    def changing(self, given: str, *, create: bool) -> Iterator[None]:
        """Locks a file's folder against every agent on this machine. Hold it from reading the file to replacing it."""
        path = self._checked(given, writing=True)
        # A folder that exists may still be missing from the layer that takes the change.
        with _folder(path.parent, create=create or self._checked(given, writing=False).exists()) as folder:
            lock = os.open(".", os.O_RDONLY, dir_fd=folder)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a child that is being started may share the descriptor
            os.close(lock)

    def replace(self, given: str, data: bytes) -> os.stat_result:
        """Replaces a file atomically, so that a crash leaves either the old content or the new."""
        path = self._checked(given, writing=True)
        current, draft = self._checked(given, writing=False), f".perdure-{secrets.token_hex(6)}"
        with _folder(path.parent, create=True) as folder:
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                    file.write(data)
                    with suppress(FileNotFoundError):
                        if stat.S_ISREG(mode := current.lstat().st_mode):
                            os.fchmod(file.fileno(), mode & 0o777)
                    file.flush()
                    status = os.fstat(file.fileno())
                os.rename(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
                return status
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    def _checked(self, given: str, *, writing: bool, name: str | None = None) -> Path:
        path = Path(name) if name else self._bounds.resolve(given)
        access = self._bounds.rule_for(path).access
        if access == "hidden":
            raise OutOfBounds("It is hidden from agents")
        if reason := self._bounds.denial(given, writing=writing):
            raise OutOfBounds(f"It {reason}")
        if writing and access != "write":
            raise OutOfBounds("It is outside what this agent may change")
        return self._bounds.for_writing(path) if writing else self._bounds.on_host(path)


@contextmanager
def _folder(path: Path, *, create: bool) -> Iterator[int]:
    descriptor = os.open("/", _FOLDER)
    try:
        for part in path.parts[1:]:
            try:
                inner = os.open(part, _FOLDER, dir_fd=descriptor)
            except FileNotFoundError:
                if not create:
                    raise
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
                inner = os.open(part, _FOLDER, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)
