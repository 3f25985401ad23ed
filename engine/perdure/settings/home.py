"""The folders in which perdure keeps its state. Two homes share nothing except downloaded programs."""

import os
import secrets
import socket
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from perdure.common.errors import Refused
from perdure.common.values import digest


def default_home() -> Path:
    return platformdirs.user_state_path("perdure")


def programs_folder() -> Path:
    return platformdirs.user_cache_path("perdure") / "programs"


@dataclass(frozen=True)
class WorkerPaths:
    """The folders and files that belong to the worker."""

    private: tuple[Path, ...]
    """The worker's home and store, which agents may not see."""
    programs: Path
    trees: Path
    temp: Path
    conversations: Path
    """The folder in which providers that are programs keep the state of unfinished calls."""
    caches: Path
    """What commands in a workspace write to the caches in the user's home."""
    home_name: str = ""


@dataclass(frozen=True)
class Home:
    path: Path

    @staticmethod
    def open(path: str | os.PathLike[str] | None = None) -> "Home":
        chosen = Path(path or os.environ.get("PERDURE_HOME") or default_home()).expanduser().resolve()
        try:
            chosen.mkdir(mode=0o700, parents=True, exist_ok=True)
            if chosen.stat().st_mode & 0o077:
                chosen.chmod(0o700)
        except OSError as error:
            raise Refused(
                f"Cannot use {chosen} as perdure's home: {error.strerror}. Set PERDURE_HOME.", code="invalid_config"
            ) from None
        return Home(chosen)

    @property
    def config_file(self) -> Path:
        return self.path / "config.toml"

    @property
    def store_file(self) -> Path:
        return self.path / "store.db"

    @property
    def temporal_file(self) -> Path:
        return self.path / "temporal.db"

    @property
    def scripts(self) -> Path:
        """The folder of editable copies, to resume from, of scripts that have no file of their own."""
        return self.path / "scripts"

    @property
    def checkouts(self) -> Path:
        return self.path / "checkouts"

    @property
    def full_name(self) -> str:
        """A name that distinguishes this home from those on other machines."""
        return f"{socket.gethostname()}:{self.path}"

    @property
    def worker_identity(self) -> str:
        """The name under which the local worker appears among a task queue's pollers."""
        return f"perdure-local-{digest(str(self.path))[:8]}@{socket.gethostname()}"

    @cached_property
    def id(self) -> str:
        """Identifies the home's disk: workers that share a mount share it, and a new disk at the same path does not."""
        if not (file := self.path / "id").exists():
            with tempfile.NamedTemporaryFile("w", dir=self.path) as draft, suppress(FileExistsError):
                draft.write(secrets.token_hex(6))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, file)  # of two workers that start together, one wins
        return file.read_text().strip()

    def own_queue(self, task_queue: str) -> str:
        """Returns the task queue that only this home's workers of `task_queue` poll."""
        return f"{task_queue.removesuffix(f'@{self.id}')}@{self.id}"

    def paths(self, store_files: Sequence[Path]) -> WorkerPaths:
        trees, temp, conversations, caches = (self.path / name for name in ("trees", "tmp", "conversations", "caches"))
        private = (self.path, default_home(), *store_files)
        return WorkerPaths(private, programs_folder(), trees, temp, conversations, caches, self.full_name)

    def log_file(self, service: str) -> Path:
        (folder := self.path / "logs").mkdir(exist_ok=True)
        return folder / f"{service}.log"
