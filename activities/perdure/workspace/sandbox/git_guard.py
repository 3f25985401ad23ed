"""Undoes, after each command, the two kinds of change to the user's git setup that a mount cannot prevent."""

import copy
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from perdure.workspace.git.repository import GitError, Repository
from perdure.workspace.sandbox.bounds import Bounds


class GitGuard:
    """Reverts unsafe changes to a repository. It deletes nothing, since the user may have made the change."""

    def __init__(self, bounds: Bounds, repository: Repository | None) -> None:
        guarded = [rule.source or rule.path for rule in bounds.guarded_in_writable()]
        self._forbidden = {path for path in guarded if not os.path.lexists(path)}
        self._repository = repository
        self._further: Callable[[], list[str]] = list
        if repository:
            self._forbidden.add(repository.common_dir / "commondir")  # a crash may have left one
            self._index_stamp, self._submodules = self._stamp(repository), set(repository.submodules())

    def followed_by(self, sweep: Callable[[], list[str]]) -> "GitGuard":
        guard = copy.copy(self)
        guard._further = sweep
        return guard

    def sweep(self) -> list[str]:
        """Reverts any unsafe changes, and returns a message for each."""
        return [*self._move_forbidden_files(), *self._unstage_nested_repositories(), *self._further()]

    def _move_forbidden_files(self) -> list[str]:
        """Renames protected files that a command has created. A path that did not exist could not be mounted over."""
        notes = []
        for path in self._forbidden:
            with suppress(FileNotFoundError, NotADirectoryError):
                aside = path.rename(path.with_name(f"{path.name}.refused-{secrets.token_hex(3)}"))
                notes.append(f"{path.name} was renamed {aside.name}: git's configuration may not be changed.")
        return notes

    def _unstage_nested_repositories(self) -> list[str]:
        """Unstages newly added repositories, because `git status` obeys the configuration of any in the index."""
        if self._repository is None or (stamp := self._stamp(self._repository)) == self._index_stamp:
            return []
        try:
            added = sorted(set(self._repository.submodules()) - self._submodules)
            if added:
                self._repository.git("update-index", "--force-remove", "--", *added)
        except GitError:
            return []  # another agent holds the index; the sweep after its command will handle this
        self._index_stamp = stamp
        return [f"{path} was unstaged: a repository may not be added inside this one." for path in added]

    @staticmethod
    def _stamp(repository: Repository) -> tuple[int, int] | None:
        index: Path = repository.git_dir / "index"
        with suppress(FileNotFoundError):
            return (found := index.stat()).st_ino, found.st_ctime_ns
        return None
