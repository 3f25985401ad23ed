"""The commands that control an open run: stop, pause, unpause, skip and restart."""

import click

from perdure.cli.command import command, connect
from perdure.cli.completion import run_argument
from perdure.cli.render.summary import show_summary


@command("stop")
@run_argument
@click.option(
    "--force", is_flag=True, help="Record the run as stopped if the Temporal server that it ran on is permanently gone."
)
async def stop(run: str, force: bool, as_json: bool) -> None:
    """Stop a run at once.

    Requests in flight are lost. The work that has finished is kept, and perdure resume reuses it.
    """
    show_summary(await (await connect()).run(run).stop(force=force), as_json)


@command("pause")
@run_argument
async def pause(run: str, as_json: bool) -> None:
    """Pause a run.

    The requests and commands in flight finish, and no new ones start.
    """
    show_summary(await (await connect()).run(run).pause(), as_json)


@command("unpause")
@run_argument
@click.option("--max-cost", type=float, metavar="USD", help="Set a new spending limit, in dollars, for the whole run.")
async def unpause(run: str, max_cost: float | None, as_json: bool) -> None:
    """Continue a paused run, with this shell's credentials."""
    show_summary(await (await connect()).run(run).unpause(max_cost=max_cost), as_json)


@command("skip")
@run_argument
@click.argument("call", type=int)
async def skip(run: str, call: int, as_json: bool) -> None:
    """Stop one call, and return null to the script for it."""
    show_summary(await (await connect()).run(run).skip(call), as_json)


@command("restart")
@run_argument
@click.argument("call", type=int)
async def restart(run: str, call: int, as_json: bool) -> None:
    """Start one agent again from the beginning.

    The files that the agent has already changed stay as they are.
    """
    show_summary(await (await connect()).run(run).restart(call), as_json)
