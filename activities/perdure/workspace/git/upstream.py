"""The branch that a migration follows, and what of the migration has landed in it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from perdure.common.errors import Refused
from perdure.common.values import digest
from perdure.model.calls import CallFailed
from perdure.workspace.git.branch import RunBranch
from perdure.workspace.git.merging import apply_change
from perdure.workspace.git.repository import Repository
from perdure.workspace.git.revisions import local_commit
from perdure.workspace.git.unit_commits import Commit, read_commits

_MOST_PROBES = 30
_EDIT = re.compile(r"^(?!--- |\+\+\+ )[-+].*", re.M)


@dataclass(frozen=True)
class UpstreamName:
    revision: str
    remote: str | None = None
    branch: str | None = None
    """Its name on the remote."""

    def commit_in(self, repository: Repository) -> str:
        try:
            commit = local_commit("The upstream", self.revision, repository)
        except Refused as refused:
            raise CallFailed("no_upstream", str(refused)) from None
        if not commit:
            raise CallFailed("no_upstream", f"There is no {self.revision}. Give a branch, such as origin/main.")
        return commit


def upstream_name(branch: RunBranch, given: str) -> UpstreamName:
    name, git = given.removeprefix("refs/remotes/"), branch.repository.git
    if "\0" in name or name.startswith("-") or name.removeprefix("refs/heads/") == branch.name:
        raise CallFailed("no_upstream", f"{given!r} cannot be the upstream. Give a branch, such as origin/main.")
    for remote in sorted(git("remote").splitlines(), key=len, reverse=True):
        ref = f"refs/remotes/{name}"
        if name.startswith(f"{remote}/") and git("check-ref-format", "--normalize", ref, ok=(0, 1)) == ref:
            ref = git("symbolic-ref", "--quiet", ref, ok=(0, 1, 128)) or ref
            return UpstreamName(ref, remote, ref.removeprefix(f"refs/remotes/{remote}/"))
    return UpstreamName(given)


def changed_paths(repository: Repository, commit: Commit) -> list[str]:
    listed = repository.git("diff-tree", "-r", "-z", "--name-only", "--no-commit-id", *commit.parents[:1], commit.id)
    return [path for path in listed.split("\0") if path]


def change_ids(repository: Repository, commits: Sequence[Commit]) -> dict[str, str]:
    """Returns an id for each commit, which lasts through a rebase but not through an amendment of its lines."""
    options = "--stdin --always -r -p -U0 -M --no-ext-diff --no-textconv --diff-merges=first-parent --format=%x00%H"
    listed = "".join(f"{commit.id}\n" for commit in commits)
    patches = re.split(r"^\0([0-9a-f]+)$", repository.git("diff-tree", *options.split(), stdin=listed), flags=re.M)
    edits = {commit: _EDIT.findall(patch) for commit, patch in zip(patches[1::2], patches[2::2], strict=True)}
    return {
        # A person may make two commits in one second, with one subject.
        each.id: digest((sorted(each.fingerprints), edits[each.id], each.marks or changed_paths(repository, each)))[:12]
        for each in commits
    }


class Landings:
    """Finds the changes that a commit's history has taken in since the migration began, in whatever form."""

    def __init__(self, branch: RunBranch, commit: str) -> None:
        self._branch, self._repository, self._commit = branch, branch.repository, commit
        self._since = f"^{branch.start()}"
        self._taken: dict[str, bool] = {}

    def has(self, commit: Commit, changes: Collection[str]) -> bool:
        """Whether it has the commit itself, or a trailer that names one of these changes, as a part's squash may."""
        return not self._known.isdisjoint([commit.id, *changes])

    def took(self, commit: Commit, changes: Collection[str]) -> bool:
        """Whether it once held a change, as it is or as it was mended in a part. Later commits may have altered it."""
        parts = {part for copy in self.copies for part, held in copy.parts.items() if held & set(changes)}
        refs = [f"refs/{folder}/{part}" for part in parts for folder in ("heads", "remotes/*")]
        tips = self._repository.git("for-each-ref", "--format=%(objectname)", *refs).split() if refs else []
        return any(
            self._holds(each, commit.parents[0], commit.id) or any(self._holds_part(each, tip) for tip in tips)
            for each in self._touching(changed_paths(self._repository, commit))
        )

    @cached_property
    def copies(self) -> list[Commit]:
        """Returns the commits on any branch that `perdure.pick` has copied to a part, oldest first."""
        marked = "--grep=^Perdure-Part: ", "--basic-regexp", "--branches", "--remotes", self._commit, self._since
        return sorted(read_commits(self._repository, *marked), key=lambda commit: commit.made_at)

    @cached_property
    def _known(self) -> set[str]:
        commits = read_commits(self._repository, self._commit, self._since)
        return {commit.id for commit in commits}.union(*(held for commit in commits for held in commit.parts.values()))

    def _touching(self, paths: list[str]) -> list[str]:
        """Returns the oldest commits that change any of these paths."""
        listed = "\n".join([self._commit, self._since, "--", *(path for path in paths if "\n" not in path), ""])
        env = {"GIT_LITERAL_PATHSPECS": "1"}
        found = self._repository.git("rev-list", "--first-parent", "--reverse", "--stdin", stdin=listed, env=env)
        return found.split()[:_MOST_PROBES]

    def _holds_part(self, commit: str, tip: str) -> bool:
        if (pair := commit + tip) not in self._taken:
            base = self._repository.git("merge-base", commit, tip, ok=(0, 1))
            self._taken[pair] = base == tip or (bool(base) and self._holds(commit, base, tip))
        return self._taken[pair]

    def _holds(self, commit: str, base: str, work: str) -> bool:
        merged = apply_change(self._repository, commit, base, work)
        return not merged.conflicts and merged.content == self._repository.git("rev-parse", f"{commit}^{{tree}}")
