"""Records the files that agents may not change, because the user's own Claude Code obeys or runs them.

It also names the rules on paths that will not hold.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.text import listed, read_text
from perdure.common.values import Json, parse_json
from perdure.model.plan import Plan
from perdure.planning.hook_files import hook_sections
from perdure.planning.project import Project
from perdure.planning.settings_files import MAX_SETTINGS_BYTES, settings_paths
from perdure.script.find import project_folders
from perdure.workspace.sandbox.restrictions import path_rules

_IN_PLACE_OF = {"Write": "Edit", "MultiEdit": "Edit", "NotebookEdit": "Edit", "Glob": "Read", "Grep": "Read"}
_SCRIPT = re.compile(r".+\.(sh|bash|zsh|fish|py|[cm]?[jt]s|rb|pl|php|lua|ps1|go|jq|awk|jar)", re.I)
_INTERPRETER = re.compile(r"(ba|z|da)?sh|source|\.|python[\d.]*|node|bun|deno|tsx|ruby|perl|php")
_PROJECT = re.compile(
    r"\$\{(CLAUDE_PROJECT_DIR|PWD|workspaceFolder)\b[^}]{0,200}\}|\$(CLAUDE_PROJECT_DIR|PWD)\b"
    r"|(\$\(|`)(git rev-parse --show-toplevel[^)`]{0,200}|pwd)[)`]"
)
_PLUGIN, _HOME = (
    re.compile(r"\$\{CLAUDE_PLUGIN_ROOT\}|\$CLAUDE_PLUGIN_ROOT\b"),
    re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/)"),
)
_PROJECT_MARK = "$CLAUDE_PROJECT_DIR"
_INSTALLED = {"node_modules", ".venv", "venv"}
_MOST_WORDS, _MOST_FOLDERS = 2000, 10


def with_protected_files(plan: Plan, project: Project) -> Plan:
    if project.level == "none":
        return plan
    folders = project_folders(project.folder)
    files = [*settings_paths(project.folder), *(folder / ".mcp.json" for folder in folders)]
    unread = []
    for path in (folder / ".mcp.json" for folder in folders):
        try:
            files += _scripts_in(_document(path), path.parent, None, project)
        except (Refused, ValueError):
            unread.append(
                project.shown(f"{path} cannot be read as JSON, so the scripts that it names are not protected.")
            )
    for file in project.settings:  # hooks, and such commands as the status line's
        files += _scripts_in(file.values, project.folder if file.scope == "user" else file.folder, None, project)
    for section in hook_sections(plan, project):
        root = section.plugin_root and str(project.in_copy(section.plugin_root))
        files += _scripts_in(section.events, project.in_copy(section.folder), root, project)
        files += [Path(section.source)] if Path(section.source).name == "hooks.json" else []
    names = {project.shown(name) for file in files for name in (str(file), os.path.realpath(file))}
    plan = replace(plan, protected_files=tuple(sorted({*names, *map(os.path.realpath, names)})))
    return replace(plan, warnings=(*plan.warnings, *unread, *_warnings(plan, project)))


def _warnings(plan: Plan, project: Project) -> Iterator[str]:
    held = {(rule.tool, rule.scope) for rule in plan.deny_rules}
    scoped = [rule for rule in plan.deny_rules if rule.scope and rule.tool in _IN_PLACE_OF]
    if idle := [rule for rule in scoped if (_IN_PLACE_OF[rule.tool], rule.scope) not in held]:
        better = replace(idle[0], tool=_IN_PLACE_OF[idle[0].tool])
        yield (
            f"{listed([*dict.fromkeys(map(str, idle))])} will not apply: as in Claude Code, only Read and Edit rules take "
            f"a path. Write {better} in {better.source}."
        )
    own = [file for file in plan.protected_files if Path(file).is_relative_to(project_folders(project.workspace)[-1])]
    if plan.options.permissions == "full-access" and (path_rules(plan) or any(map(os.path.exists, own))):
        yield (
            "Under full-access, only the file tools obey the rules on paths and leave the settings files alone. "
            "Commands have no sandbox to stop them."
        )


def _document(path: Path) -> Json:
    """Raises Refused or ValueError."""
    text = read_text(path, max_bytes=MAX_SETTINGS_BYTES) if os.path.isfile(path) else ""
    return parse_json(text) if text.strip() else None


def _scripts_in(value: Json, folder: Path, plugin_root: str | None, project: Project) -> Iterator[Path]:
    """Yields the scripts that the commands anywhere in a JSON value name, unless they are the system's or installed."""
    top, pending = project_folders(project.folder)[-1], [value]
    while pending:
        if isinstance(each := pending.pop(), list):
            pending += each
        elif isinstance(each, dict):
            pending += each.values()
            if isinstance(command := each.get("command"), str):
                given = each.get("args")
                more = [word for word in given if isinstance(word, str)] if isinstance(given, list) else []
                words = [
                    *_words(command),
                    *([command] if more else []),
                    *(w for arg in more for w in _words(shlex.quote(arg))),
                ]
                for path in _scripts(words[:_MOST_WORDS], folder, plugin_root):
                    is_near = path.is_relative_to(top) or path.is_relative_to(Path.home())
                    if is_near and _INSTALLED.isdisjoint(path.parts[len(top.parts) * path.is_relative_to(top) :]):
                        yield path


def _words(command: str, depth: int = 2) -> Iterator[str]:
    """Yields a command's words and operators, and those of any command that is quoted in it."""
    lexer = shlex.shlex(command := _PROJECT.sub(_PROJECT_MARK, command[:20_000]), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:  # a quote is not closed
        words = re.findall(r"""[^\s"';&|()]+""", command)
    for word in words:
        yield word
        if depth and len(word.split()) > 1:
            yield from _words(word, depth - 1)


def _scripts(words: Sequence[str], folder: Path, plugin_root: str | None) -> Iterator[Path]:
    """Yields the words that are programs. A log or a source file that a hook only looks at stays free to change."""
    folders = [folder]
    for before, word in zip(["", *words], words, strict=False):
        word = re.sub(r"^[\w-]+=", "", word).replace(_PROJECT_MARK, str(folder))
        word = _HOME.sub(lambda _: str(Path.home()), _PLUGIN.sub(lambda found: plugin_root or found[0], word))
        if ">" in before or not word.isprintable() or len(word) > 1000 or word.startswith("-"):
            continue
        is_run = bool(_INTERPRETER.fullmatch(os.path.basename(before)))
        paths = [Path(os.path.normpath(each / word)) for each in folders]
        if present := [path for path in paths if os.path.isfile(path)]:
            yield from (path for path in present if is_run or _SCRIPT.fullmatch(word) or os.access(path, os.X_OK))
        elif os.path.isdir(paths[0]):  # it may follow cd or --directory
            folders += paths[:1] if len(folders) < _MOST_FOLDERS else []
        elif (
            _SCRIPT.fullmatch(word)
            and (is_run or "/" in word)
            and not re.search(r"[$*?^|\\:@]|\s", word.removeprefix(str(folder)))
        ):
            yield paths[-1]  # an agent could otherwise supply the missing script
