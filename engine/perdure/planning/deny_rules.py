"""Reads `permissions.deny` and `permissions.ask`. Nobody is there to ask, so both deny."""

import re
from dataclasses import replace

from perdure.model.plan import AgentType, Plan
from perdure.model.project import DenyRule
from perdure.model.rules import blocked_domain, names_tool
from perdure.planning.project import Project
from perdure.planning.settings_files import SettingsFile, unusable
from perdure.replay.core.agent_tasks import find_agent_type
from perdure.settings.providers import PROVIDERS
from perdure.tools.names import BUILT_IN_TOOLS

_RULE = re.compile(r"([^\s()]+)\s*(?:\((.*)\))?", re.S)
_WEB_TOOLS, _AGENT_TOOLS = ("WebFetch", "WebSearch"), ("Agent", "Task")
_KNOWN_TOOLS = (*BUILT_IN_TOOLS, *_WEB_TOOLS, *_AGENT_TOOLS, "Skill")
# Those of Claude Code's tools, beside those of perdure's own.
_PARAMETERS = {
    "Bash": ("description", "dangerouslyDisableSandbox"),
    "Skill": ("args",),
    **dict.fromkeys(
        _AGENT_TOOLS, ("description", "isolation", "model", "prompt", "run_in_background", "subagent_type")
    ),
}


def deny_rules(project: Project) -> tuple[tuple[DenyRule, ...], list[str]]:
    """Returns the rules, and a warning for each that will not apply. Raises Refused."""
    rules, warnings = [], []
    for file in project.settings:
        source, base = project.shown(str(file.path)), project.shown(str(file.folder))
        for text in _listed(file):
            fault: str | None = "Write it like Bash(git push *)."
            if found := _RULE.fullmatch(text.strip()):
                rule = DenyRule(found[1], None if found[2] in (None, "", "*") else found[2], source, base)
                if (fault := _fault(rule)) is None:
                    rules.append(rule)
            if fault:
                warnings.append(f"The rule {text[:100]!r} in {source} will not apply. {fault}")
    return tuple(dict.fromkeys(rules)), [*dict.fromkeys(warnings)]


def _fault(rule: DenyRule) -> str | None:
    """Says why a rule that is meant for one of the agents' tools cannot be applied."""
    tool, scope = rule.tool, rule.scope
    if meant := next((name for name in _KNOWN_TOOLS if name != tool and name.lower() == tool.lower()), None):
        return f"The tool's name is {meant}."
    if scope is None:
        return None
    if tool not in _KNOWN_TOOLS:
        is_ours = tool.startswith("mcp__") or any(names_tool(tool, name) for name in _KNOWN_TOOLS)
        return f"{tool} can only be denied as a whole, without brackets." if is_ours else None
    name, colon, value = (part.strip() for part in scope.partition(":"))
    if tool in _WEB_TOOLS:
        return None if name == "domain" else f"Write it like {tool}(domain:example.com)."
    from perdure.tools.registry import TOOLS  # slow to import

    parameters = (*_PARAMETERS.get(tool, ()), *(TOOLS[tool].input_schema["properties"] if tool in TOOLS else ()))
    if colon and name in parameters and not (tool == "Bash" and name in ("command", "timeout") and value == "*"):
        return "perdure does not match a tool's parameters."
    if tool in _AGENT_TOOLS and scope == "general-purpose":
        return "That is the type of every agent that names no other."
    if tool in _AGENT_TOOLS and "*" in scope:
        return "Give the whole name of one agent type."
    return None


def with_rules_applied(plan: Plan) -> Plan:
    """Makes the denied agent types unusable, and warns of each web tool that a rule on domains takes away."""
    types = dict(plan.agent_types)
    for rule in plan.deny_rules:
        if rule.tool in _AGENT_TOOLS and rule.scope:
            types |= _denied_types(rule, plan)
    return replace(plan, agent_types=types, warnings=(*plan.warnings, *_lost_web_tools(plan)))


def _denied_types(rule: DenyRule, plan: Plan) -> dict[str, AgentType]:
    """Returns the types that a rule names. A script can leave out a plugin's prefix, and so can a rule."""
    named = find_agent_type(scope := (rule.scope or "").strip(), plan, None)
    return {
        name: replace(kind, fault=f"The agent type {name} is denied by the rule {rule} in {rule.source}.")
        for name, kind in plan.agent_types.items()
        if kind is named or f":{name}".endswith(f":{scope}")
    }


def _lost_web_tools(plan: Plan) -> list[str]:
    options = plan.options
    if not (plan.has_web_tools and (options.network or options.permissions == "full-access")):
        return []
    used = {options.provider, *(each.provider for each in plan.script.selections)}
    programs = [name for name, info in PROVIDERS.items() if info.is_program and name in used]
    warnings = {}
    for rule in (rule for rule in plan.deny_rules if rule.tool in _WEB_TOOLS and rule.scope):
        held = f"so that the rule {rule} in {rule.source} holds"
        if blocked_domain(rule.scope or "") is None:
            warnings[rule.tool] = f"Agents will not get {rule.tool}, {held}. To keep it, name whole domains."
        elif programs:
            warnings.setdefault(rule.tool, f"Agents on {' and '.join(programs)} will not get {rule.tool}, {held}.")
    return [*warnings.values()]


def _listed(file: SettingsFile) -> list[str]:
    if not isinstance(permissions := file.values.get("permissions") or {}, dict):
        raise unusable(file, "permissions is not an object")
    lists = {name: permissions.get(name) or [] for name in ("deny", "ask")}
    for name, rules in lists.items():
        if not (isinstance(rules, list) and all(isinstance(rule, str) for rule in rules)):
            raise unusable(file, f"permissions.{name} is not a list of rules")
    return [rule for rules in lists.values() for rule in rules]
