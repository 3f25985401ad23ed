"""Turns a caller's options into the plain input of a run, and checks it as far as this machine can."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perdure.client import workers
from perdure.client.backend import Backend
from perdure.client.given_temporal import require_worker
from perdure.common.errors import Refused
from perdure.common.values import Json, JsonObject
from perdure.planning.checks import check_request
from perdure.planning.plugins import plugins_for
from perdure.planning.requests import Request, plain_request, read_request
from perdure.script.find import resolve_script
from perdure.script.parsed import Script
from perdure.views import markdown

MAX_INLINE_BYTES = 1_000_000


@dataclass(frozen=True)
class Checked:
    """A run's request that has passed the client's checks."""

    plain: JsonObject
    request: Request
    script: Script | None
    """The parsed script, or None if only a worker can find it."""
    is_local: bool
    task_queue: str

    @property
    def name(self) -> str:
        source = self.request.source
        return self.script.meta.name if self.script else source.name or Path(source.file or "run").stem

    @property
    def headings(self) -> tuple[str, str]:
        """The run's summary and details for the Temporal UI."""
        return markdown.title(self.script.meta) if self.script else "", markdown.arguments(self.request.args_json)


async def checked(backend: Backend, given: Mapping[str, Json], usual_queue: str | None = None) -> Checked:
    """Checks a request. If it names no task queue, it gets `usual_queue` or else the configured one."""
    request = read_request(plain := plain_request(given))
    task_queue = plain.pop("task_queue", None) or usual_queue or backend.config.task_queue
    is_local = await workers.uses_local_worker(backend, task_queue)
    options, source, script = request.options, request.source, None
    workspace = Path(options.workspace)
    if is_local and not workspace.is_dir():
        raise Refused(f"The workspace {workspace} is not a folder. Check --workspace.", code="invalid_option")
    is_own_file = source.file is not None and os.path.isabs(source.file) and os.path.exists(source.file)
    is_here = is_own_file if options.repo else workspace.is_dir() and not options.config_ref
    if is_here or source.script is not None:
        level = options.project_settings or backend.config.project_settings
        may_be_in_plugin = source.name is not None and (":" in source.name or options.plugin_dir)
        plugins, missing = plugins_for(workspace, options.plugin_dir, level) if may_be_in_plugin else ([], [])
        try:
            script = resolve_script(source, workspace, plugins)
        except Refused as refused:
            raise (Refused("\n".join([str(refused), *missing]), code=refused.code) if missing else refused) from None
        check_request(script, request)
        if options.repo and not is_local:  # its workers share no disk with this machine
            plain = {name: value for name, value in plain.items() if name != "file"} | {"script": script.source}
    if not (is_local or backend.may_start_services):
        await require_worker(backend, task_queue)
    return Checked(plain, request, script, is_local, task_queue)
