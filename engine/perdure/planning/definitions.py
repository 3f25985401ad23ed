"""Reads agent types, skills and commands, from the .claude folders of a project and from plugins."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from perdure.agent.prompts import prompt
from perdure.common.errors import Refused
from perdure.common.front_matter import FrontMatter, front_matter
from perdure.common.text import one_line, read_text
from perdure.model.options import EFFORTS
from perdure.model.plan import AgentType, Skill
from perdure.planning.instructions import MAX_FILE_BYTES
from perdure.script.find import project_folders
from perdure.script.plugins import PluginFolder, with_root
from perdure.workspace.sandbox.policy import is_secret

_AGENT_SETTINGS = ("name", "tools", "disallowedTools", "model", "effort", "maxTurns", "isolation")
_IGNORED_SETTINGS = ("mcpServers", "memory", "initialPrompt")
_SKILL_SETTINGS = ("name", "description", "disable-model-invocation")
_TOOL_RULE = re.compile(r"""[^\s,;()\[\]"'`\u2018\u2019\u201c\u201d]+(?:\([^)]{0,1000}\))?""")
# Each setting's pattern, and how an error describes it. A numeric effort, which Claude Code accepts, is ignored.
_FORMS = {
    "name": (".+", "one line"),
    "model": (".+", "one line"),
    "effort": ("|".join((*EFFORTS, "inherit", r"\d+")), f"one of {', '.join(EFFORTS)}"),
    "maxTurns": (r"\d{1,9}", "a whole number"),
    "isolation": ("worktree|none|false", "worktree or none"),
}


def agent_types(workspace: Path, *, honours_project: bool = False) -> dict[str, AgentType]:
    """Returns the agent types by name.

    The nearest definition of a name wins even if it is broken, so that no other agent silently takes its place.
    """
    types = {
        "general-purpose": AgentType("general-purpose"),
        "Explore": AgentType("Explore", prompt("explore"), read_only=True),
        "Plan": AgentType("Plan", prompt("plan"), read_only=True),
    }
    types |= {"claude": AgentType("claude")} if honours_project else {}
    for folder in reversed([*project_folders(workspace), Path.home()]):
        found = [_agent_type(path, honours_project) for path in _markdown_in(folder / ".claude" / "agents")]
        types |= {kind.name: kind for kind in sorted(found, key=lambda kind: kind.fault is None)}
    return types


def skills(workspace: Path) -> tuple[dict[str, Skill], list[str]]:
    """Returns the skills by name, and a warning for each that was left out. The nearest definition of a name wins."""
    found: dict[str, Skill] = {}
    faults = []
    for folder in reversed([*project_folders(workspace), Path.home()]):
        for path in sorted((folder / ".claude" / "skills").glob("*/SKILL.md")):
            try:
                found |= _skill(path, folder)
            except Refused as refused:
                faults.append(f"A skill is left out. {refused}")
    return found, faults


def commands(workspace: Path) -> tuple[dict[str, Skill], list[str]]:
    """Returns the commands as skills, and a warning for each that was left out. Subfolders are part of a name."""
    found: dict[str, Skill] = {}
    faults = []
    for folder in reversed([*project_folders(workspace), Path.home()]):
        for path in command_files(folder):
            name = ":".join(path.relative_to(folder / ".claude" / "commands").with_suffix("").parts)
            try:
                found |= _skill(path, folder, name)
            except Refused as refused:
                faults.append(f"A command is left out. {refused}")
    return found, faults


def command_files(folder: Path) -> list[Path]:
    return _markdown_in(folder / ".claude" / "commands")


def plugin_agent_types(plugin: PluginFolder, workspace: Path) -> list[AgentType]:
    """Returns a plugin's agent types, each named plugin:name or plugin:subfolder:name. Broken ones come first."""
    found = []
    for path, folders in plugin.files("agents").items():
        kind = _agent_type(path, honours_project=True, plugin=plugin)
        name = ":".join((plugin.name, *folders, kind.name.removeprefix(f"{plugin.name}:")))
        tools = kind.tools and tuple(with_root(rule, plugin.root) for rule in kind.tools)
        found.append(replace(kind, name=name, instructions=_filled(kind.instructions, plugin, workspace), tools=tools))
    return sorted(found, key=lambda kind: kind.fault is None)


def plugin_skills(plugin: PluginFolder, workspace: Path, *, with_commands: bool) -> tuple[dict[str, Skill], list[str]]:
    """Returns a plugin's skills, each named plugin:name, and a warning for each that was left out."""
    found: dict[str, Skill] = {}
    files: list[tuple[Path, str | None]] = []
    if with_commands:
        mapped = plugin.mapped_commands()
        names = {plugin.root / str(each.get("source")): name for name, each in mapped.items()}
        files += [
            (path, names.get(path) or ":".join((*folders, path.parent.name if path.stem == "SKILL" else path.stem)))
            for path, folders in plugin.files("commands").items()
        ]
        for name, each in mapped.items():
            if isinstance(content := each.get("content"), str):
                found[name] = Skill(str(each.get("description") or name), content, str(plugin.root))
    faults = []
    for path, command in (*files, *((path, None) for path in plugin.files("skills"))):
        try:
            plugin.check_holds(path)
            found |= _skill(path, plugin.root, command)
        except Refused as refused:
            faults.append(f"A {'command' if command else 'skill'} is left out. {refused}")
    return {
        f"{plugin.name}:{name.removeprefix(f'{plugin.name}:')}": replace(
            skill, instructions=_filled(skill.instructions, plugin, workspace)
        )
        for name, skill in found.items()
    }, faults


def further_settings(path: Path) -> tuple[list[str], list[str]]:
    """Returns the skills that an agent file preloads, and those of its settings that never apply."""
    settings: dict[str, str] = {}
    with suppress(Refused):
        text = read_text(path, max_bytes=MAX_FILE_BYTES)
        for name in ("skills", "permissionMode", *_IGNORED_SETTINGS):
            with suppress(Refused):  # none of these is a restriction that could be lost
                settings |= parts.settings if (parts := front_matter(text, path, [name])) else {}
    ignored = [name for name in _IGNORED_SETTINGS if settings.get(name)]
    if (mode := settings.get("permissionMode", "plan")).lower() not in ("plan", "default"):
        ignored.append(f"permissionMode: {one_line(mode, 40)}")
    return [*dict.fromkeys(_TOOL_RULE.findall(settings.get("skills", "")))], ignored


def _filled(text: str, plugin: PluginFolder, workspace: Path) -> str:
    return with_root(text, plugin.root).replace("${CLAUDE_PROJECT_DIR}", str(workspace))


def _markdown_in(folder: Path) -> list[Path]:
    paths = {*folder.rglob("*.md"), *folder.glob("*/*.md")}  # rglob does not enter symlinked folders
    return [path for path in sorted(paths) if path.is_file()]


def _skill(path: Path, folder: Path, command: str | None = None) -> dict[str, Skill]:
    """Reads a skill, or the command of the given name."""
    if not path.is_file():
        return {}
    text = read_text(path, max_bytes=MAX_FILE_BYTES)
    # If front matter were never required, a symlink could show an agent any file that the worker can read.
    is_own = path.resolve().is_relative_to(folder.resolve()) and not is_secret(path.resolve())
    parts = front_matter(text, path, _SKILL_SETTINGS) or FrontMatter({}, text if is_own else "")
    settings, body = parts.settings, parts.body.strip()
    if not body or settings.get("disable-model-invocation", "").lower() in ("true", "yes", "on"):
        return {}
    description = settings.get("description") or body.partition("\n")[0]
    return {command or settings.get("name") or path.parent.name: Skill(description, body, str(path.parent))}


def _agent_type(path: Path, honours_project: bool, plugin: PluginFolder | None = None) -> AgentType:
    """Reads an agent file. An error is recorded in the result, so that it fails only the calls that use the type."""
    name, recorded = path.stem, str(path) if honours_project else None
    names = (*_AGENT_SETTINGS, "permissionMode") if honours_project else _AGENT_SETTINGS
    try:
        if plugin:
            plugin.check_holds(path)
        if (parts := front_matter(read_text(path, max_bytes=MAX_FILE_BYTES), path, names)) is None:
            raise Refused(f"{path} has no front matter. Begin it with three lines: ---, name: {name} and ---")
        if plugin:  # Claude Code then takes the file's name
            parts.settings.setdefault("name", name)
        if not parts.settings.get("name"):
            raise Refused(f"{path} has no name in its front matter. Add: name: {name}")
        name = parts.settings["name"].partition("\n")[0].strip()
        return replace(_defined(parts, path), path=recorded)
    except Refused as refused:
        return AgentType(name, fault=str(refused), path=None if plugin and not plugin.holds(path) else recorded)


def _defined(parts: FrontMatter, path: Path) -> AgentType:
    settings = parts.settings
    for name, (form, wanted) in _FORMS.items():
        if (value := settings.get(name)) and not re.fullmatch(form, value, re.I):
            raise Refused(f"{name} in {path} is {value[:40]!r}. Give {wanted}.")
    tools = _tool_rules(settings, "tools", path)
    return AgentType(
        name=settings["name"],
        instructions=parts.body.strip(),
        tools=None if "tools" not in settings or {"*", "all", "All"} & {*tools} else tools,
        disallowed_tools=_tool_rules(settings, "disallowedTools", path),
        read_only=settings.get("permissionMode", "").lower() == "plan",
        model=settings.get("model") or None,
        effort=next((known for known in EFFORTS if known == settings.get("effort", "").lower()), None),
        max_turns=int(settings.get("maxTurns") or 0) or None,
        isolated=settings.get("isolation", "").lower() == "worktree",
    )


def _tool_rules(settings: dict[str, str], name: str, path: Path) -> tuple[str, ...]:
    rules = tuple(_TOOL_RULE.findall(settings.get(name, "")))
    if any(rule.endswith(":") for rule in rules):
        raise Refused(f"{name} in {path} is not a list of tools. Write it like: {name}: Read, Grep")
    return rules
