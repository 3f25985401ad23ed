"""Resolves names to commits, and refuses ambiguous ones.

git prefers a tag to a branch of the same name, which would let a pull request choose its own reviewer.
"""

import re
from collections.abc import Collection

from perdure.common.errors import Refused
from perdure.workspace.git.repository import Repository


def full_names(name: str) -> list[str]:
    if name == "HEAD" or name.startswith("refs/"):
        return [name]
    return [f"refs/{folder}{name}" for folder in ("", "heads/", "tags/", "remotes/")]


def only_meaning(flag: str, name: str, repository: Repository, refs: Collection[str]) -> str | None:
    """Returns the one ref or commit that a name means, or None. Raises Refused if the name is ambiguous.

    `refs` are the existing refs that the name could mean.
    """
    if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", name):
        return name
    objects = (
        repository.git("rev-parse", f"--disambiguate={name}").split() if re.fullmatch(r"[0-9a-f]{7,}", name) else []
    )
    if len(meanings := [*refs, *filter(repository.commit_of, objects)]) > 1:
        raise Refused(f"{flag} {name} could be {' or '.join(meanings)}. Give the one that you mean, in full.")
    return next(iter(meanings), None)


def local_commit(flag: str, revision: str, repository: Repository) -> str | None:
    name, steps = re.split(r"(?=[~^]|@\{|$)", revision, maxsplit=1)
    refs = [ref for ref in full_names(name) if repository.git("show-ref", "--verify", ref, ok=(0, 1, 128))]
    meant = only_meaning(flag, name, repository, refs)
    return meant and repository.commit_of(meant + steps)
