"""The commands that report on runs: status, result, units, list and usage."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click

from perdure.cli.command import command, connect
from perdure.cli.completion import run_argument
from perdure.cli.exit_codes import EXIT_CODES
from perdure.cli.render.terminal import show_json, show_table, tell
from perdure.common.errors import Refused
from perdure.common.quantities import seconds_in
from perdure.common.text import one_line
from perdure.model.labels import as_pairs, from_pairs
from perdure.model.units import UNIT_STATES


@command("status")
@run_argument
async def status(run: str, as_json: bool) -> None:
    """Show a run's progress, its cost and what it needs."""
    from perdure.cli.render.summary import show_summary

    show_summary(await (await connect()).run(run).status(), as_json)


@command("result")
@run_argument
@click.argument("pointer", required=False)
@click.option("--full", is_flag=True, help="In a terminal, print long values and messages in full.")
@click.option(
    "--wait", is_flag=True, help="Wait for the run to end or pause. Ctrl-C stops the waiting, but not the run."
)
async def result(run: str, pointer: str | None, full: bool, wait: bool, as_json: bool) -> int:
    """Print a run's result.

    POINTER is a JSON pointer, such as /findings/0. With one, only that part of the result is printed, in full.
    """
    from perdure.cli.foreground import follow
    from perdure.cli.render.summary import report

    if pointer and not pointer.startswith("/"):
        raise Refused(f"{pointer!r} is not a JSON pointer. Begin it with a slash: /{pointer}", code="invalid_option")
    handle = (await connect()).run(run)
    if (summary := await handle.status()).has_ended or not wait:
        return await report(handle, summary, as_json=as_json, pointer=pointer, full=full)
    return await follow(handle, as_json=as_json, pointer=pointer, full=full)


@command("units")
@run_argument
@click.option(
    "--state",
    metavar="STATE",
    multiple=True,
    shell_complete=lambda _context, _parameter, typed: [each for each in UNIT_STATES if each.startswith(typed)],
    help=f"List only units in this state: {', '.join(UNIT_STATES)}. This flag can be repeated.",
)
async def units(run: str, state: tuple[str, ...], as_json: bool) -> None:
    """List a run's units, with their state, attempts and cost.

    The table shortens long notes. With --json they are whole.
    """
    from perdure.views.wording import dollars

    handle = (await connect()).run(run)
    listed = await handle.units(state=state)
    if as_json:
        return show_json({"run_id": handle.id, "units": listed})
    if not listed:
        return tell(
            f"{handle.id} has no {' or '.join(state)} units."
            if state
            else f"{handle.id} has no units. A script reports them with perdure.unit()."
        )
    rows = [
        [
            one_line(each.key, 200),
            each.state,
            str(each.attempts),
            dollars(each.cost_usd),
            one_line(each.commit or "", 100)[:12],
            one_line(each.note or "", 200),
        ]
        for each in listed
    ]
    return show_table([["Unit", "State", "Attempts", "Cost", "Commit", "Note"], *rows])


def _filter_options(function: Callable[..., Any]) -> Callable[..., Any]:
    since = click.option("--since", metavar="TIME", help="Take only runs that started within this period, such as 12h.")
    label = click.option(
        "--label",
        "labels",
        metavar="KEY=VALUE",
        multiple=True,
        help="Take only runs with this label. This flag can be repeated.",
    )
    everywhere = click.option("--all-namespaces", is_flag=True, help="Take the store's runs of other namespaces too.")
    return since(label(everywhere(function)))


def _filters(since: str | None, labels: tuple[str, ...], all_namespaces: bool) -> dict[str, Any]:
    earliest = datetime.fromtimestamp(max(time.time() - seconds_in("--since", since), 0), UTC) if since else None
    return {"since": earliest, "labels": from_pairs(labels), "all_namespaces": all_namespaces}


@command("list")
@click.option(
    "--limit", type=click.IntRange(1, 100_000), default=20, show_default=True, help="List at most this many runs."
)
@click.option(
    "--status",
    type=click.Choice(list(EXIT_CODES)),
    multiple=True,
    help="List only runs with this status. This flag can be repeated.",
)
@click.option("--name", help="List only runs of this workflow.")
@_filter_options
async def list_runs(limit: int, status: tuple[str, ...], name: str | None, as_json: bool, **flags: Any) -> None:
    """List recent runs, newest first."""
    from perdure.views.wording import cost_of, progress_of

    listed = await (await connect()).list(limit=limit, status=status, name=name, **_filters(**flags))
    if as_json:
        return show_json(listed)
    if not listed:
        return tell(
            "No run matches."
            if status or name or flags["since"] or flags["labels"]
            else "There are no runs yet. Try: perdure run branch-summary --stub"
        )
    return show_table(
        [
            each.run_id,
            each.status,
            f"{each.started_at.astimezone():%Y-%m-%d %H:%M}",
            progress_of(each.calls),
            cost_of(each.usage),
            one_line(each.name, 60),
            *([one_line(each.namespace or "", 60)] if flags["all_namespaces"] else []),
            " ".join(as_pairs(each.labels)),
        ]
        for each in listed
    )


@command("usage")
@click.option(
    "--by", metavar="GROUP", default="script", show_default=True, help="Total by script, model, day or label:KEY."
)
@_filter_options
async def usage(by: str, as_json: bool, **flags: Any) -> None:
    """Total what runs have cost, by script, model, day or label.

    Open runs count as far as they have come. A run counts under the day, in UTC, on which it started.
    """
    from perdure.views.wording import cost_of

    totals = await (await connect()).usage(by=by, **_filters(**flags))
    if as_json:
        return show_json(totals)
    groups = [(one_line(each.key or "(none)", 100), each.runs, each.usage) for each in totals.groups]
    rows = [
        [key, f"{runs:,}", f"{spent.requests:,}", f"{spent.output_tokens:,}", cost_of(spent)]
        for key, runs, spent in (*groups, ("Total", totals.runs, totals.usage))
    ]
    heading = one_line(by[6:], 63) if by.startswith("label:") else by.capitalize()
    return show_table([[heading, "Runs", "Requests", "Output tokens", "Cost"], *rows])
