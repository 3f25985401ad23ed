"""Reads JUnit reports, and finds the tests that are worse off in one than in another."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from perdure.common.text import size_in_words
from perdure.common.values import JsonObject
from perdure.workspace.git.repository import is_plain

Result = Literal["passed", "failed", "skipped"]
_MOST_BYTES = 256 << 20
_BEST_FIRST: tuple[Result, ...] = ("passed", "failed", "skipped")


class Case(NamedTuple):
    group: str
    """The test's class or suite, which often holds the name of its file."""
    name: str
    result: Result


@dataclass(frozen=True)
class Report:
    cases: tuple[Case, ...] = ()
    error: str | None = None
    """Why there is no report."""

    def counts(self) -> JsonObject:
        found = Counter(case.result for case in self.cases)
        return {**{result: found[result] for result in _BEST_FIRST}, "error": self.error}


def remove_reports(folder: Path, pattern: str) -> None:
    """Deletes older reports, so that a command that writes none cannot pass for one that did."""
    for file in _files(folder, pattern):
        file.unlink()


def read_report(folder: Path, pattern: str) -> Report:
    cases: list[Case] = []
    if not (files := _files(folder, pattern)):
        return Report(error=f"The command did not write {pattern}.")
    for file in files:
        name = file.relative_to(folder)
        if file.stat().st_size > _MOST_BYTES:
            return Report(error=f"{name} is larger than the limit of {size_in_words(_MOST_BYTES)}.")
        try:
            cases += _cases_in(ElementTree.parse(file).getroot(), "")
        except (ElementTree.ParseError, LookupError, ValueError, RecursionError) as error:
            return Report(error=f"{name} is not well-formed XML: {error}.")
    return Report(tuple(cases), None if cases else f"{pattern} lists no <testcase>.")


def regressions(before: Report, after: Report, renames: Mapping[str, str]) -> list[str]:
    """Describes each test that newly fails, is newly skipped, or has vanished. `renames` maps old paths to new."""
    if after.error:
        return [after.error]

    def renamed(text: str) -> str:
        for old, new in renames.items():
            text = text.replace(old, new).replace(os.path.basename(old), os.path.basename(new))
        return text

    # Tests are matched by group and name, and those that are left by name alone, since their file may have moved.
    pairs, gone, new = _pair(list(before.cases), list(after.cases), by_group=True)
    moved, gone, new = _pair([case._replace(name=renamed(case.name)) for case in gone], new, by_group=False)
    worse = [now for was, now in (*pairs, *moved) if now.result not in ("passed", was.result)]
    worse += [case for case in new if case.result == "failed"]
    found = [(case, "fails" if case.result == "failed" else "is skipped") for case in worse]
    return [
        f"{case.group} {case.name} {what}".strip() for case, what in (*found, *((each, "is gone") for each in gone))
    ]


def _pair(
    old: list[Case], new: list[Case], *, by_group: bool
) -> tuple[list[tuple[Case, Case]], list[Case], list[Case]]:
    """Returns the pairs, and the old and new cases that are left. Namesakes are paired in the order of their results."""
    waiting: dict[tuple[str, str], list[Case]] = {}
    for case in sorted(new, key=lambda case: _BEST_FIRST.index(case.result), reverse=True):
        waiting.setdefault((case.group * by_group, case.name), []).append(case)
    pairs, gone = [], []
    for case in sorted(old, key=lambda case: _BEST_FIRST.index(case.result)):
        if namesakes := waiting.get((case.group * by_group, case.name)):
            pairs.append((case, namesakes.pop()))
        else:
            gone.append(case)
    return pairs, gone, [case for cases in waiting.values() for case in cases]


def _cases_in(element: ElementTree.Element, suite: str) -> Iterator[Case]:
    if _tag(element) == "testcase":
        tags = set(map(_tag, element))
        result: Result = "skipped" if "skipped" in tags else "failed" if tags & {"failure", "error"} else "passed"
        yield Case(element.get("classname") or suite, element.get("name", ""), result)
    for child in element:
        yield from _cases_in(child, element.get("name", suite))


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _files(folder: Path, pattern: str) -> list[Path]:
    """Leaves out links, since the engine reads outside the sandbox."""
    return [file for file in sorted(folder.glob(pattern)) if is_plain(file) and file.is_file()]
