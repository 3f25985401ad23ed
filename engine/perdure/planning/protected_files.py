"""Records the files that agents may not change, because the user's own Claude Code obeys or runs them.

It also names the rules on paths that will not hold.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from perdure.agent.hooks.scripts import scripts_of
from perdure.common.errors import Refused
from perdure.common.text import listed, read_text
from perdure.common.values import Json, parse_json
from perdure.model.plan import Plan
from perdure.model.project import Hook
from perdure.planning.hook_files import hook_sections
from perdure.planning.project import Project
from perdure.planning.settings_files import MAX_SETTINGS_BYTES, settings_paths
from perdure.script.find import project_folders
from perdure.workspace.git.repository import Repository
from perdure.workspace.sandbox.restrictions import path_rules

_IN_PLACE_OF = {"Write": "Edit", "MultiEdit": "Edit", "NotebookEdit": "Edit", "Glob": "Read", "Grep": "Read"}
_LONGEST_COMMAND = 20_000


def with_protected_files(plan: Plan, project: Project) -> Plan:
    if project.level == "none":
        return plan
    folders = project_folders(project.folder)
    files = [*settings_paths(project.folder), *(folder / ".mcp.json" for folder in folders)]
    unread = []
    for path in (folder / ".mcp.json" for folder in folders):
        try:
            files += _sources_among(_scripts_in(_document(path), path.parent, None, project), project)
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
            if isinstance(command := each.get("command"), str) and command.replace("\n", "").isprintable():
                given = each.get("args")
                args = tuple(word for word in given if isinstance(word, str)) if isinstance(given, list) else None
                hook = Hook(
                    "PreToolUse",
                    "",
                    command[:_LONGEST_COMMAND],
                    "",
                    folder=str(folder),
                    plugin_root=plugin_root,
                    args=args,
                )
                yield from (
                    path
                    for path in scripts_of(hook, top)
                    if path.is_relative_to(top) or path.is_relative_to(Path.home())
                )


def _sources_among(scripts: Iterable[Path], project: Project) -> list[Path]:
    """Leaves out what a build makes. A project's own MCP server is often started from its build output."""
    present = [path for path in scripts if os.path.isfile(path)]
    if not (present and project.copy == project.root and (repository := Repository.around(project.folder))):
        return present
    names = "".join(f"{path}\0" for path in present if path.is_relative_to(repository.root))
    ignored = repository.git("check-ignore", "-z", "--stdin", stdin=names, ok=(0, 1, 128)).split("\0")
    return [path for path in present if str(path) not in ignored]
