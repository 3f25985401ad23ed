"""The commands that look inside a run: watch, history, show and report."""

import json
import sys
from pathlib import Path

import click

from perdure.cli.command import command, connect
from perdure.cli.completion import complete_run, run_argument
from perdure.cli.render.terminal import show, show_json, tell
from perdure.common.errors import Refused


@command("watch")
@click.argument("run", required=False, shell_complete=complete_run)
async def watch(run: str | None, as_json: bool) -> None:
    """Follow and control runs in a live view.

    Closing the view does not stop any run. Without a terminal, or with --json, this command prints one line for each
    change to RUN, which is the last run by default.
    """
    from perdure.cli.foreground import narrate

    client = await connect()
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        return await narrate(client.run(run or "last"), as_json=as_json)
    from perdure.cli.watch.app import Watch

    if handle := client.run(run) if run else None:
        await handle.status()  # refuses an unknown run before the view takes over the screen
    return await Watch(client, handle).run_async()


@command("history")
@run_argument
@click.option("--cursor", type=int, default=0, help="Start after the event with this seq number.")
@click.option("--limit", type=int, default=1000, show_default=True, help="Print at most this many events.")
@click.option("--follow", is_flag=True, help="Print every event as it happens, until the run ends.")
async def history(run: str, cursor: int, limit: int, follow: bool, as_json: bool) -> None:
    """Print a run's events as JSON Lines.

    The last line holds next_cursor, which you can pass to --cursor to get the next page.
    """
    handle, next_cursor = (await connect()).run(run), None
    if follow:
        async for event in handle.events(cursor=cursor):
            click.echo(json.dumps(event))
    else:
        await handle.status()  # detects a run that was terminated in Temporal
        page = await handle.history(cursor=cursor, limit=limit)
        click.echo("".join(f"{json.dumps(event)}\n" for event in page.events), nl=False)
        next_cursor = page.next_cursor
    click.echo(json.dumps({"type": "page", "next_cursor": next_cursor}))


@command("show")
@run_argument
@click.argument("call", type=int)
@click.option("--full", is_flag=True, help="Print long text in full.")
async def show_call(run: str, call: int, full: bool, as_json: bool) -> None:
    """Show one call's prompt, turns, tool use, result and cost."""
    from perdure.common.values import to_plain
    from perdure.views.transcript import heading_of, passages_of

    detail = await (await connect()).run(run).show(call)
    if as_json:
        plain = to_plain(detail)
        return show_json(plain.pop("info") | plain)
    return show("\n".join([heading_of(detail), *(text for _, text in passages_of(detail, whole=full))]))


@command("report")
@run_argument
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write the report to this file, or to standard output if it is -.  [default: RUN.html]",
)
@click.option("--full", is_flag=True, help="Include each call's prompt, tools and answer, and each change's diff.")
async def report(run: str, output: str | None, full: bool, as_json: bool) -> None:
    """Write an HTML report of a run.

    The report is a single page with the run's units, failures, changed files, calls, cost and result. Reports get
    shared, so transcripts and diffs are left out unless you give --full.
    """
    handle = (await connect()).run(run)
    page = await handle.report(full=full)
    if output == "-":
        return show_json({"html": page}) if as_json else click.echo(page.encode())
    path = Path(output or f"{handle.id.replace('/', '-')}.html").expanduser().absolute()
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}. Give another file, with -o.") from None
    return show_json({"path": str(path)}) if as_json else tell(f"Wrote {path}")
