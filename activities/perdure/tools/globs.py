"""Interprets the globs that Glob and Grep are given.

ripgrep's own --glob is not enough. It matches only from the folder that ripgrep runs in, and a broad glob such as
src/** makes it enter ignored folders.
"""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import regex

from perdure.workspace.sandbox.bounds import Bounds

_MAX_ALTERNATIVES = 256
_MATCH_SECONDS = 1
_WORD = re.compile(r"(?:\\.|\[[^\]\s]*\]|\{(?:[^{}]|\{[^{}]*\})*\}|[^,\s])+")
_BRACES = re.compile(r"(?<!\\)\{([^{}]*)\}")
_TOKEN = re.compile(r"(?<![^/])\*\*/?|\*+|\\.|\[[!^]?[^/][^\]/]*\]|.", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[\\]")
_SPECIFIC_NAME = re.compile(r"(?!.*[\[\\{}])(?:\.?\w.*|.*\w)")


def absolute(bounds: Bounds, base: Path, given: str) -> Path:
    """Returns the absolute form of a path. Links keep their names, unless `..` follows them."""
    path = Path("/")
    for part in (base / os.path.expanduser(given)).parts[1:]:
        path = bounds.resolve(str(path)).parent if part == ".." else path / part
    return path


@dataclass(frozen=True)
class _Glob:
    root: Path
    """The folder or file that holds every match."""
    name: str
    """The glob's last part."""
    pattern: regex.Pattern[str]
    """A regular expression for absolute paths."""
    negated: bool


class Globs:
    """The files that a glob, or a list of globs, selects in a search of `top`."""

    def __init__(self, text: str, bounds: Bounds, top: Path) -> None:
        self._bounds, self._top = bounds, top
        text = text.strip()
        # A space or a comma may be part of a name, so the text is a list only if it matches nothing as one glob.
        words = _WORD.findall(text)
        is_clear = len(words) < 2 or any(word.startswith("!") for word in words)
        readings = [words] if is_clear else [[text], words]
        self._readings = [self._read(reading) for reading in readings]
        wanted = [glob for reading in self._readings for glob in reading if not glob.negated]
        self.roots = sorted({glob.root for glob in wanted})
        """Where to search. Some of these may not exist."""
        names = sorted({glob.name for glob in wanted})
        self.names = names if all(map(_SPECIFIC_NAME.fullmatch, names)) else []
        """Globs of which every wanted file's name matches one, or none if they might let ignored folders in."""

    def select(self, paths: Collection[str]) -> list[str]:
        """Returns the absolute paths that match a glob and no negated glob."""
        for reading in self._readings:
            if selected := [path for path in paths if _is_selected(path, reading)]:
                return selected
        return []

    def _read(self, words: list[str]) -> list[_Glob]:
        if all(word.startswith("!") for word in words):
            words = ["*", *words]
        return [
            glob
            for word in words
            for text in _without_braces(word.removeprefix("!"))
            for glob in self._meanings(text, negated=word.startswith("!"))
        ]

    def _meanings(self, text: str, *, negated: bool) -> Iterator[_Glob]:
        """Yields the glob as it reads from the searched folder, from the working directory and from the root."""
        top, cwd = self._top, self._bounds.cwd
        text = os.path.expanduser(text)
        anchored = "/" in text.rstrip("/") or text in (".", "./", "..", "../")
        parts = [part for part in text.split("/") if part not in ("", ".")]
        fixed = list(takewhile(lambda part: not _WILDCARD.search(part), parts))
        start = top if self._is_folder(top) else top.parent
        if not anchored:
            is_folder = negated or text.endswith("/")
            yield _Glob(top, "*" if is_folder else text, _compiled(start, ["**", *parts], is_folder), negated)
            if not fixed:
                return
        for base in {start, cwd, *([Path("/")] if text.startswith("/") and fixed else [])}:
            prefix, rest = absolute(self._bounds, base, "/".join(fixed)), parts[len(fixed) :]
            is_folder = negated or text.endswith("/") or (not rest and self._is_folder(prefix))
            leaves = (base == start and ".." in fixed) or (base == Path("/") and top == cwd)
            if top.is_relative_to(prefix) and not leaves:
                root = top
            elif prefix.is_relative_to(top) or leaves or base == Path("/"):
                root = prefix
            else:
                continue
            name = "*" if is_folder or not parts else parts[-1]
            yield _Glob(root, name, _compiled(prefix, rest, is_folder), negated)

    def _is_folder(self, path: Path) -> bool:
        try:
            real = self._bounds.resolve(str(path))
            return self._bounds.rule_for(real).access != "hidden" and self._bounds.on_host(real).is_dir()
        except OSError:
            return False


def _is_selected(path: str, globs: list[_Glob]) -> bool:
    matching = [glob for glob in globs if glob.pattern.fullmatch(path, timeout=_MATCH_SECONDS)]
    return bool(matching) and not any(glob.negated for glob in matching)


def _without_braces(text: str) -> set[str]:
    done, pending, steps = set(), [text], 0
    while pending:
        if (steps := steps + 1) > 2 * _MAX_ALTERNATIVES:
            raise ValueError("The glob has too many alternatives")
        if braces := _BRACES.search(text := pending.pop()):
            pending += [text[: braces.start()] + each.strip() + text[braces.end() :] for each in braces[1].split(",")]
        else:
            done.add(text)
    return done


def _compiled(prefix: Path, parts: list[str], with_contents: bool) -> regex.Pattern[str]:
    rest = "".join(map(_translated, _TOKEN.findall("/".join(["", *parts]))))
    try:
        return regex.compile(re.escape(str(prefix).rstrip("/")) + rest + "(?:/.*)?" * with_contents, regex.DOTALL)
    except regex.error:
        raise ValueError(f"{'/'.join(parts)} is not a valid glob") from None


def _translated(token: str) -> str:
    if token.startswith("[") and len(token) > 1:
        negated = token[1] in "!^" and len(token) > 3
        members = "-".join(map(re.escape, token[1 + negated : -1].split("-")))
        # Brackets also stand for themselves, as in app/[id]/page.tsx, where they need not be a valid class.
        is_valid = all(low <= high for low, high in re.findall(r"(.)-(.)", token[1:-1]))
        return f"(?:{re.escape(token)}" + f"|(?!/)[{'^' * negated}{members}]" * is_valid + ")"
    if token.startswith("*"):
        return {"**/": "(?:.*/)?", "**": ".*"}.get(token, "[^/]*")
    return "[^/]" if token == "?" else re.escape(token[-1])
