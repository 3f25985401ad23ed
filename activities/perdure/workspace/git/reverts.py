"""Finds the commits that a person has reverted, from the messages that `git revert` writes."""

import re
from collections.abc import Sequence

from perdure.workspace.git.merging import apply_change
from perdure.workspace.git.repository import Repository
from perdure.workspace.git.unit_commits import Commit, read_commits

_REVERTED = re.compile(r"^This reverts commit ([0-9a-f]{4,64})", re.M)


def in_effect(repository: Repository, commits: Sequence[Commit]) -> list[Commit]:
    """Returns the commits that are no reverts, and have not been reverted. A revert can be reverted in turn."""
    return without_reverted(commits, reverts_in(repository, commits))


def without_reverted(commits: Sequence[Commit], reverts: dict[str, set[str]]) -> list[Commit]:
    undone = set[str]()
    for revert, targets in reversed(reverts.items()):
        if revert not in undone:
            undone |= targets
    return [commit for commit in commits if commit.id not in undone and commit.id not in reverts]


def reverts_in(repository: Repository, commits: Sequence[Commit]) -> dict[str, set[str]]:
    """Returns the id of each revert, oldest first, with the ids of the commits that it reverts."""
    found: dict[str, set[str]] = {}
    for index, commit in enumerate(commits):
        for named in _REVERTED.findall(commit.message):
            if targets := _targets(repository, commit, named, commits[:index]):
                found.setdefault(commit.id, set()).update(target.id for target in targets)
    return found


def exact_reverts_in(repository: Repository, commits: Sequence[Commit]) -> dict[str, set[str]]:
    """Like `reverts_in`, without those that a person has given other changes too."""

    def is_exact(revert: Commit, targets: set[str]) -> bool:
        head = revert.id
        for target in (commit for commit in commits if commit.id in targets):
            if (merged := apply_change(repository, head, target.parents[0], target.id)).conflicts:
                return False
            head = repository.commit(merged.content, [head], "Reapplied\n", is_internal=True)
        return len(set(repository.git("rev-parse", f"{head}^{{tree}}", f"{revert.id}^^{{tree}}").split())) == 1

    reverts = reverts_in(repository, commits)
    return {each.id: reverts[each.id] for each in commits if each.id in reverts and is_exact(each, reverts[each.id])}


def _targets(repository: Repository, revert: Commit, named: str, earlier: Sequence[Commit]) -> list[Commit]:
    if targets := [commit for commit in earlier if commit.id.startswith(named)]:
        return targets
    # After a rebase, the message names a commit that has been replaced by a copy.
    if original := repository.commit_of(named):
        wanted = read_commits(repository, "--no-walk", original)[0].fingerprints
        return [commit for commit in earlier if wanted & commit.fingerprints][-1:]
    # A clone lacks the original, so only the subject is left. Units may share one, and then their files decide.
    quoted = revert.subject.replace('Reapply "', 'Revert "Revert "', 1) + '"' * revert.subject.startswith("Reapply")
    namesakes = [commit for commit in reversed(earlier) if quoted == f'Revert "{commit.subject}"']
    paths = _paths(repository, revert) if namesakes[1:] else None
    return next(([commit] for commit in namesakes if paths and _paths(repository, commit) == paths), namesakes[:1])


def _paths(repository: Repository, commit: Commit) -> str:
    return repository.git("diff-tree", "-r", "--no-commit-id", "--no-renames", "--name-only", commit.id)
