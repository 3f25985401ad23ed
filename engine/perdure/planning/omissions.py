"""Names what a script or its project asks for and a run will not give, so that none of it is ignored in silence."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from perdure.common.text import listed, suggestion
from perdure.model.calls import CallFailed
from perdure.model.plan import AgentType, Plan
from perdure.model.rules import rule_removing
from perdure.planning.agent_setup import mentioned_agent_types
from perdure.planning.project import Project
from perdure.planning.settings_files import SettingsFile, settings_paths
from perdure.replay.core.agent_tasks import AGENT_OPTIONS, agent_type_named
from perdure.script.find import project_folders
from perdure.tools.names import BUILT_IN_TOOLS, OUTPUT_TOOL

_HONOURED = ("$schema", "permissions.deny", "permissions.ask", "hooks", "disableAllHooks", "enabledPlugins")
_COSMETIC = ("statusLine", "theme", "spinnerTipsEnabled", "cleanupPeriodDays", "extraKnownMarketplaces")
_ABOUT_AGENTS = ("env", "model", "sandbox", "apiKeyHelper", "permissions.additionalDirectories")
"""The user's own settings that are worth naming. Most of the others are about Claude Code's interface."""
_WEB_TOOLS = ("WebSearch", "WebFetch")
_WRITING_TOOLS = ("Write", "Edit")
_OWN_TOOLS = (*BUILT_IN_TOOLS, "Skill", "ToolSearch", OUTPUT_TOOL)
_UNSCOPED = {*_OWN_TOOLS, *_WEB_TOOLS} - {"Bash"}


def omissions(plan: Plan, project: Project) -> list[str]:
    scripts = [plan.script, *(child.script for child in plan.children)]
    found = [*_of_settings(project), *_of_local_settings(project), *_of_mcp_config(plan, project)]
    for name in dict.fromkeys(name for script in scripts for name in script.option_names):
        if name not in AGENT_OPTIONS:
            found.append(f"agent() has no option {name!r}, so it is ignored. {suggestion(name, AGENT_OPTIONS)}")
    for name, plugin in dict.fromkeys((name, script.plugin) for script in scripts for name in script.agent_types):
        try:
            agent_type_named(name, plan, plugin)
        except CallFailed as failed:
            found.append(f"Calls with the agentType {name!r} will throw. {failed}")
    for kind in mentioned_agent_types(plan):
        found += missing_tools(kind, plan)
    return list(dict.fromkeys(map(project.shown, found)))


def missing_tools(kind: AgentType, plan: Plan) -> list[str]:
    """Returns a warning for each reason why an agent will not have the tools as its file names them."""
    lacking: dict[str, list[str]] = {}
    for name in dict.fromkeys(rule.partition("(")[0].strip() for rule in kind.tools or ()):
        if reason := _why_missing(name, kind, plan):
            lacking.setdefault(reason, []).append(name)
    scoped = [rule for rule in kind.tools or () if "(" in rule and rule.partition("(")[0].strip() in _UNSCOPED]
    if scoped and plan.options.honours_project:
        lacking["gives it the whole tool. To limit that, add a deny rule"] = scoped
    return [f"The agent {kind.name} names {listed(names)}, which {reason}." for reason, names in lacking.items()]


def _why_missing(name: str, kind: AgentType, plan: Plan) -> str | None:
    options = plan.options
    if rule := rule_removing(name, plan.deny_rules):
        return f"{rule.source} denies"
    if name in _WEB_TOOLS:
        if not plan.has_web_tools:
            return "web_tools in config.toml switches off"
        return None if options.network or options.permissions == "full-access" else "it gets only with --network"
    if name.startswith("mcp__"):
        return None if options.mcp_config else "it gets only with --mcp-config"
    if name in _WRITING_TOOLS and options.permissions == "read-only" and not kind.read_only:
        return "it gets only with --permissions workspace-write"
    return None if any(fnmatchcase(own, name) for own in _OWN_TOOLS) else "perdure does not have"


def _of_settings(project: Project) -> Iterator[str]:
    top = project_folders(project.folder)[-1]
    for file in project.settings:
        if file.scope != "user" and not file.path.resolve().is_relative_to(top.resolve()):
            continue  # a link could make the worker tell of any JSON file
        if names := [name for name in _names_in(file) if file.scope != "user" or name in _ABOUT_AGENTS]:
            yield f"These settings in {file.path} do not apply to perdure's agents: {listed(names, most=8)}."


def _of_local_settings(project: Project) -> Iterator[str]:
    read = {project.shown(str(file.path)) for file in project.settings}
    for path, scope in settings_paths(project.workspace).items() if project.level != "none" else ():
        if scope == "local" and os.path.lexists(path) and str(path) not in read:
            yield f"{path} does not apply, because the project's files come from a commit."


def _names_in(file: SettingsFile) -> list[str]:
    values = dict(file.values)
    if isinstance(permissions := values.pop("permissions", None), dict):
        values |= {f"permissions.{name}": value for name, value in permissions.items()}
    return [
        name[:60]
        for name, value in values.items()
        if name not in (*_HONOURED, *_COSMETIC) and value not in (None, [], {})
    ]


def _of_mcp_config(plan: Plan, project: Project) -> Iterator[str]:
    for folder in project_folders(project.folder) if project.level != "none" else ():
        path = folder / ".mcp.json"
        if path.is_file() and os.path.realpath(project.shown(str(path))) not in plan.options.mcp_config:
            yield f"Agents get the servers in {path} only with --mcp-config."
