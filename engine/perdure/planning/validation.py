"""Makes every static check of a script, for both `perdure validate` and `Client.validate`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.values import Json
from perdure.model.plan import Plan
from perdure.planning.checks import check_args, refuse_warnings
from perdure.planning.planner import plan_of_script
from perdure.planning.project import config_commit, project_at
from perdure.planning.requests import plain_request, read_request
from perdure.settings.config import Config


async def validate(given: Mapping[str, Json], config: Config) -> Plan:
    """Returns the plan that a run would have, or raises Refused. Neither args nor grants are required.

    The script's own warnings count as errors. The plan's other warnings name what would not apply.
    """
    request = read_request(plain_request(given))
    if (options := request.options).repo:
        raise Refused("Only a worker clones a repository. To check a script in one, run it with stub.")
    workspace = Path(options.workspace).resolve()
    commit = None if options.config_ref is None else config_commit(workspace, options.config_ref)
    files = tuple(map(os.path.realpath, options.mcp_config))
    request = replace(request, options=replace(options, workspace=str(workspace), mcp_config=files))
    with project_at(workspace, commit, options.project_settings or config.project_settings) as opened:
        project, script = opened.running(request.source, options.plugin_dir)
        refuse_warnings(script)
        plan = plan_of_script("", "", script, request, project, config)
    if request.args_json is not None:
        check_args(script, request.args_json)
    if script.selections:
        from perdure.agent.catalog import check_selections  # slow to import

        await check_selections(script, config.aliases)
    return plan
