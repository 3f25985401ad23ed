"""Applies one change on top of another, without touching any file."""

import re
from dataclasses import dataclass, field
from functools import partial

from perdure.workspace.git.repository import INERT, GitError, Repository
from perdure.workspace.git.unit_commits import Commit

_NOBODY = "perdure", "perdure@localhost", "@1 +0000"


@dataclass(frozen=True)
class Merged:
    content: str
    """A git tree, with markers in it if there are conflicts."""
    conflicts: tuple[str, ...]
    notes: str
    """git's messages about the conflicts. Some kinds of conflict leave no markers."""
    sides: dict[str, dict[int, tuple[str, str]]] = field(default_factory=dict)
    """The mode and object of each conflicted path, by git's stage number."""


def apply_change(repository: Repository, onto: str, base: str, work: str) -> Merged:
    """Applies what `work` changes from its ancestor `base`."""
    # `--merge-base` needs git 2.40, so the target is given `base` as its parent instead.
    make = partial(repository.commit, is_internal=True, author=_NOBODY, made_at=1)  # its id shows in markers
    ours = onto if onto == base else make(f"{onto}^{{tree}}", [base], "The branch\n")
    return merge_commits(repository, ours, work)


def merge_commits(repository: Repository, ours: str, work: str) -> Merged:
    """git's own driver replaces the user's, which are programs."""
    drivers = {
        key: "git merge-file %A %O %B"
        for _, key, _ in repository.configuration
        if re.fullmatch(r"merge\..+\.driver", key)
    }
    settings = INERT | drivers | {"merge.renormalize": "false"}
    merge_tree = partial(repository.git, "merge-tree", "--write-tree", settings=settings, ok=(0, 1))
    try:
        said = merge_tree("--no-messages", "-z", ours, work)
    except GitError as error:
        raise GitError(f"{error}\nMerging needs git 2.38 or newer, and room on the disk.") from None
    content, *entries = filter(None, said.split("\0"))
    sides: dict[str, dict[int, tuple[str, str]]] = {}
    for details, _, path in (entry.partition("\t") for entry in entries):
        mode, target, stage = details.split()
        sides.setdefault(path, {})[int(stage)] = mode, target
    lines = merge_tree(ours, work).splitlines() if sides else []
    notes = [
        f"The branch is {ours}, and the worktree was {work}.",
        *(line for line in lines if line.startswith(("CONFLICT", "warning"))),
    ]
    return Merged(content, tuple(sides), "\n".join(notes), sides)


def cherry_pick(repository: Repository, commit: Commit, onto: str) -> str | None:
    """Returns a copy of a commit on top of another, with its author and message, or None if it conflicts there."""
    if commit.parents[0] == onto:
        return commit.id
    if (merged := apply_change(repository, onto, commit.parents[0], commit.id)).conflicts:
        return None
    return repository.commit(merged.content, [onto, *commit.parents[1:]], commit.message, author=commit.author)
