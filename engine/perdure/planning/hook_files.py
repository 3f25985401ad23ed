"""Finds the `hooks` sections of a project's settings, plugins and agent files."""

import os
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from perdure.common.errors import Refused
from perdure.common.front_matter import front_matter
from perdure.common.text import one_line, read_text
from perdure.common.values import Json, JsonObject, parse_json
from perdure.model.plan import Plan
from perdure.planning.project import Project
from perdure.planning.settings_files import MAX_SETTINGS_BYTES

_IN_FRONT_MATTER = re.compile(r"""^( *)["']?hooks["']? *:.*?(?=^\1[^\s#\]}]|^ *--- *$)""", re.S | re.M | re.I)


@dataclass(frozen=True)
class Section:
    """The hooks of one file. Paths are as in the checkout."""

    source: str
    folder: str
    events: Json
    fault: str | None = None
    """Why the file cannot be read."""
    plugin_root: str | None = None
    agent_type: str | None = None


def hook_sections(plan: Plan, project: Project) -> list[Section]:
    """Returns the sections that hold anything."""
    workspace, sections = str(project.workspace), []
    for file in project.settings:
        folder = workspace if file.scope == "user" else project.shown(str(file.folder))
        sections.append(Section(project.shown(str(file.path)), folder, file.values.get("hooks")))
    for plugin in plan.plugins:
        for path, read in _plugin_files(_in_copy(plugin.root, project)):
            sections.append(Section(project.shown(str(path)), workspace, *_attempt(read, project), plugin.root))
    for name, kind in {kind.name: kind for kind in plan.agent_types.values()}.items():
        if kind.path and not kind.fault:
            path = Path(kind.path)
            root = next((each.root for each in plan.plugins if path.is_relative_to(each.root)), None)
            around = (project.workspace, *project.workspace.parents)
            owners = (each for each in around if each != Path.home() and path.is_relative_to(each / ".claude"))
            found = _attempt(partial(_in_agent_file, _in_copy(kind.path, project)), project)
            sections.append(Section(kind.path, str(next(owners, workspace)), *found, root, name))
    return [section for section in sections if section.events or section.fault]


def _in_copy(path: str, project: Project) -> Path:
    return (
        project.copy / Path(path).relative_to(project.root) if Path(path).is_relative_to(project.root) else Path(path)
    )


def _attempt(read: Callable[[], Json], project: Project) -> tuple[Json, str | None]:
    try:
        return read(), None
    except Refused as refused:
        return None, project.shown(str(refused))


def _plugin_files(root: Path) -> Iterator[tuple[Path, Callable[[], Json]]]:
    """Yields each file that holds hooks, and how to read them. The manifest has paths, hooks, or a list of either."""
    manifest, standard = root / ".claude-plugin/plugin.json", root / "hooks/hooks.json"
    files = [standard] if os.path.lexists(standard) else []
    try:
        named = _object_in(manifest).get("hooks") or [] if manifest.exists() else []
    except Refused:
        named, files = [], [*files, manifest]
    for each in named if isinstance(named, list) else [named]:
        if isinstance(each, str):
            files.append(Path(os.path.normpath(root / each.removeprefix("${CLAUDE_PLUGIN_ROOT}/"))))
        else:
            yield manifest, partial(_events, each)
    for file in dict.fromkeys(files):
        yield file, partial(_in_plugin_file, file, root)


def _in_plugin_file(path: Path, root: Path) -> Json:
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)):
        raise Refused(f"{path} is outside its plugin.")
    return _events(_object_in(path))


def _events(value: Json) -> Json:
    return value.get("hooks", value) if isinstance(value, dict) else value


def _object_in(path: Path) -> JsonObject:
    if not os.path.isfile(path):  # reading a pipe could block for ever
        raise Refused(f"{path} is not a file.")
    try:
        value = parse_json(read_text(path, max_bytes=MAX_SETTINGS_BYTES).strip() or "{}")
    except ValueError as error:
        raise Refused(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise Refused(f"{path} does not hold a JSON object.")
    return value


def _in_agent_file(path: Path) -> Json:
    """The rest of the front matter is often not valid YAML, so only this setting is parsed."""
    text = read_text(path, max_bytes=MAX_SETTINGS_BYTES)
    if not ((parts := front_matter(text, path, ["hooks"])) and parts.settings.get("hooks")):
        return None
    found = _IN_FRONT_MATTER.search(re.sub(r"[^\S\n ]", " ", text.expandtabs()))
    try:
        [events] = yaml.safe_load(textwrap.dedent(found[0] if found else "")).values()
    except (yaml.YAMLError, ValueError, AttributeError, RecursionError) as error:
        raise Refused(f"hooks in {path} is not valid YAML: {one_line(str(error), 200)}.") from None
    return events
