"""Reads JUnit reports, and finds the tests that are worse off in one than in another."""

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from perdure.common.text import size_in_words
from perdure.common.values import JsonObject
from perdure.workspace.git.repository import is_plain

Result = Literal["passed", "failed", "skipped"]
_MOST_BYTES = 256 << 20
_BEST_FIRST: tuple[Result, ...] = ("passed", "failed", "skipped")
_SCRIPT = re.compile(r"\S*\.[cm]?[jt]sx?|/.*\.[cm]?[jt]sx?")
_BRACES = re.compile(r"\{([^{}]*)\}")


class Case(NamedTuple):
    group: str
    """The test's class or suite, which often holds the name of its file."""
    name: str
    suites: tuple[str, ...]
    """The suites around it. Node gives every test the same class, so only these tell its namesakes apart."""
    result: Result

    @property
    def place(self) -> Hashable:
        return self.group, self.name, self.suites

    @property
    def is_broken_file(self) -> bool:
        """Whether it stands for a whole file that did not load, as pytest and Node report one."""
        return self.result == "failed" and (not self.group or bool(_SCRIPT.fullmatch(self.name)))


@dataclass(frozen=True)
class Report:
    cases: tuple[Case, ...] = ()
    error: str | None = None
    """Why there is no report."""

    def counts(self) -> JsonObject:
        found = Counter(case.result for case in self.cases)
        return {**{result: found[result] for result in _BEST_FIRST}, "error": self.error}

    def tolerating(self, before: "Report") -> "Report":
        """Returns this report with the failures of an earlier one, since a test that passes once may be flaky."""
        owed = Counter(case.place for case in before.cases if case.result == "failed")
        owed.subtract(case.place for case in self.cases if case.result == "failed")
        cases = []
        for case in self.cases:
            is_owed = case.result == "passed" and owed[case.place] > 0
            owed[case.place] -= is_owed
            cases.append(case._replace(result="failed") if is_owed else case)
        return replace(self, cases=tuple(cases))


def matching_files(folder: Path, pattern: str) -> dict[Path, int]:
    """Returns the time at which each file last changed. Links are left out, as the engine reads outside the sandbox."""
    found = sorted({file for each in _expanded(pattern) for file in folder.glob(each)})
    return {file: file.stat().st_ctime_ns for file in found if is_plain(file) and file.is_file()}


def take_report(folder: Path, pattern: str, before: Mapping[Path, int]) -> Report:
    """Reads the files that have been written since `before`, and deletes the new ones so that no merge takes them."""
    written = [file for file, changed in matching_files(folder, pattern).items() if before.get(file) != changed]
    report = _read(folder, pattern, written)
    for file in set(written) - before.keys():
        file.unlink()
    return report


def _read(folder: Path, pattern: str, files: list[Path]) -> Report:
    cases: list[Case] = []
    if not files:
        return Report(error=f"The command did not write {pattern}.")
    for file in files:
        name = file.relative_to(folder)
        if file.stat().st_size > _MOST_BYTES:
            return Report(error=f"{name} is larger than the limit of {size_in_words(_MOST_BYTES)}.")
        try:
            cases += _cases_in(ElementTree.parse(file).getroot(), ())
        except (ElementTree.ParseError, LookupError, ValueError, RecursionError) as error:
            return Report(error=f"{name} is not well-formed XML: {error}.")
    return Report(tuple(cases), None if cases else f"{pattern} lists no <testcase>.")


def regressions(before: Report, after: Report, renames: Mapping[str, str]) -> list[str]:
    """Describes each test that newly fails, is newly skipped, or has vanished. `renames` maps old paths to new."""
    if after.error:
        return [after.error]

    modules = {_module(old): _module(new) for old, new in renames.items()}

    def renamed(case: Case) -> str:
        text = modules.get(case.name, case.name)
        for old, new in renames.items():
            text = text.replace(old, new) if old in text else text.replace(os.path.basename(old), os.path.basename(new))
        return text

    # Tests are matched by their place, and those that are left by name alone, since their file may have moved.
    kept, gone, new = _pair(before.cases, after.cases, lambda case: case.place, lambda case: case.place)
    moved, gone, new = _pair(gone, new, lambda case: case.name, lambda case: case.name)
    retitled, gone, new = _pair(gone, new, renamed, lambda case: case.name)
    if new:  # the tests of a file that has been fixed take its place
        gone = [case for case in gone if not case.is_broken_file]
    worse = [now for was, now in (*kept, *moved, *retitled) if now.result not in ("passed", was.result)]
    worse += [case for case in new if case.result == "failed"]
    found = [(case, "fails" if case.result == "failed" else "is skipped") for case in worse]
    return [
        f"{case.group} {case.name} {what}".strip() for case, what in (*found, *((each, "is gone") for each in gone))
    ]


def _pair(
    old: Iterable[Case], new: Iterable[Case], old_key: Callable[[Case], Hashable], new_key: Callable[[Case], Hashable]
) -> tuple[list[tuple[Case, Case]], list[Case], list[Case]]:
    """Returns the pairs, and the old and new cases that are left. Namesakes are paired in the order of their results."""
    waiting: dict[Hashable, list[Case]] = {}
    for case in sorted(new, key=lambda case: _BEST_FIRST.index(case.result), reverse=True):
        waiting.setdefault(new_key(case), []).append(case)
    pairs, gone = [], []
    for case in sorted(old, key=lambda case: _BEST_FIRST.index(case.result)):
        if namesakes := waiting.get(old_key(case)):
            pairs.append((case, namesakes.pop()))
        else:
            gone.append(case)
    return pairs, gone, [case for cases in waiting.values() for case in cases]


def _cases_in(element: ElementTree.Element, suites: tuple[str, ...]) -> Iterator[Case]:
    name = element.get("name", "")
    if _tag(element) == "testcase":
        tags = set(map(_tag, element))
        is_skipped = "skipped" in tags or element.get("status") in ("notrun", "disabled", "skipped")
        result: Result = "skipped" if is_skipped else "failed" if tags & {"failure", "error"} else "passed"
        yield Case(element.get("classname", suites[-1] if suites else "test"), name, suites, result)
    for child in element:
        yield from _cases_in(child, (*suites, name) if name else suites)


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _module(path: str) -> str:
    return os.path.splitext(path)[0].replace("/", ".")


def _expanded(pattern: str) -> list[str]:
    if not (found := _BRACES.search(pattern)):
        return [re.sub(r"(?<=[^/*])\*{2,}|\*{2,}(?=[^/*])", "*", pattern)]  # as in git, `**` must stand alone
    choices = (pattern[: found.start()] + choice + pattern[found.end() :] for choice in found[1].split(","))
    return [each for choice in choices for each in _expanded(choice) if each[0] != "/" and ".." not in each.split("/")]
