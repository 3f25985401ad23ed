"""Narrows an agent's tools by the project's deny rules, and by the commands that its agent file lists."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from perdure.common.values import JsonObject
from perdure.model.plan import AgentType, Plan
from perdure.model.project import DenyRule
from perdure.model.rules import blocked_domain, names_tool, rule_removing
from perdure.model.skills import find_skill, rule_denying_skill
from perdure.tools.tool import Content, Tool, ToolContext, ToolError


@dataclass(frozen=True)
class ToolRules:
    plan: Plan
    kind: AgentType

    def removing(self, name: str) -> DenyRule | None:
        return rule_removing(name, self.plan.deny_rules)

    def guarded(self, tool: Tool) -> Tool:
        """Returns the tool with an action that first checks its input."""
        if rule := self.removing(tool.name):
            return _refusing(replace(tool, checks_input=False), lambda _: _denied(tool.name, rule))
        if tool.name == "Bash":
            return self._bash(tool)
        if tool.name == "Skill" and self._scoped("Skill"):
            return _refusing(tool, self._skill_refusal)
        return tool

    def web_tool(self, name: str, definition: JsonObject) -> JsonObject | None:
        """Returns the definition with its blocked domains, or None if the rules hold only without the tool."""
        domains = {blocked_domain(rule.scope or "") for rule in self._scoped(name)}
        # Only the API's own tools, which have a type, can block domains.
        if self.removing(name) or None in domains or (domains and "type" not in definition):
            return None
        return definition | {"blocked_domains": sorted(filter(None, domains))} if domains else definition

    def _scoped(self, name: str) -> list[DenyRule]:
        return [rule for rule in self.plan.deny_rules if rule.tool == name and rule.scope is not None]

    def _listed_commands(self) -> list[str] | None:
        """Returns the patterns of an agent whose `tools` has only entries such as `Bash(git diff:*)` for Bash."""
        if self.kind.tools is None or not self.plan.options.honours_project:
            return None
        entries = (entry.partition("(") for entry in self.kind.tools)
        scopes = [scope.removesuffix(")").strip() for tool, _, scope in entries if names_tool(tool.strip(), "Bash")]
        return None if {"", "*"} & {*scopes} else [each for scope in scopes for each in re.split(r"(?<=\*), *", scope)]

    def _bash(self, tool: Tool) -> Tool:
        denied, listed = self._scoped("Bash"), self._listed_commands()
        if not denied and listed is None:
            return tool
        from perdure.tools.commands.checks import refusal  # most runs have no use for the grammar

        limit = f"only {', '.join(f'Bash({each})' for each in listed or ())}, and commands that only read, such as head"

        def check(given: JsonObject) -> str | None:
            if (reason := refusal(given["command"], denied, listed)) is None:
                return None
            source = self.kind.path or f"The agent type {self.kind.name}"
            return f"Nothing was run. {reason}" + (f" {source} allows {limit}." if listed else "")

        described = f"{tool.description} You may run {limit}." if listed else tool.description
        return _refusing(replace(tool, description=described), check)

    def _skill_refusal(self, given: JsonObject) -> str | None:
        skill = find_skill(name := given["skill"].strip().removeprefix("/"), self.plan.skills)
        rule = rule_denying_skill(
            next((full for full, each in self.plan.skills.items() if each is skill), name), self.plan
        )
        return _denied(f"The skill {name}", rule) if rule else None


def _denied(what: str, rule: DenyRule) -> str:
    return f"{what} is denied by the rule {rule} in {rule.source}."


def _refusing(tool: Tool, check: Callable[[JsonObject], str | None]) -> Tool:
    async def action(context: ToolContext, given: JsonObject) -> Content:
        if reason := await asyncio.to_thread(check, given):
            raise ToolError(reason)
        return await tool.action(context, given)

    return replace(tool, action=action)
