"""Finds a run's script on this machine and makes its static checks. It is apart from `client`, to import quickly."""

from pathlib import Path

from perdure.common.errors import Refused
from perdure.planning.checks import check_strictly
from perdure.planning.requests import Request
from perdure.script.find import resolve_script
from perdure.script.parsed import Script


def validated_script(request: Request) -> Script:
    """Raises Refused. The models that it selects are left to `check_selections`."""
    if request.options.repo:
        raise Refused("Only a worker clones a repository. To check a script in one, run it with stub.")
    workspace, ref = Path(request.options.workspace).resolve(), request.options.config_ref
    if ref is None:
        check_strictly(script := resolve_script(request.source, workspace), request)
        return script
    from perdure.planning.project import (
        config_commit,  # slow to import
        project_at,  # slow to import
    )

    with project_at(workspace, config_commit(workspace, ref)) as project:
        check_strictly(script := project.script(request.source), request)
    return script
