"""Which tools an agent has, and how they are shown to its model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from perdure.agent.tool_rules import ToolRules
from perdure.common.values import JsonObject, encode
from perdure.model.calls import AgentTask
from perdure.model.plan import Plan
from perdure.model.rules import names_tool
from perdure.model.skills import allowed_skills
from perdure.tools.registry import TOOLS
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
    rules = ToolRules(plan, kind)

    def is_allowed(name: str) -> bool:
        is_wanted = kind.tools is None or _is_named(name, kind.tools)
        return is_wanted and not _is_named(name, (*kind.disallowed_tools, *task.disallowed_tools))

    def allowed(tools: Iterable[Tool]) -> list[Tool]:
        # The sandbox keeps Bash from writing.
        return [
            rules.guarded(each)
            for each in tools
            if is_allowed(each.name) and not (read_only and each.writes and each.name != "Bash")
        ]

    def offered(tools: list[Tool]) -> list[Tool]:
        # A denied tool stays callable, only to say which rule denies it.
        return [each for each in tools if not rules.removing(each.name)]

    own, served = (
        allowed([*TOOLS.values(), *([skill_tool(allowed_skills(plan))] if plan.skills else [])]),
        allowed(from_servers),
    )
    findable = offered(served)
    # These answer even where they are not shown, because a call's stored preamble may offer them.
    finders = [search_tool(findable), USE_TOOL] if findable else []
    are_few = len(encode([tool.original for tool in findable])) <= _MAX_SHOWN_BYTES
    shown = [*offered(own), *(findable if are_few else finders)]
    hosted = (rules.web_tool(name, web[name]) for name in web if is_allowed(name))
    definitions = [*(tool.definition for tool in shown), *filter(None, hosted)]
    return Toolbox({tool.name: tool for tool in (*own, *finders, *served)}, definitions)


def _is_named(name: str, rules: Iterable[str]) -> bool:
    """Whether any rule is about a tool, or about some of its uses, as `Bash(git diff:*)` is."""
    return any(names_tool(rule.partition("(")[0].strip(), name) for rule in rules)
