"""Chooses the agent types and skills that a plan records, from the project's own and from its plugins'."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from perdure.common.text import listed
from perdure.model.plan import AgentType, Plan, Skill
from perdure.model.skills import allowed_skills, find_skill, skill_text
from perdure.planning.definitions import (
    command_files,
    commands,
    further_settings,
    plugin_agent_types,
    plugin_skills,
)
from perdure.planning.project import Project
from perdure.replay.core.agent_tasks import find_agent_type
from perdure.script.find import project_folders
from perdure.script.parsed import Script
from perdure.script.plugins import ROOT_VARIABLE

_UNFILLED = re.compile(r"\$\{(?:CLAUDE_PLUGIN_DATA|user_config\.\w{1,60})\}")
_QUOTED = re.compile(r"""['"`]([\w.:/-]{1,200})(?=['"`])""")


def with_agent_setup(plan: Plan, project: Project) -> Plan:
    """Returns the plan with what plugins, commands and agents' skills add to it, and with warnings about the rest."""
    if project.level == "none":
        return replace(plan, warnings=(*plan.warnings, *project.plugin_warnings))
    text = "\n".join([*(script.source for script in _scripts(plan)), plan.args_json or ""])
    # An installed plugin's agents can be reached only through its name, so most plugins need not be read at all.
    used = [each for each in project.plugin_folders if each.is_direct or _is_named(each.name, text)]
    found = [kind for each in used for kind in plugin_agent_types(each, project.workspace)]
    types = {kind.name: project.shown_type(kind) for kind in found}
    plan = replace(plan, agent_types=types | plan.agent_types)
    mentioned = mentioned_agent_types(plan)
    skills, unread = _skills(plan, project, {kind.name.partition(":")[0] for kind in mentioned if kind.name in types})
    warnings = [*project.plugin_warnings, *(fault for each in used for fault in each.faults()), *unread]
    plan = replace(plan, skills=skills, project_instructions=_with_root_note(plan, text))

    unloaded = [_project_commands(project)]
    for kind in (each for each in plan.agent_types.values() if each.path and not each.fault):
        wanted, ignored = further_settings(project.in_copy(kind.path or ""))
        allowed = allowed_skills(plan) if wanted else {}
        if project.level == "all" and wanted:
            plan = replace(plan, agent_types=plan.agent_types | {kind.name: _preloaded(kind, wanted, allowed)})
        if kind not in mentioned:
            continue
        if ignored:
            warnings.append(f"These settings in {kind.path} do not apply to perdure's agents: {listed(ignored)}.")
        if kind.name in types and (unfilled := [*dict.fromkeys(_UNFILLED.findall(kind.instructions))]):
            warnings.append(f"perdure has no value for {listed(unfilled)} in {kind.path}.")
        if project.level != "all":
            unloaded.append(f"the skills that the agent {kind.name} preloads" if wanted else None)
        elif missing := [name for name in wanted if _skill_of(kind, name, allowed) is None]:
            warnings.append(f"The agent {kind.name} names skills that it cannot be given: {listed(missing)}.")
    if project.level != "all" and (names := [*filter(None, unloaded)]):
        warnings.append(f"Agents get {listed(names)} only with --project-settings all.")
    return replace(plan, warnings=(*plan.warnings, *map(project.shown, warnings)))


def mentioned_agent_types(plan: Plan) -> list[AgentType]:
    """Returns the agent types that the scripts name. One may be chosen from a table, so any quoted text counts."""
    texts = [(text, each.plugin) for each in _scripts(plan) for text in dict.fromkeys(_QUOTED.findall(each.source))]
    texts += [(text, plan.script.plugin) for text in dict.fromkeys(_QUOTED.findall(plan.args_json or ""))]
    return [*{kind.name: kind for text, plugin in texts if (kind := find_agent_type(text, plan, plugin))}.values()]


def plugin_variables(plan: Plan) -> dict[str, str]:
    """Returns what commands are told of the script's plugin. Such scripts often have an agent look up its files."""
    root = next((plugin.root for plugin in plan.plugins if plugin.name == plan.script.plugin), None)
    return {ROOT_VARIABLE: root} if root else {}


def _scripts(plan: Plan) -> Iterator[Script]:
    yield plan.script
    yield from (child.script for child in plan.children)


def _is_named(plugin: str, text: str) -> bool:
    name = re.escape(plugin)
    return plugin in text and re.search(rf"""(?<![\w-]){name}:\S|['"`]{name}['"`]""", text) is not None


def _with_root_note(plan: Plan, text: str) -> str:
    """Tells agents what the variable stands for. Prompts are not rewritten, since they may quote a plugin's code."""
    notes = [f"${{{name}}} stands for {root}" for name, root in plugin_variables(plan).items() if name in text]
    return "\n\n".join(filter(None, [plan.project_instructions, *notes]))


def _skills(plan: Plan, project: Project, with_agents: set[str]) -> tuple[dict[str, Skill], list[str]]:
    is_all = project.level == "all"
    found, warnings = commands(project.folder) if is_all else ({}, [])
    found = plan.skills | {name: skill for name, skill in found.items() if name not in plan.skills}
    for plugin in project.plugin_folders:
        if is_all or plugin.is_direct or plugin.name in with_agents:
            skills, unread = plugin_skills(plugin, project.workspace, with_commands=is_all)
            found |= {name: skill for name, skill in skills.items() if name not in found}
            warnings += unread
    shown = project.shown
    return {
        name: Skill(skill.description, shown(skill.instructions), shown(skill.folder), takes_any_prefix=False)
        for name, skill in found.items()
    }, warnings


def _project_commands(project: Project) -> str | None:
    folders = [folder for folder in project_folders(project.folder) if folder != Path.home()]
    return "the commands in .claude/commands" if any(map(command_files, folders)) else None


def _skill_of(kind: AgentType, name: str, skills: Mapping[str, Skill]) -> Skill | None:
    plugin, colon, _ = kind.name.partition(":")
    return (skills.get(f"{plugin}:{name}") if colon else None) or find_skill(name, skills)


def _preloaded(kind: AgentType, names: list[str], skills: Mapping[str, Skill]) -> AgentType:
    loaded = [f"# Skill: {name}\n\n{skill_text(skill)}" for name in names if (skill := _skill_of(kind, name, skills))]
    return replace(kind, instructions="\n\n".join(filter(None, [kind.instructions, *loaded])))
