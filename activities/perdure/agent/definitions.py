"""What a project says about its agents: the types in .claude/agents, and its instruction files."""

import re
import textwrap
from pathlib import Path

import yaml

from perdure.agent.prompts import prompt
from perdure.common.errors import Refused
from perdure.common.text import read_text
from perdure.common.values import Json
from perdure.run.options import EFFORTS
from perdure.run.plan import AgentType
from perdure.script.find import project_folders

_MAX_FILE_BYTES = 512 << 10
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n[ \t]*---[ \t]*(?:\n|\Z)(.*)", re.S)
_SETTING = re.compile(r"^(\w[\w-]*)[ \t]*:(.*(?:\n(?!\w[\w-]*[ \t]*:).*)*)", re.M)
_TOOL_RULE = re.compile(r"[^\s,()]+(?:\([^)]*\))?")
_INSTRUCTION_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")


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


def project_instructions(workspace: Path) -> str:
    """From the repository's root down to the workspace: each folder's CLAUDE.md, or else its AGENTS.md."""
    folders = project_folders(workspace)
    sections = []
    for folder in reversed(folders):
        if path := next((folder / name for name in _INSTRUCTION_FILES if (folder / name).is_file()), None):
            # The worker reads this, so a link could otherwise show an agent what the sandbox hides.
            if not path.resolve().is_relative_to(folders[-1]):
                raise Refused(f"{path} links to a file outside the project. Replace the link with a copy.")
            sections.append(
                f"The project's instructions, from {path}:\n\n{read_text(path, max_bytes=_MAX_FILE_BYTES).strip()}"
            )
    return "\n\n".join(sections)


def _agent_type(path: Path) -> AgentType | None:
    """A broken file fails only the calls that name it."""
    try:
        if not (path.is_file() and (found := _FRONT_MATTER.match(read_text(path, max_bytes=_MAX_FILE_BYTES)))):
            return None
    except Refused as error:
        return AgentType(path.stem, fault=str(error))
    settings = {key: _setting(text) for key, text in _SETTING.findall(textwrap.dedent(found[1].expandtabs()))}
    if not settings.get("name"):
        return AgentType(path.stem, fault=f"{path} has no name in its front matter. Add: name: {path.stem}")
    tools, turns = _tool_rules(settings.get("tools")), str(settings.get("maxTurns"))
    return AgentType(
        name=str(settings["name"]),
        instructions=found[2].strip(),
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
