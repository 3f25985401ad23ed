"""The commands for runs that exist: status, result, list, stop, pause and unpause."""

from typing import TYPE_CHECKING

import click

from perdure.cli.common import command, connect, show, show_json, tell
from perdure.common.text import one_line

if TYPE_CHECKING:
    from perdure.client import Summary

_run_argument = click.argument("run")


def _show_summary(summary: "Summary", as_json: bool) -> None:
    from perdure.cli.reporting import described

    if as_json:
        show_json(summary)
    else:
        show("\n".join(filter(None, [described(summary), summary.ui_url])))


@command("status")
@_run_argument
async def status(run: str, as_json: bool) -> None:
    """Show how far a run is, what it has cost and what it needs.

    RUN is an id, a unique prefix of one, or "last".
    """
    _show_summary(await (await connect()).run(run).status(), as_json)


@command("result")
@_run_argument
@click.option("--wait", is_flag=True, help="Follow the run until it ends or pauses. Ctrl-C only leaves.")
async def result(run: str, wait: bool, as_json: bool) -> int:
    """Print a run's result."""
    from perdure.cli.attending import attend
    from perdure.cli.reporting import report

    handle = (await connect()).run(run)
    if (summary := await handle.status()).has_ended or not wait:
        return report(summary, as_json=as_json)
    return await attend(handle, as_json=as_json)


@command("list")
@click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True)
async def list_runs(limit: int, as_json: bool) -> None:
    """List recent runs, newest first."""
    listed = await (await connect()).list(limit=limit)
    if as_json:
        return show_json(listed)
    if not listed:
        return tell("There are no runs yet. Try: perdure run branch-summary --stub")
    width = max(len(each.run_id) for each in listed)
    for each in listed:
        started = f"{each.started_at.astimezone():%Y-%m-%d %H:%M}"
        show(f"{each.run_id:{width}}  {each.status:9}  {started}  {one_line(each.name, 60)}")
    return None


@command("stop")
@_run_argument
async def stop(run: str, as_json: bool) -> None:
    """Stop a run. What it has finished is kept for resume."""
    _show_summary(await (await connect()).run(run).stop(), as_json)


@command("pause")
@_run_argument
async def pause(run: str, as_json: bool) -> None:
    """Let the requests in flight finish, and start no more."""
    _show_summary(await (await connect()).run(run).pause(), as_json)


@command("unpause")
@_run_argument
@click.option("--max-cost", type=float, metavar="USD", help="A new ceiling on the run's whole cost.")
async def unpause(run: str, max_cost: float | None, as_json: bool) -> None:
    """Go on with a paused run, with this shell's credentials."""
    _show_summary(await (await connect()).run(run).unpause(max_cost=max_cost), as_json)


COMMANDS = (status, result, list_runs, stop, pause, unpause)
