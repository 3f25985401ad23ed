"""The bounds and environment of a trusted command. It shares no folder with agents that a grant has not named."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from perdure.model.plan import Plan
from perdure.settings.home import WorkerPaths
from perdure.workspace.call_context import CallContext
from perdure.workspace.git import lfs
from perdure.workspace.git.repository import WITHOUT_USER_CONFIG, Repository, without_folders
from perdure.workspace.sandbox.bounds import CAN_REMAP, Access, Bounds, Rule
from perdure.workspace.sandbox.policy import (
    UNATTENDED,
    inherited_variables,
    masking_rules,
    needed_paths,
    secret_paths,
    shared_temp_folders,
)

_QUIET_GH = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "DO_NOT_TRACK": "1"}


def trusted_bounds(
    plan: Plan,
    paths: WorkerPaths,
    repository: Repository | None,
    folder: Path,
    remotes: Collection[Path],
    context: CallContext,
) -> Bounds:
    """Creates the command's folders in `folder`. `remotes` are those that are folders on this machine."""
    options, cwd, temp = plan.options, folder / "repository", folder / "tmp"
    for each in (cwd, temp):
        each.mkdir(parents=True)
    if options.permissions == "full-access":
        return Bounds(cwd, temp, [], network=True, confined=False)
    seen_temp = Path("/tmp") if CAN_REMAP else temp
    readable = needed_paths(replace(plan, shell={"PATH": _search_path(plan, repository)}), paths)
    readable += [repository.common_dir / "objects", lfs.store_of(repository)] if repository else []
    granted: Access = "read" if options.permissions == "read-only" else "write"
    rules = [*masking_rules(), Rule(seen_temp, "write", temp), *(Rule(path, "read") for path in readable)]
    writable = [Path(path) for path in options.writable]
    rules += [Rule(path, granted) for path in writable]
    others = (path for path in remotes if not any(map(path.is_relative_to, writable)))
    rules += [Rule(path, "write" if options.trusted_network else "read") for path in others]
    rules += [Rule(path, "hidden") for path in (*secret_paths(paths), *context.logins)]
    return Bounds(
        cwd,
        seen_temp,
        [*rules, Rule(cwd, "write")],
        network=options.network or options.trusted_network,
        hosts=options.allow_host,
        closed_ports=context.closed_ports,
    )


def trusted_environment(
    plan: Plan, repository: Repository | None, bounds: Bounds, context: CallContext
) -> dict[str, str]:
    own = {"PATH": _search_path(plan, repository), **WITHOUT_USER_CONFIG, **_QUIET_GH}
    own |= {name: str(bounds.temp) for name in ("TMPDIR", "XDG_CACHE_HOME", "XDG_STATE_HOME")}
    return {**inherited_variables(bounds), **UNATTENDED, **own, **context.granted, **context.trusted}


def _search_path(plan: Plan, repository: Repository | None) -> str:
    places = [repository.root, repository.common_dir] if repository else [Path(plan.options.workspace)]
    writable = [*places, *map(Path, plan.options.writable), *shared_temp_folders()]
    return without_folders(plan.shell.get("PATH", "").split(os.pathsep), writable)
