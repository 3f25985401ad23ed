"""Makes a run's plan by resolving its request against the files on this machine."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from perdure.agent.models import ALIASES, DEFAULT_MODEL
from perdure.common.errors import Refused
from perdure.common.quantities import seconds_in
from perdure.common.values import JsonObject
from perdure.model.grants import grants_of_kind
from perdure.model.options import Options
from perdure.model.plan import Checkout, Child, Plan, PlanFlag, branch_name, shell_variables
from perdure.model.providers import DEFAULT_PROVIDER, RecordedProvider, model_id
from perdure.planning.agent_setup import plugin_variables, with_agent_setup
from perdure.planning.checks import check_request
from perdure.planning.deny_rules import deny_rules, with_rules_applied
from perdure.planning.further_instructions import with_further_instructions
from perdure.planning.hooks import with_hooks
from perdure.planning.omissions import omissions
from perdure.planning.project import Project, config_commit, project_at
from perdure.planning.protected_files import with_protected_files
from perdure.planning.requests import Request
from perdure.planning.script_copies import editable_copy
from perdure.script.parse import INLINE_PATH
from perdure.script.parsed import Script
from perdure.settings.config import Config
from perdure.settings.home import Home
from perdure.settings.providers import PROVIDERS
from perdure.workspace.git.clones import Clone
from perdure.workspace.git.differences import filter_warnings
from perdure.workspace.git.filters import filter_digests
from perdure.workspace.git.repository import GitError
from perdure.workspace.git.signing import check_signing
from perdure.workspace.run_workspace import repository_of


def with_real_paths(options: Options) -> Options:
    def real(path: str, what: str) -> str:
        try:
            found = Path(path).expanduser().resolve()
            if found.is_dir():
                return str(found)
        except (OSError, ValueError, RuntimeError):
            pass
        raise Refused(
            f"The {what} {path!r} is not a folder on the worker's machine. Check the path.", code="invalid_option"
        )

    workspace = options.workspace if options.repo else real(options.workspace, "workspace")
    start = "/" if options.repo else workspace
    paths: JsonObject = {
        name: tuple(real(path, f"{name} path") for path in getattr(options, name)) for name in grants_of_kind("folders")
    }
    for name in grants_of_kind("files"):
        paths[name] = tuple(os.path.realpath(Path(start, file.replace("\0", ""))) for file in getattr(options, name))
    return replace(options, workspace=workspace, **paths)


def make_plan(run_id: str, key: str, request: Request, project: Project, config: Config) -> Plan:
    project, script = project.running(request.source, request.options.plugin_dir)
    check_request(script, request)
    return plan_of_script(run_id, key, script, request, project, config)


def plan_of_script(run_id: str, key: str, script: Script, request: Request, project: Project, config: Config) -> Plan:
    aliases = ALIASES | config.aliases
    model = next(name for name in (request.options.model, config.model, DEFAULT_MODEL) if name and name != "inherit")
    fallback = request.options.fallback_model or None
    dialect = request.options.dialect or ("bb" if script.is_under_bb else "claude")
    (instructions, left_out), (skills, unread) = project.instructions(), project.skills()
    for file in request.options.mcp_config:
        project.check_unchanged(Path(file))
    rules, misread = deny_rules(project)
    plan = Plan(
        run_id=run_id,
        key=key,
        chain=key,
        script=script,
        options=replace(
            request.options,
            provider=request.options.provider or DEFAULT_PROVIDER,
            model=model_id(model, aliases),
            fallback_model=fallback and model_id(fallback, aliases),
            project_settings=project.level,
            dialect=dialect,
            branch=request.options.branch or branch_name(run_id),
        ),
        args_json=request.args_json,
        script_path=script.path,
        children=_children(script, project),
        agent_types=project.agent_types(),
        aliases=aliases,
        project_instructions=instructions,
        skills=skills,
        has_web_tools=config.web_tools,
        providers={name: RecordedProvider(info.family, info.levels) for name, info in PROVIDERS.items()},
        flags=tuple(PlanFlag),
        history_events=config.history_events,
        max_cpu_seconds=seconds_in("max_script_cpu", config.max_script_cpu),
        max_result_bytes=config.max_script_results_mib << 20,
        warnings=(*map(str, script.warnings), *left_out, *unread, *misread),
        deny_rules=rules,
        plugins=tuple(project.plugins),
    )
    plan = with_rules_applied(with_agent_setup(plan, project))
    plan = with_further_instructions(plan, project)
    plan = with_hooks(plan, project)
    plan = with_protected_files(plan, project)
    return replace(plan, warnings=(*plan.warnings, *omissions(plan, project)))


def plan_on_machine(
    run_id: str, key: str, request: Request, home: Home, config: Config, shell: Mapping[str, str]
) -> Plan:
    """Returns the plan for a run on this worker. With `--repo`, the request's workspace must be the run's clone."""
    options, workspace = request.options, Path(request.options.workspace)
    if workspace.is_relative_to(home.path) and not options.repo:
        raise Refused(
            f"The workspace {workspace} is inside perdure's home, which agents may not see. Give another workspace."
        )
    commit = None
    if options.config_ref:
        ref = options.config_ref
        commit = Clone(workspace).commit_at("--config-ref", ref) if options.repo else config_commit(workspace, ref)
    # A clone is also read from a temporary copy, in which no symlink leads to the worker's own files.
    read_from = commit or (config_commit(workspace, "HEAD") if options.repo else None)
    with project_at(workspace, read_from, options.project_settings or config.project_settings) as project:
        plan = make_plan(run_id, key, request, project, config)
    is_committed = read_from is not None and Path(plan.script.path).is_relative_to(project.root)
    checkout, warnings = _checkout(plan)
    return replace(
        plan,
        script_path=editable_copy(plan, home) if is_committed or plan.script.path == INLINE_PATH else plan.script.path,
        checkout=checkout,
        warnings=(*plan.warnings, *warnings),
        shell=shell_variables(shell) | plugin_variables(plan),
        config_commit=commit,
    )


def _children(script: Script, project: Project) -> tuple[Child, ...]:
    children = []
    for reference in script.children:
        with suppress(Refused):  # the script gets the error if it ever makes the call
            children.append(Child(reference, project.child(reference)))
    return tuple(children)


def may_use_trees(plan: Plan) -> bool:
    return _mentions(plan, "worktree") or any(kind.isolated for kind in plan.agent_types.values())


def _mentions(plan: Plan, pattern: str) -> bool:
    return any(re.search(pattern, each.source) for each in (plan.script, *(child.script for child in plan.children)))


def _checkout(plan: Plan) -> tuple[Checkout | None, list[str]]:
    """Returns what the plan records of the repository, and warnings about what its worktrees will lack."""
    if (repository := repository_of(plan)) is None:
        return None, []
    try:
        base, uses_trees = repository.commit_of("HEAD"), may_use_trees(plan)
        if base and plan.options.sign and not plan.options.stub:
            check_signing(repository, base)
        has_changes = uses_trees and repository.has_uncommitted_changes()
        checkout = Checkout(str(repository.root), base, has_changes, filter_digests(repository))
        return checkout, filter_warnings(repository) if uses_trees else []
    except GitError as error:
        raise Refused(f"The repository at {repository.root} cannot be read: {error}") from None


def may_use_branch(plan: Plan) -> bool:
    return not plan.options.stub and _mentions(plan, "perdure")


def may_change_branch(plan: Plan) -> bool:
    """Whether a script may merge into the run's branch or rewrite it."""
    return may_use_branch(plan) and _mentions(plan, r"""[.{,\[]\s*['"]?(merge|drop|sync)['"]?\s*[(,}:\]]""")
