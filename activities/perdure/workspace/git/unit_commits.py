"""The trailers that mark a commit as a unit's, and which migration it belongs to."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from perdure.common.values import digest
from perdure.workspace.git.repository import Repository

_TRAILERS = re.compile(
    r"^(?:Perdure-Key: (.*)\n)?Perdure-Run: (.*)(?:\nPerdure-Migration: (\w+)(?:\nPerdure-Merge: (\w+))?)?$", re.M
)
_PLAIN_KEY = re.compile(r"[^\"\s\x00-\x1f]([^\x00-\x1f\x85\u2028\u2029]*[^\s\x00-\x1f])?")
_ENDS_IN_TRAILER = re.compile(r"\n\n(([\w-]+-by|Perdure-\w+): .+\n?)+\Z", re.I)
_LANDED = re.compile(r"^Perdure-Landed: ([0-9a-f]{40,64})\s*\Z", re.M)
_PART = re.compile(r"^Perdure-Part: (\S+) (\w+)\r?$", re.M)
_FIELDS = ("%H", "%T", "%P", "%an", "%ae", "%ad", "%s", "%B", "%ct")


@dataclass(frozen=True)
class Mark:
    """One set of perdure's trailers. A commit has several if a person has squashed units together."""

    key: str | None
    run_id: str
    migration: str | None
    """The id of the migration. Version 0.1 wrote none."""
    merge: str | None
    """The id of the merge, which a rebase or a squash keeps. Version 0.1 wrote none."""


@dataclass(frozen=True)
class Commit:
    id: str
    content: str
    parents: tuple[str, ...]
    author: tuple[str, ...]
    """The name, the address and the date."""
    subject: str
    message: str
    made_at: int
    """When this commit was made, in seconds. For a copy, that is later than when it was written."""

    @property
    def written_at(self) -> int:
        return int(self.author[2].partition(" ")[0] or 0)

    @property
    def landed(self) -> str | None:
        """For the empty commit of a unit that has landed upstream, the commit that had its change."""
        return found[1] if (found := _LANDED.search(self.message)) else None

    @property
    def parts(self) -> dict[str, set[str]]:
        """The branches for which `perdure.pick` made this copy, with the ids of its changes. A squash has several."""
        parts: dict[str, set[str]] = {}
        for branch, change in _PART.findall(self.message):
            parts.setdefault(branch, set()).add(change)
        return parts

    @property
    def marks(self) -> list[Mark]:
        rows = _TRAILERS.findall(self.message)
        found = [Mark(_key_in(key), run, migration or None, merge or None) for key, run, migration, merge in rows]
        return [mark for mark in found[:-1] if mark.migration] + found[-1:]  # 0.1 let a message imitate trailers

    @property
    def fingerprints(self) -> set[str]:
        """What a copy of this commit shares with it, after a rebase, a cherry-pick or a squash."""
        return {mark.merge for mark in self.marks if mark.merge} or {
            digest((self.author, self.subject, self.marks))[:12]
        }


@dataclass(frozen=True)
class Migration:
    id: str
    early_runs: frozenset[str]
    """The runs of version 0.1 that worked on it, whose commits name no migration."""

    def owns(self, mark: Mark) -> bool:
        return mark.migration == self.id if mark.migration else mark.run_id in self.early_runs

    def keys_of(self, commit: Commit) -> list[str]:
        return [mark.key for mark in commit.marks if mark.key is not None and self.owns(mark)]

    def units_in(self, commits: Iterable[Commit]) -> dict[str, list[Commit]]:
        """Returns the commits of each key."""
        units: dict[str, list[Commit]] = {}
        for commit in commits:
            for key in dict.fromkeys(self.keys_of(commit)):
                units.setdefault(key, []).append(commit)
        return units


def fingerprints_of(commits: Iterable[Commit]) -> set[str]:
    return {fingerprint for commit in commits for fingerprint in commit.fingerprints}


def message_for(text: str, mark: Mark) -> str:
    message = without_trailers(text) or "The work of one tree"
    trailers = {"Run": " ".join(mark.run_id.split()), "Migration": mark.migration, "Merge": mark.merge}
    if mark.key is not None:
        trailers = {"Key": mark.key if _PLAIN_KEY.fullmatch(mark.key) else json.dumps(mark.key)} | trailers
    for name, value in trailers.items():
        message = with_trailer(message, name, str(value))
    return message


def without_trailers(text: str) -> str:
    """Indents the lines of a script's text that could pass for perdure's trailers, or for a revert."""
    return re.sub(r"^(?=Perdure-|This reverts commit )", " ", text.replace("\0", "").strip(), flags=re.M)


def with_trailer(message: str, name: str, value: str) -> str:
    text = message.rstrip("\n")
    gap = "\n" if _ENDS_IN_TRAILER.search(text) else "\n\n"  # git reads only the last paragraph for trailers
    return f"{text}{gap}Perdure-{name}: {value}\n"


def read_commits(repository: Repository, *revisions: str, stdin: str = "") -> list[Commit]:
    """Returns the commits that `git log` would list, oldest first."""
    options = "--no-show-signature --topo-order --reverse --date=raw --encoding=UTF-8 -z"
    layout = f"--format={'%x00'.join(_FIELDS)}"
    fields = repository.git("log", *options.split(), layout, *revisions, "--", stdin=stdin).split("\0")
    rows = (fields[start : start + len(_FIELDS)] for start in range(0, len(fields) - 1, len(_FIELDS)))
    return [
        Commit(row[0], row[1], tuple(row[2].split()), tuple(row[3:6]), row[6], row[7], int(row[8] or 0)) for row in rows
    ]


def _key_in(written: str) -> str | None:
    try:
        return str(json.loads(written)) if written.startswith('"') else written or None
    except ValueError:  # a person has edited it
        return written
