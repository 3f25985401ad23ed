"""The run's branch. The engine advances a private ref, and the branch follows whenever that is safe."""

import json
import re
from dataclasses import dataclass, field
from functools import partial

from perdure.common.errors import Refused
from perdure.workspace.git.repository import INERT, GitError, Repository

_TRAILERS = re.compile(r"\n\n(?:Perdure-Key: (.*)\n)?Perdure-Run: .*\n*\Z")
_PLAIN_KEY = re.compile(r"[^\"\s\x00-\x1f]([^\x00-\x1f\x85\u2028\u2029]*[^\s\x00-\x1f])?")


@dataclass(frozen=True)
class Merged:
    content: str
    """A git tree, with markers in it if there are conflicts."""
    conflicts: tuple[str, ...]
    notes: str
    """git's messages about the conflicts. Some kinds of conflict leave no markers."""
    sides: dict[str, dict[int, tuple[str, str]]] = field(default_factory=dict)
    """The mode and object of each conflicted path, by git's stage number."""


@dataclass(frozen=True)
class RunBranch:
    repository: Repository
    name: str
    base: str

    @property
    def ref(self) -> str:
        return f"refs/perdure/heads/{self.name}"

    @property
    def _public(self) -> str:
        return f"refs/heads/{self.name}"

    @property
    def _root(self) -> str:
        """Returns the ref that marks where the branch began, which may be before a later run's base commit."""
        return f"refs/perdure/roots/{self.name}"

    def tip(self) -> str:
        return self.repository.commit_of(self.ref) or self.base

    def claim(self) -> None:
        """Claims the branch for a new run. Raises Refused if the name is invalid or perdure did not make the branch."""
        git, name = self.repository.git, self.name
        if (
            name.startswith("-")
            or name == "HEAD"
            or "\0" in name
            or git("check-ref-format", "--normalize", self._public, ok=(0, 1)) != self._public
        ):
            raise Refused(f"{name!r} cannot be the name of a branch. Give another with --branch.")
        for other in git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").splitlines():
            if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
                raise Refused(f"git cannot have a branch {name} beside the branch {other}. Give another with --branch.")
        public, private = self.repository.commit_of(self._public), self.repository.commit_of(self.ref)
        if public and not (private and self._is_ancestor(public, private)):
            raise Refused(
                f"The branch {name} already exists, with commits that perdure did not make. Give another with --branch."
            )
        if private and not public:  # the user deleted the branch, to start again
            self.repository.delete_ref(self.ref)

    def keys(self) -> list[str]:
        if self.repository.commit_of(self.ref) is None:
            return []
        messages = self.repository.git(
            "log",
            "--no-show-signature",
            "-z",
            "--format=%B",
            "--first-parent",
            "--reverse",
            f"{self._root}..{self.ref}",
        )
        written = (found[1] for message in messages.split("\0") if (found := _TRAILERS.search(message)) and found[1])
        return list(dict.fromkeys(json.loads(key) if key.startswith('"') else key for key in written))

    def holds(self, commit: str) -> bool:
        return self.repository.commit_of(commit) is not None and self._is_ancestor(commit, self.tip())

    def merge(self, onto: str, work: str) -> Merged:
        """Merges two commits without touching files. git's own driver replaces the user's, which are programs."""
        drivers = {
            key: "git merge-file %A %O %B"
            for _, key, _ in self.repository.configuration
            if re.fullmatch(r"merge\..+\.driver", key)
        }
        settings = INERT | drivers | {"merge.renormalize": "false"}
        merge_tree = partial(self.repository.git, "merge-tree", "--write-tree", settings=settings, ok=(0, 1))
        try:
            said = merge_tree("--no-messages", "-z", onto, work)
        except GitError as error:
            raise GitError(f"{error}\nMerging needs git 2.38 or newer, and room on the disk.") from None
        content, *entries = filter(None, said.split("\0"))
        sides: dict[str, dict[int, tuple[str, str]]] = {}
        for details, _, path in (entry.partition("\t") for entry in entries):
            mode, target, stage = details.split()
            sides.setdefault(path, {})[int(stage)] = mode, target
        lines = merge_tree(onto, work).splitlines() if sides else []
        notes = [
            f"The branch is {onto}, and the worktree was {work}.",
            *(line for line in lines if line.startswith(("CONFLICT", "warning"))),
        ]
        return Merged(content, tuple(sides), "\n".join(notes), sides)

    def commit(self, content: str, parent: str, message: str, key: str | None, run_id: str) -> str:
        trailer = "" if key is None else f"Perdure-Key: {key if _PLAIN_KEY.fullmatch(key) else json.dumps(key)}\n"
        text = message.replace("\0", "").strip() or "Merge a worktree"
        return self.repository.commit(
            content, [parent], f"{text}\n\n{trailer}Perdure-Run: {' '.join(run_id.split())}\n"
        )

    def advance(self, old: str, new: str) -> bool:
        """Moves the private ref from `old` to `new`. Returns False if something else moved it first."""
        if is_first := self.repository.commit_of(self.ref) is None:
            self.repository.set_ref(self._root, old)
        try:
            self.repository.set_ref(self.ref, new, "" if is_first else old)
        except GitError:
            if self.tip() == old:
                raise
            return False
        return True

    def publish(self) -> str | None:
        """Moves the branch to the private ref. Returns a warning if it could not be moved."""
        tip, public = self.repository.commit_of(self.ref), self.repository.commit_of(self._public)
        if tip is None or tip == public:
            return None
        if public and not self._is_ancestor(public, tip):
            return f"{self.name} has commits that the run did not make, so it was not moved. Take the rest: git merge {self.ref}"
        self.repository.unlock(self._public)
        try:
            self.repository.git("branch", "--force", "--no-track", self.name, tip)  # this also refuses during a rebase
        except GitError as error:
            if "cannot force update" not in str(error).lower():
                raise
            return (
                f"{self.name} is checked out, so it was not moved. Bring it up to date: git merge --ff-only {self.ref}"
            )
        return None

    def _is_ancestor(self, commit: str, of: str) -> bool:
        return self.repository.git("merge-base", commit, of, ok=(0, 1)) == commit
