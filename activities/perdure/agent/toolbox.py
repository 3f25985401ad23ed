"""Which tools an agent has, and how they are shown to its model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from perdure.common.values import JsonObject, encode
from perdure.model.calls import AgentTask
from perdure.model.plan import Plan
from perdure.tools import TOOLS
from perdure.tools.search import USE_TOOL, search_tool
from perdure.tools.skill import skill_tool
from perdure.tools.tool import Tool, object_in

_MAX_SHOWN_BYTES = 12_000


@dataclass(frozen=True)
class Toolbox:
    """The tools that an agent can call, and the definitions that are sent to its model."""

    tools: dict[str, Tool]
    definitions: list[JsonObject]

    def unwrapped(self, call: JsonObject) -> JsonObject:
        """Converts a call of UseTool to a call of the tool that it names. Any other call is returned unchanged."""
        match call:
            case {"name": USE_TOOL.name, "input": {"name": str(name), "input": given}} if name in self.tools:
                if isinstance(given := object_in(given), dict):
                    return {**call, "name": name, "input": given}
        return call


def is_read_only(task: AgentTask, plan: Plan) -> bool:
    return plan.agent_types[task.agent_type].read_only or plan.options.permissions == "read-only"


def toolbox_for(task: AgentTask, plan: Plan, from_servers: list[Tool], web: Mapping[str, JsonObject]) -> Toolbox:
    kind, read_only = plan.agent_types[task.agent_type], is_read_only(task, plan)

    def is_allowed(name: str) -> bool:
        is_wanted = kind.tools is None or _is_named(name, kind.tools)
        return is_wanted and not _is_named(name, (*kind.disallowed_tools, *task.disallowed_tools))

    def allowed(tools: Iterable[Tool]) -> list[Tool]:
        # The sandbox keeps Bash from writing.
        return [
            each for each in tools if is_allowed(each.name) and not (read_only and each.writes and each.name != "Bash")
        ]

    own, served = (
        allowed([*TOOLS.values(), *([skill_tool(plan.skills)] if plan.skills else [])]),
        allowed(from_servers),
    )
    # These answer even where they are not shown, because a call's stored preamble may offer them.
    finders = [search_tool(served), USE_TOOL] if served else []
    are_few = len(encode([tool.original for tool in served])) <= _MAX_SHOWN_BYTES
    shown = [*own, *(served if are_few else finders)]
    definitions = [*(tool.definition for tool in shown), *(web[name] for name in web if is_allowed(name))]
    return Toolbox({tool.name: tool for tool in (*own, *finders, *served)}, definitions)


def _is_named(name: str, rules: Iterable[str]) -> bool:
    """Whether any rule matches a tool's name. `mcp__db` matches every tool of the server db.

    `Bash(git diff:*)` matches all of Bash, because a tool is restricted by the sandbox and not by patterns.
    """
    patterns = (rule.partition("(")[0].strip() for rule in rules)
    return any(fnmatchcase(name, pattern) or name.startswith(f"{pattern}__") for pattern in patterns)
