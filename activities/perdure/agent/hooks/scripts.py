"""Finds the scripts that a hook's command names, and can point the command at other copies of them."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from perdure.model.project import Hook

Move = Callable[[Path], Path | None]
"""Returns the file to run in place of a script, or None to leave it."""

_TOP_LEVEL = r"\$\(git rev-parse --show-toplevel[^()]*\)"
_WORD = re.compile(rf"""#.*|(?:{_TOP_LEVEL}|\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\s;&|<>()`'"\\])+|[<>]+&?|[;&|()`\n]""")
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?-[^}]*)?\}|(\w+))")
_SEPARATORS = {";", "&", "|", "(", ")", "`", "\n"}
_PREFIX = re.compile(
    r"\w+=.*|\d+[sm]?|-.*|[!{]|if|then|else|elif|do|while|exec|command|env|time|timeout|nohup|xargs", re.S
)
_INTERPRETER = re.compile(r"(ba|da|k|z)?sh|source|\.|python[\d.]*|uv|node|deno|bun|tsx|ts-node|ruby|perl|php|go|awk")
_INSTALLED = {"node_modules", ".venv", "venv"}


def variables_of(hook: Hook) -> dict[str, str]:
    return {"CLAUDE_PROJECT_DIR": hook.folder} | ({"CLAUDE_PLUGIN_ROOT": hook.plugin_root} if hook.plugin_root else {})


def scripts_of(hook: Hook, root: Path) -> list[Path]:
    """Returns the scripts that the hook names, whether or not they exist. `root` is the repository's."""
    found: list[Path] = []
    with_scripts_moved(hook, root, found.append)
    return found


def with_scripts_moved(hook: Hook, root: Path, move: Move) -> Hook:
    known = variables_of(hook) | {"HOME": str(Path.home()), "PWD": hook.folder}
    if hook.args is None:
        return replace(hook, command=_moved_in(hook.command, Path(hook.folder), known, root, move))
    words = [hook.command, *hook.args]
    for at, script in _scripts([_expanded(word, known) for word in words], Path(hook.folder)):
        words[at] = str(move(script) or words[at])
    return replace(hook, command=words[0], args=tuple(words[1:]))


def _moved_in(command: str, folder: Path, known: Mapping[str, str], root: Path, move: Move) -> str:
    found = [each for each in _WORD.finditer(command) if not each[0].startswith("#")]
    plain = [_unquoted(each[0]) for each in found]
    words = [_expanded(re.sub(_TOP_LEVEL, lambda _: str(root), word), known) for word in plain]
    changes = {at: str(moved) for at, script in _scripts(words, folder) if (moved := move(script))}
    for at in range(2, len(words)):
        is_nested = words[at - 2].endswith("sh") and re.fullmatch(r"-\w*c", words[at - 1])
        if is_nested and (inner := _moved_in(plain[at], folder, known, root, move)) != plain[at]:
            changes[at] = inner
    for at in sorted(changes, reverse=True):
        command = command[: found[at].start()] + shlex.quote(changes[at]) + command[found[at].end() :]
    return command


def _scripts(words: Sequence[str], folder: Path) -> Iterator[tuple[int, Path]]:
    """Yields each word that is run, or is an interpreter's first file. Others name what the hook works on."""
    is_first, is_awaited = True, False
    for at, word in enumerate(words):
        before = words[at - 1] if at else ""
        if word in _SEPARATORS:
            is_first, is_awaited = True, False
        elif word.startswith(("<", ">")) or before.startswith(("<", ">")) or _PREFIX.fullmatch(word):
            continue
        elif before in ("cd", "--directory"):
            folder /= word
        else:
            path = Path(os.path.normpath(folder / word))
            is_file = "/" in word if is_first else is_awaited and bool(re.search(r"/|\.[a-z]{1,4}$", word))
            if before in ("-c", "-m") or (before == "-e" and not words[at - 2].endswith("sh")):  # code or a module
                is_awaited = False
            elif _INTERPRETER.fullmatch(word.rpartition("/")[2]) and (is_first or word != "."):
                is_awaited = True
            elif is_file and not path.is_dir():
                is_awaited = False
                if "$" not in word and _INSTALLED.isdisjoint(path.parts):
                    yield at, path
            is_first = False


def _unquoted(word: str) -> str:
    if word in _SEPARATORS:
        return word
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def _expanded(word: str, known: Mapping[str, str]) -> str:
    return os.path.expanduser(_VARIABLE.sub(lambda found: known.get(found[1] or found[2], found[0]), word))
