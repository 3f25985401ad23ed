"""Resolves a run's plain input against the files on this machine."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from perdure.agent.definitions import agent_types, project_instructions
from perdure.agent.models import ALIASES, DEFAULT_MODEL
from perdure.common.errors import Refused
from perdure.local.config import Config
from perdure.local.home import Home
from perdure.run.admission import check_request
from perdure.run.options import Options, Request
from perdure.run.plan import SHELL_VARIABLES, Checkout, Child, Plan, branch_name
from perdure.script.find import resolve_child, resolve_script
from perdure.script.model import Script
from perdure.script.parse import INLINE_PATH
from perdure.workspace.branch import RunBranch
from perdure.workspace.git import GitError, Repository


def with_real_paths(options: Options) -> Options:
    def real(path: str, what: str) -> str:
        try:
            found = Path(path).expanduser().resolve()
            if found.is_dir():
                return str(found)
        except (OSError, ValueError, RuntimeError):
            pass
        raise Refused(f"The {what} {path!r} is not a folder on the worker's machine. Check the path.")

    writable = tuple(real(path, "writable path") for path in options.writable)
    return replace(options, workspace=real(options.workspace, "workspace"), writable=writable)


def make_plan(run_id: str, key: str, request: Request, home: Home, config: Config, shell: Mapping[str, str]) -> Plan:
    workspace = Path(request.options.workspace)
    if workspace.is_relative_to(home.path):
        raise Refused(
            f"The workspace {workspace} is inside perdure's home, which agents may not see. Give another workspace."
        )
    script = resolve_script(request.source, workspace)
    check_request(script, request)
    children = _children(script, workspace)
    types = agent_types(workspace)
    aliases = ALIASES | config.aliases
    model = next(name for name in (request.options.model, config.model, DEFAULT_MODEL) if name and name != "inherit")
    dialect = request.options.dialect or ("bb" if ".bb" in Path(script.path).parts else "claude")
    sources = [script.source, *(child.script.source for child in children)]
    may_use_trees = any("worktree" in source for source in sources) or any(kind.isolated for kind in types.values())
    return Plan(
        run_id=run_id,
        key=key,
        chain=key,
        script=script,
        options=replace(
            request.options,
            model=aliases.get(model, model),
            dialect=dialect,
            branch=request.options.branch or branch_name(run_id),
        ),
        args_json=request.args_json,
        script_path=_editable_path(script, run_id, key, home),
        children=children,
        agent_types=types,
        aliases=aliases,
        project_instructions=project_instructions(workspace),
        checkout=_checkout(workspace, look_for_changes=may_use_trees),
        shell={name: shell[name] for name in SHELL_VARIABLES if name in shell},
        history_events=config.history_events,
        warnings=tuple(map(str, script.warnings)),
    )


def _children(script: Script, workspace: Path) -> tuple[Child, ...]:
    children = []
    for reference in script.children:
        with suppress(Refused):  # the script hears of it when it makes the call, if it ever does
            children.append(Child(reference, resolve_child(reference, workspace)))
    return tuple(children)


def _checkout(workspace: Path, *, look_for_changes: bool) -> Checkout | None:
    if (repository := Repository.around(workspace)) is None:
        return None
    try:
        base = repository.commit_of("HEAD")
        return Checkout(str(repository.root), base, look_for_changes and repository.has_uncommitted_changes())
    except GitError as error:
        raise Refused(f"The repository at {repository.root} cannot be read: {error}") from None


def claim_branch(plan: Plan) -> None:
    """For a run that resumes none, if it may merge."""
    repository, base = Repository.around(Path(plan.options.workspace)), plan.checkout and plan.checkout.base_commit
    may_merge = any("perdure" in script.source for script in (plan.script, *(child.script for child in plan.children)))
    if repository and base and may_merge and not plan.options.stub:
        RunBranch(repository, plan.options.branch or "", base).claim()


def _editable_path(script: Script, run_id: str, key: str, home: Home) -> str:
    if script.path != INLINE_PATH:
        return script.path
    path = home.path / "scripts" / f"{re.sub(r'[^A-Za-z0-9_-]+', '-', run_id)[:80]}-{key[-6:]}.js"
    path.parent.mkdir(exist_ok=True)
    path.write_text(script.source, encoding="utf-8")
    return str(path)
