"""The trailers that mark a commit as a unit's, and the rules by which a history says which units are done."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from perdure.workspace.git.repository import Repository

_TRAILERS = re.compile(r"^(?:Perdure-Key: (.*)\n)?Perdure-Run: (.*)(?:\nPerdure-Migration: (\w+))?$", re.M)
_PLAIN_KEY = re.compile(r"[^\"\s\x00-\x1f]([^\x00-\x1f\x85\u2028\u2029]*[^\s\x00-\x1f])?")
_ENDS_IN_TRAILER = re.compile(r"\n\n([\w-]+-by: .+\n?)+\Z", re.I)
_REVERTED = re.compile(r"^This reverts commit ([0-9a-f]{4,64})", re.M)
_FIELDS = ("%H", "%T", "%P", "%an", "%ae", "%ad", "%s", "%B")


@dataclass(frozen=True)
class Mark:
    """One set of perdure's trailers. A commit has several if a person has squashed units together."""

    key: str | None
    run_id: str
    migration: str | None
    """The id of the migration. Version 0.1 wrote none."""


@dataclass(frozen=True)
class Commit:
    id: str
    content: str
    parents: tuple[str, ...]
    author: tuple[str, ...]
    """The name, the address and the date."""
    subject: str
    message: str

    @property
    def marks(self) -> list[Mark]:
        found = [Mark(_key_in(key), run, own or None) for key, run, own in _TRAILERS.findall(self.message)]
        return [mark for mark in found[:-1] if mark.migration] + found[-1:]  # 0.1 let a message imitate trailers

    @property
    def fingerprint(self) -> object:
        """What a rebase keeps of one of perdure's commits."""
        return self.author, self.subject, tuple(self.marks)


def message_for(text: str, mark: Mark) -> str:
    text = re.sub(r"^(?=Perdure-|This reverts commit )", " ", text.replace("\0", "").strip(), flags=re.M)
    trailers = {"Run": " ".join(mark.run_id.split()), "Migration": mark.migration}
    if mark.key is not None:
        trailers = {"Key": mark.key if _PLAIN_KEY.fullmatch(mark.key) else json.dumps(mark.key)} | trailers
    gap = "\n" if _ENDS_IN_TRAILER.search(text) else "\n\n"  # git reads only the last paragraph for trailers
    return (
        (text or "Merge a worktree") + gap + "".join(f"Perdure-{name}: {value}\n" for name, value in trailers.items())
    )


def read_commits(repository: Repository, *revisions: str) -> list[Commit]:
    """Returns the commits that `git log` would list, oldest first."""
    options = "--no-show-signature --topo-order --reverse --date=raw --encoding=UTF-8 -z"
    fields = repository.git("log", *options.split(), f"--format={'%x00'.join(_FIELDS)}", *revisions, "--").split("\0")
    rows = (fields[start : start + len(_FIELDS)] for start in range(0, len(fields) - 1, len(_FIELDS)))
    return [Commit(row[0], row[1], tuple(row[2].split()), tuple(row[3:6]), row[6], row[7]) for row in rows]


def in_effect(commits: Sequence[Commit]) -> list[Commit]:
    """Returns the commits that are no reverts, and have not been reverted. A revert can be reverted in turn."""
    undone: set[str] = set()
    reverts: set[str] = set()
    for index in reversed(range(len(commits))):
        if targets := _reverted_by(commits, index):
            reverts.add(commits[index].id)
            undone |= set() if commits[index].id in undone else targets
    return [commit for commit in commits if commit.id not in undone and commit.id not in reverts]


def keys_of(commit: Commit, migration: str | None) -> list[str]:
    return [mark.key for mark in commit.marks if mark.key is not None and mark.migration in (None, migration)]


def done_units(commits: Iterable[Commit], migration: str | None) -> dict[str, list[Commit]]:
    """Returns the commits of each key, given those that are in effect."""
    done: dict[str, list[Commit]] = {}
    for commit in commits:
        for key in keys_of(commit, migration):
            done.setdefault(key, []).append(commit)
    return done


def _reverted_by(commits: Sequence[Commit], index: int) -> set[str]:
    revert = commits[index]
    if not (named := tuple(_REVERTED.findall(revert.message))):
        return set()
    if targets := {commit.id for commit in commits[:index] if commit.id.startswith(named)}:
        return targets
    # After a rebase the message names a commit that is gone, but still quotes its subject.
    quoted = revert.subject.replace('Reapply "', 'Revert "Revert "', 1) + '"' * revert.subject.startswith("Reapply")
    return set([commit.id for commit in commits[:index] if quoted == f'Revert "{commit.subject}"'][-1:])


def _key_in(written: str) -> str | None:
    try:
        return str(json.loads(written)) if written.startswith('"') else written or None
    except ValueError:  # a person has edited it
        return written
