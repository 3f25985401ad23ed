"""stop, pause, unpause, skip and restart."""

import click

from perdure.cli.command import command, connect
from perdure.cli.completion import run_argument
from perdure.cli.render.summary import show_summary


@command("stop")
@run_argument
@click.option("--force", is_flag=True, help="Record it as stopped if the Temporal that it ran on is gone for good.")
async def stop(run: str, force: bool, as_json: bool) -> None:
    """Stop a run. What it has finished is kept for resume."""
    show_summary(await (await connect()).run(run).stop(force=force), as_json)


@command("pause")
@run_argument
async def pause(run: str, as_json: bool) -> None:
    """Let the requests in flight finish, and start no more."""
    show_summary(await (await connect()).run(run).pause(), as_json)


@command("unpause")
@run_argument
@click.option("--max-cost", type=float, metavar="USD", help="A new ceiling on the run's whole cost.")
async def unpause(run: str, max_cost: float | None, as_json: bool) -> None:
    """Go on with a paused run, with this shell's credentials."""
    show_summary(await (await connect()).run(run).unpause(max_cost=max_cost), as_json)


@command("skip")
@run_argument
@click.argument("call", type=int)
async def skip(run: str, call: int, as_json: bool) -> None:
    """Stop one call, and give the script null for it."""
    show_summary(await (await connect()).run(run).skip(call), as_json)


@command("restart")
@run_argument
@click.argument("call", type=int)
async def restart(run: str, call: int, as_json: bool) -> None:
    """Have one agent start afresh. The files that it has changed stay as they are."""
    show_summary(await (await connect()).run(run).restart(call), as_json)


COMMANDS = (stop, pause, unpause, skip, restart)
