"""The checkout of `--repo`. It is removed when its run ends, and the work in it is kept as a git bundle."""

import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import AsyncFileLock

from perdure.common.errors import Refused
from perdure.workspace.git import lfs
from perdure.workspace.git.bundles import record_work, restore_bundle, snapshot_of_checkout, write_bundle
from perdure.workspace.git.filters import LFS, configured_filters, filter_digests, filter_settings
from perdure.workspace.git.repository import INERT, REFS_AS_FILES, GitError, Repository, run_git
from perdure.workspace.git.revisions import full_names, only_meaning
from perdure.workspace.git.snapshots import FilterGuard, Snapshot
from perdure.workspace.git.trees import remove_folder

Launch = Callable[[Repository], AbstractContextManager[Sequence[str]]]
"""Yields the start of a command line that runs a checkout's filter in the sandbox, as `sh -c` would outside it."""
Restore = Callable[[Repository], tuple[str, str] | None]
"""Adds earlier work to a new clone. Returns what `restore_state` does."""

_ACCESS_VARIABLES = ("GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH")
_LIMITS = {
    "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file",  # none that runs a command
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LFS_SKIP_SMUDGE": "1",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "300",
}


@dataclass(frozen=True)
class Clone:
    path: Path

    @property
    def bundle(self) -> Path:
        return self._beside("bundle")

    def lock(self) -> AsyncFileLock:
        """Returns the lock to hold while creating or removing the clone, when no open run marks it as in use."""
        self.path.parent.mkdir(exist_ok=True)
        return AsyncFileLock(self._beside("lock"))

    def keeping_lock(self) -> AsyncFileLock:
        """Returns the lock to hold while copying the clone's work to the store."""
        return AsyncFileLock(self._beside("keeping"))

    def epoch(self) -> int | None:
        """Returns the epoch in the store that these files belong to, or None if they are missing or have none."""
        with suppress(OSError, ValueError):
            return int(self._beside("epoch").read_text()) if self.path.exists() else None
        return None

    def set_epoch(self, epoch: int) -> None:
        self._beside("epoch").write_text(str(epoch))

    def fetched(self) -> set[str]:
        """Returns the targets that the remote's refs had."""
        return set(self._beside("fetched").read_text().split())

    def make(self, url: str, ref: str | None, launch: Launch | None = None, restore: Restore | None = None) -> None:
        """Clones the repository, and restores the chain's earlier work, by default from its bundle. Raises Refused."""
        if self.path.exists():
            return
        (draft := self._part()).mkdir(parents=True)
        try:
            # With hard links, an agent could write the objects of the repository that was cloned.
            _with_remote("clone", "--quiet", "--no-checkout", "--no-local", "--template=", "--", url, ".", cwd=draft)
            base, repository = Clone(draft).commit_at("--ref", ref or "HEAD"), _repository_at(draft)
            self._beside("fetched").write_text(f"{base}\n{repository.git('for-each-ref', '--format=%(objectname)')}")
            if restore is None and self.bundle.exists():
                restore = partial(restore_bundle, bundle=self.bundle)
            if not (restored := restore and restore(repository)):
                _with_remote("checkout", "--quiet", "--detach", base, cwd=draft)
            else:
                files, branch = restored
                with _filters(repository, launch, without=LFS) as (_, settings):  # these files are an agent's
                    repository.git("checkout", "--quiet", "--detach", files, settings=INERT | settings)
                    repository.git("reset", "--quiet", "HEAD^", settings=INERT | settings)
                if branch != "HEAD":
                    repository.git("symbolic-ref", "HEAD", branch)
                (draft / ".git/logs/HEAD").unlink(missing_ok=True)  # or that commit would look like stray work
            draft.rename(self.path)
        except (GitError, OSError) as error:
            raise Refused(
                f"{url} could not be checked out: {error}\nCheck it, and the worker's access to it."
            ) from None
        finally:
            remove_folder(draft)

    def commit_at(self, flag: str, ref: str) -> str:
        """Resolves a ref on the remote. Local refs are ignored, since agents can write them. Raises Refused."""
        repository = _repository_at(self.path)
        names = {
            *full_names(ref),
            *([f"refs/heads/{ref.removeprefix('origin/')}"] if ref.startswith("origin/") else []),
        }
        try:
            listed = _with_remote("ls-remote", "origin", *names, cwd=self.path)
            targets = {name: target for target, _, name in (line.partition("\t") for line in listed.split("\n"))}
            meant = only_meaning(flag, ref, repository, sorted(names & targets.keys())) or ""
            if (target := targets.get(meant, meant)) and not repository.commit_of(target):
                _with_remote("fetch", "--quiet", "origin", "--", meant, cwd=self.path)
                target = "FETCH_HEAD"
            found, cause = target and repository.commit_of(target), ""
        except GitError as error:
            found, cause = None, f" ({error})"
        if not found:
            raise Refused(f"{flag} {ref} is not in the repository. Give a branch, tag or commit that is.{cause}")
        return found

    def record(self, launch: Launch | None) -> Snapshot:
        """Gives refs to all the work in the checkout, including its uncommitted files."""
        with _filters(repository := _repository_at(self.path), launch) as (guard, settings):
            snapshot = snapshot_of_checkout(repository, guard, settings)
        record_work(repository, snapshot.content, self.fetched())
        return snapshot

    def archive(self, launch: Launch | None = None) -> str | None:
        """Saves the work to a bundle and removes the clone. Returns a warning if the clone had to be kept."""
        try:
            if self.path.exists():
                base, repository = self._beside("fetched").read_text().split()[0], _repository_at(self.path)
                snapshot = self.record(launch)
                write_bundle(repository, self.bundle, base, self.fetched())
                if snapshot.left_out:
                    return f"The checkout has changes that no bundle can hold: {snapshot.omissions}. It is kept: {self.path}"
                if lfs.objects_in(lfs.store_of(repository)):
                    return f"The checkout has LFS objects, which no bundle can hold. It is kept: {self.path}"
                self.path.rename(self._part())
        except (GitError, OSError) as error:
            return f"The checkout could not be archived, and is kept at {self.path}: {error}"
        for leftover in (
            *self.path.parent.glob(f"{self.path.name}.*.part"),
            *map(self._beside, ("fetched", "epoch", "keeping", "lock")),
        ):
            remove_folder(leftover)
        return None

    def _beside(self, ending: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{ending}")

    def _part(self) -> Path:
        """Returns a temporary path, so that a crash cannot leave half a checkout under the real name."""
        return self._beside(f"{secrets.token_hex(4)}.part")


@contextmanager
def _filters(
    repository: Repository, launch: Launch | None, without: str = ""
) -> Iterator[tuple[FilterGuard, dict[str, str]]]:
    """Yields the guard and the settings for the checkout's filters. With no sandbox, they are all switched off."""
    known = filter_digests(repository)
    working = {name: each for name, each in configured_filters(repository).items() if launch and name != without}
    with launch(repository) if launch and working else nullcontext(()) as launcher:
        yield FilterGuard(known, working), filter_settings(working, known.keys() - working.keys(), launcher)


def _repository_at(path: Path) -> Repository:
    return Repository(path, path / ".git", path / ".git")


def _with_remote(*arguments: str, cwd: Path) -> str:
    """Runs a git command that may contact the remote, using the worker's own credentials."""
    access = {name: os.environ[name] for name in _ACCESS_VARIABLES if name in os.environ}
    return run_git(*arguments, cwd=cwd, env=access | _LIMITS | REFS_AS_FILES, may_prompt=True)
