"""Reads a project's agent types from .claude/agents, and its skills from .claude/skills."""

import re
from dataclasses import replace
from pathlib import Path

from perdure.agent.prompts import prompt
from perdure.common.errors import Refused
from perdure.common.front_matter import FrontMatter, front_matter
from perdure.common.text import read_text
from perdure.model.options import EFFORTS
from perdure.model.plan import AgentType, Skill
from perdure.planning.instructions import MAX_FILE_BYTES
from perdure.script.find import project_folders
from perdure.workspace.sandbox.policy import is_secret

_AGENT_SETTINGS = ("name", "tools", "disallowedTools", "model", "effort", "maxTurns", "isolation")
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
    for folder in reversed([*project_folders(workspace), Path.home()]):
        agents = folder / ".claude" / "agents"
        paths = {*agents.rglob("*.md"), *agents.glob("*/*.md")}  # rglob does not enter symlinked folders
        found = [
            replace(_agent_type(path), path=str(path) if honours_project else None)
            for path in sorted(paths)
            if path.is_file()
        ]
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


def _skill(path: Path, folder: Path) -> dict[str, Skill]:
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
    return {settings.get("name") or path.parent.name: Skill(description, body, str(path.parent))}


def _agent_type(path: Path) -> AgentType:
    """Reads an agent file. An error is recorded in the result, so that it fails only the calls that use the type."""
    name = path.stem
    try:
        if (parts := front_matter(read_text(path, max_bytes=MAX_FILE_BYTES), path, _AGENT_SETTINGS)) is None:
            raise Refused(f"{path} has no front matter. Begin it with three lines: ---, name: {name} and ---")
        if not parts.settings.get("name"):
            raise Refused(f"{path} has no name in its front matter. Add: name: {name}")
        name = parts.settings["name"].partition("\n")[0].strip()
        return _defined(parts, path)
    except Refused as refused:
        return AgentType(name, fault=str(refused))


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
