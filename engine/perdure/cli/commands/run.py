"""The commands that start a run or check its script: run, resume and validate."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from perdure.cli.command import command, connect
from perdure.cli.completion import complete_run
from perdure.cli.exit_codes import EXIT_CODES
from perdure.cli.options import (
    plain_input,
    plugin_dir_option,
    project_settings_option,
    run_options,
    source_options,
    start_options,
)
from perdure.cli.render.terminal import show, show_json, tell
from perdure.common.values import JsonObject

if TYPE_CHECKING:
    from perdure.client import RunHandle


@command("run")
@source_options
@start_options
@run_options
@click.option("--resume", "earlier", metavar="RUN", help="Resume this run, as perdure resume RUN does.")
async def run(earlier: str | None, **flags: Any) -> int:
    """Start a run, show its progress and print its result.

    Ctrl-C stops the run, but closing the terminal does not.
    """
    return await _start(earlier, **flags)


@command("resume")
@click.argument("earlier", metavar="RUN", shell_complete=complete_run)
@source_options
@start_options
@run_options
async def resume(earlier: str, **flags: Any) -> int:
    """Start a new run that reuses the work of one that has ended.

    The new run has the options of RUN, unless you give others. It uses the current contents of RUN's script file,
    unless you give a SOURCE.
    """
    return await _start(earlier, **flags)


async def _start(earlier: str | None, *, detach: bool, as_json: bool, run_id: str | None, **flags: Any) -> int:
    from perdure.cli.interrupts import interrupts, unless

    given = None if earlier else plain_input(flags)
    with interrupts() as interrupted:
        if given is not None:
            starting, clones = _start_new(given, run_id), "repo" in given
        else:
            before = (await connect()).run(earlier or "")
            request = await before.latest_request()
            given = plain_input(flags, earlier_args=request.get("args"), needs_source=False)
            starting, clones = before.resume(id=run_id, **given), "repo" in request
        # Only a clone is slow enough to interrupt. Any other start finishes first, so there is a summary to show.
        if (handle := await (unless(interrupted, starting) if clones else starting)) is None:
            tell("The run was stopped before it began.")
            return EXIT_CODES["stopped"]
        from perdure.cli.foreground import announce, follow

        if detach and not interrupted.is_set():
            return await announce(handle, as_json=as_json)
        return await follow(handle, as_json=as_json, stop_on=interrupted)


async def _start_new(given: JsonObject, run_id: str | None) -> "RunHandle":
    """Does what `Client.start` does, but leaves the imports that follow a run until a worker is busy with it."""
    from perdure.client.backend import Backend
    from perdure.client.launch import start_run
    from perdure.settings.home import Home

    backend = Backend(Home.open(), tell)
    started = await start_run(backend, given, run_id, on_sent=lambda: import_module("perdure.cli.foreground"))
    from perdure.client.handle import RunHandle

    return RunHandle(backend, started)


@command("validate")
@source_options
@click.option("--config-ref", metavar="REF", help="Read the script from this commit.")
@project_settings_option
@plugin_dir_option
async def validate(as_json: bool, **flags: Any) -> None:
    """Check a script without running it.

    This makes every static check, and needs no server or API key. It also lists what would not apply in a run.
    """
    from perdure.planning import validation
    from perdure.settings.config import load_config
    from perdure.settings.home import Home

    plan = await validation.validate(plain_input(flags), load_config(Home.open()))
    script, meta = plan.script, plan.script.meta
    for warning in plan.warnings:
        tell(f"warning: {warning}")
    if as_json:
        show_json(
            {
                "valid": True,
                "name": meta.name,
                "description": meta.description,
                "phases": meta.phases,
                "script_path": script.path,
                "warnings": plan.warnings,
            }
        )
    else:
        show(f"{meta.name} is valid: {script.path}")
