"""The schedule command and its subcommands."""

from typing import TYPE_CHECKING, Any

import click

from perdure.cli.command import command, connect
from perdure.cli.options import plain_input, run_options, source_options
from perdure.cli.render.terminal import show, show_json, show_table, tell
from perdure.common.text import one_line

if TYPE_CHECKING:
    from perdure.client import Schedule

name_argument = click.argument("schedule", metavar="NAME")


def _row(each: "Schedule") -> list[str]:
    coming = f"next {each.next_times[0].astimezone():%Y-%m-%d %H:%M:%S %Z}" if each.next_times else "never again"
    last = f"last {each.recent_runs[0]}" if each.recent_runs else ""
    return [one_line(cell, 250) for cell in (each.name, each.when, "paused" if each.paused else coming, last)]


def _show(each: "Schedule", as_json: bool) -> None:
    return show_json(each) if as_json else show_table([_row(each)])


@command("add")
@name_argument
@click.option("--cron", metavar="EXPRESSION", help="Start runs at these times, such as '0 9 * * 1-5' or @daily.")
@click.option("--every", metavar="TIME", help="Start runs at this interval, such as 1h.")
@click.option(
    "--time-zone",
    "--timezone",
    metavar="ZONE",
    help="Set the time zone of --cron, such as Europe/Paris.  [default: UTC]",
)
@click.option(
    "--overlap",
    type=click.Choice(["skip", "queue", "allow"]),
    default="skip",
    show_default=True,
    help="Choose what happens if the previous run is still open: skip starts no run, queue queues one run, "
    "and allow runs both.",
)
@click.option("--replace", is_flag=True, help="Replace an existing schedule with this name.")
@source_options
@run_options
async def add(schedule: str, as_json: bool, **flags: Any) -> None:
    """Add a schedule that starts a run at set times.

    NAME is the schedule's name. Its runs are unattended, and those that need your attention appear in the inbox.
    """
    given = plain_input(flags)
    _show(await (await connect()).add_schedule(schedule, **given), as_json)


@command("list")
async def list_schedules(as_json: bool) -> None:
    """List the schedules and when each will next start a run."""
    found = await (await connect()).schedules()
    if as_json:
        return show_json(found)
    return show_table(map(_row, found)) if found else tell("There are no schedules.")


@command("pause")
@name_argument
async def pause(schedule: str, as_json: bool) -> None:
    """Pause a schedule, so that it starts no runs.

    A run that is already open continues.
    """
    _show(await (await connect()).schedule(schedule).pause(), as_json)


@command("unpause")
@name_argument
async def unpause(schedule: str, as_json: bool) -> None:
    """Let a paused schedule start runs again."""
    _show(await (await connect()).schedule(schedule).unpause(), as_json)


@command("trigger")
@name_argument
async def trigger(schedule: str, as_json: bool) -> None:
    """Start a schedule's run now, if its --overlap allows that."""
    _show(await (await connect()).schedule(schedule).trigger(), as_json)


@command("remove")
@name_argument
async def remove(schedule: str, as_json: bool) -> None:
    """Delete a schedule, but keep its runs."""
    await (await connect()).schedule(schedule).remove()
    return show_json({"removed": schedule}) if as_json else show(f"Removed {schedule}")


schedule_group = click.Group(
    "schedule",
    [add, list_schedules, pause, unpause, trigger, remove],
    help="Schedule runs to start at set times.",
)
