"""What a project says about its agents: the types in .claude/agents, and the skills in .claude/skills."""

import re
import textwrap
from pathlib import Path

import yaml

from perdure.agent.instructions import MAX_FILE_BYTES
from perdure.agent.prompts import prompt
from perdure.common.errors import Refused
from perdure.common.text import read_text
from perdure.common.values import Json, JsonObject
from perdure.run.options import EFFORTS
from perdure.run.plan import AgentType, Skill
from perdure.script.find import project_folders
from perdure.workspace.policy import is_secret

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n[ \t]*---[ \t]*(?:\n|\Z)(.*)", re.S)
_SETTING = re.compile(r"^(\w[\w-]*)[ \t]*:(.*(?:\n(?!\w[\w-]*[ \t]*:).*)*)", re.M)
_TOOL_RULE = re.compile(r"[^\s,()]+(?:\([^)]*\))?")


def agent_types(workspace: Path) -> dict[str, AgentType]:
    """The nearest definition of a name holds."""
    types = {
        "general-purpose": AgentType("general-purpose"),
        "Explore": AgentType("Explore", prompt("explore"), read_only=True),
        "Plan": AgentType("Plan", prompt("plan"), read_only=True),
    }
    for folder in reversed([*project_folders(workspace), Path.home()]):
        for path in sorted((folder / ".claude" / "agents").rglob("*.md")):
            if (found := _agent_type(path)) and not (found.fault and found.name in types):
                types[found.name] = found
    return types


def skills(workspace: Path) -> tuple[dict[str, Skill], list[str]]:
    """With why any was left out. The nearest definition of a name holds."""
    found, faults = {}, []
    for folder in reversed([*project_folders(workspace), Path.home()]):
        for path in sorted((folder / ".claude" / "skills").glob("*/SKILL.md")):
            try:
                # The worker reads this. With no front matter, a link could show an agent any file that it can read.
                is_own = path.resolve().is_relative_to(folder.resolve()) and not is_secret(path.resolve())
                settings, body = _parts(path) or ({}, read_text(path, max_bytes=MAX_FILE_BYTES) if is_own else "")
            except Refused as refused:
                faults.append(f"A skill is left out. {refused}")
                continue
            if body.strip() and settings.get("disable-model-invocation") is not True:
                description = str(settings.get("description") or body.strip().partition("\n")[0])
                found[str(settings.get("name") or path.parent.name)] = Skill(
                    description, body.strip(), str(path.parent)
                )
    return found, faults


def _parts(path: Path) -> tuple[JsonObject, str] | None:
    """Its front matter and its body, if it has both. Raises Refused."""
    if not (path.is_file() and (found := _FRONT_MATTER.match(read_text(path, max_bytes=MAX_FILE_BYTES)))):
        return None
    return {key: _setting(text) for key, text in _SETTING.findall(textwrap.dedent(found[1].expandtabs()))}, found[2]


def _agent_type(path: Path) -> AgentType | None:
    """A broken file fails only the calls that name it."""
    try:
        if (parts := _parts(path)) is None:
            return None
    except Refused as error:
        return AgentType(path.stem, fault=str(error))
    settings, body = parts
    if not settings.get("name"):
        return AgentType(path.stem, fault=f"{path} has no name in its front matter. Add: name: {path.stem}")
    tools, turns = _tool_rules(settings.get("tools")), str(settings.get("maxTurns"))
    return AgentType(
        name=str(settings["name"]),
        instructions=body.strip(),
        tools=None if settings.get("tools") is None or {"*", "all", "All"} & {*tools} else tools,
        disallowed_tools=_tool_rules(settings.get("disallowedTools")),
        model=str(settings["model"]) if settings.get("model") else None,
        effort=settings["effort"] if settings.get("effort") in EFFORTS else None,
        max_turns=int(turns) if turns.isdecimal() and int(turns) > 0 else None,
        isolated=settings.get("isolation") == "worktree",
    )


def _setting(text: str) -> Json:
    """People write values that are not valid YAML, such as `tools: *`. Those are taken as text."""
    try:
        return yaml.safe_load(f"value:{text if text[:1].isspace() else ' ' + text}")["value"]
    except (yaml.YAMLError, ValueError, RecursionError):
        return text.strip()


def _tool_rules(given: Json) -> tuple[str, ...]:
    return tuple(_TOOL_RULE.findall(",".join(map(str, given)) if isinstance(given, list) else str(given or "")))
