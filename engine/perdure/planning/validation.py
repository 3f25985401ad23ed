"""Makes every static check of a script, for both `perdure validate` and `Client.validate`."""

from collections.abc import Callable, Mapping
from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.values import Json
from perdure.planning.checks import check_args, refuse_warnings
from perdure.planning.requests import plain_request, read_request
from perdure.script.find import resolve_script
from perdure.script.parsed import Script
from perdure.settings.config import Config


async def validate(given: Mapping[str, Json], config: Callable[[], Config]) -> Script:
    """Returns the script, or raises Refused. Warnings count as errors, and neither args nor grants are required."""
    request = read_request(plain_request(given))
    if request.options.repo:
        raise Refused("Only a worker clones a repository. To check a script in one, run it with stub.")
    workspace, ref = Path(request.options.workspace).resolve(), request.options.config_ref
    if ref is None:
        script = resolve_script(request.source, workspace)
    else:
        from perdure.planning.project import config_commit, project_at  # slow to import

        with project_at(workspace, config_commit(workspace, ref), None) as project:
            script = project.script(request.source)
    refuse_warnings(script)
    if request.args_json is not None:
        check_args(script, request.args_json)
    if script.selections:
        from perdure.agent.catalog import check_selections  # slow to import

        await check_selections(script, config().aliases)
    return script
