"""The checkout of `--repo`. It is removed when its run ends, and the work in it is kept as a git bundle."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from perdure.common.errors import Refused
from perdure.workspace.git import GitError, Repository, run_git
from perdure.workspace.snapshots import scratch_git, snapshot_of
from perdure.workspace.trees import remove_folder

_ACCESS_VARIABLES = ("GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH")
_STATE, _UNCOMMITTED = "refs/perdure/state", "refs/perdure/uncommitted"
_BASE = "refs/remotes/perdure/base"  # a pull request's head is on no branch, and is no work of the run's
_WORK = ("--branches", "--glob=refs/perdure", "--glob=refs/stas[h]", "--not", "--remotes")


@dataclass(frozen=True)
class Clone:
    path: Path

    @property
    def bundle(self) -> Path:
        return self.path.with_name(f"{self.path.name}.bundle")

    def make(self, url: str, ref: str | None) -> None:
        """As an earlier run of its chain left it, if there was one. Raises Refused."""
        if self.path.exists():
            return
        (draft := self.path.with_name(f"{self.path.name}.{secrets.token_hex(4)}.part")).mkdir(parents=True)
        try:
            # With hard links, an agent could write the objects of the repository that was cloned.
            _with_remote("clone", "--quiet", "--no-checkout", "--no-local", "--template=", "--", url, ".", cwd=draft)
            base = Clone(draft).commit_at("--ref", ref or "HEAD")
            _with_remote("checkout", "--quiet", "--detach", base, cwd=draft)
            _repository_at(draft).set_ref(_BASE, base)
            if self.bundle.exists():
                self._restore(_repository_at(draft))
            draft.rename(self.path)
        except (GitError, OSError) as error:
            raise Refused(
                f"{url} could not be checked out: {error}\nCheck it, and the worker's access to it."
            ) from None
        finally:
            remove_folder(draft)

    def commit_at(self, flag: str, ref: str) -> str:
        """As the remote now has it. Raises Refused."""
        repository = _repository_at(self.path)
        try:
            _with_remote("fetch", "--quiet", "origin", "--", ref, cwd=self.path)
            found, cause = repository.commit_of("FETCH_HEAD"), "It is no commit."
        except GitError as error:  # only git itself understands origin/main, main~2 or a short hash
            found, cause = repository.commit_of(ref), str(error)
        if found is None:
            raise Refused(f"{flag} {ref} is not in the repository. Give a branch, tag or commit that is. ({cause})")
        return found

    def put_away(self) -> str | None:
        """Gives a warning if it had to stay."""
        if not self.path.exists():
            return None
        try:
            if not self._save_work():
                return f"The checkout holds a git repository of its own, and is kept: {self.path}"
            self.path.rename(doomed := self.path.with_name(f"{self.path.name}.{secrets.token_hex(4)}.part"))
        except (GitError, OSError) as error:
            return f"The checkout could not be put away, and is kept at {self.path}: {error}"
        remove_folder(doomed)
        return None

    def _save_work(self) -> bool:
        repository = _repository_at(self.path)
        if (head := repository.commit_of("HEAD")) is None:
            raise GitError("Its HEAD is no commit.")
        with scratch_git(repository, self.path) as git:
            git("read-tree", head)
            content, is_whole = snapshot_of(self.path, git)
        for stale in (_STATE, _UNCOMMITTED):
            repository.delete_ref(stale)
        if content != repository.git("rev-parse", f"{head}^{{tree}}"):
            repository.set_ref(_UNCOMMITTED, repository.commit(content, head, "Uncommitted work\n"))
        if not repository.git("rev-list", "--max-count=1", head, *_WORK):
            self.bundle.unlink(missing_ok=True)
            return is_whole
        # A bundle leaves out each ref whose commit the remote has, so they are all listed in one that it has not.
        refs = repository.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/perdure")
        branch = repository.git("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) or "HEAD"
        repository.set_ref(_STATE, repository.commit(content, head, f"{branch}\n\n{refs}\n"))
        repository.git("bundle", "create", "--quiet", str(self.bundle), *_WORK)
        return is_whole

    def _restore(self, repository: Repository) -> None:
        repository.git("fetch", "--quiet", str(self.bundle), "+refs/*:refs/*")
        branch, _, refs = repository.git("log", "--no-show-signature", "-1", "--format=%B", _STATE).partition("\n\n")
        for commit, ref in (line.split(" ") for line in refs.splitlines()):
            if repository.commit_of(commit):
                repository.set_ref(ref, commit)
        _with_remote("checkout", "--quiet", "--detach", _STATE, cwd=repository.root)
        repository.git("reset", "--quiet", "HEAD^")
        if branch != "HEAD":
            repository.git("symbolic-ref", "HEAD", branch)


def _repository_at(path: Path) -> Repository:
    return Repository(path, path / ".git", path / ".git")


def _with_remote(*arguments: str, cwd: Path) -> str:
    """With the worker's own credentials, and no transport that runs a command."""
    access = {name: os.environ[name] for name in _ACCESS_VARIABLES if name in os.environ}
    limits = {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", "GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    return run_git(*arguments, cwd=cwd, env=access | limits, may_prompt=True)
