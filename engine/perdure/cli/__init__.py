"""The command line. Commands import what they need when they run, so that `--help` and `validate` are quick."""

import atexit
import gc
import os
import sys
from contextlib import suppress

import click

from perdure.cli.command import PLACEHOLDERS
from perdure.cli.commands import (
    authoring,
    codec,
    completion,
    diff,
    fetch,
    inspect,
    providers,
    questions,
    run,
    saved,
    schedules,
    services,
    status,
    steering,
    upkeep,
)
from perdure.cli.sections import SectionedGroup

SECTIONS: dict[str, tuple[click.Command, ...]] = {
    "Starting runs": (run.run, run.resume, run.validate),
    "Following runs": (
        status.status,
        status.result,
        status.units,
        diff.diff,
        status.list_runs,
        status.usage,
        inspect.watch,
        inspect.show_call,
        inspect.history,
        inspect.report,
        fetch.fetch,
        questions.inbox,
    ),
    "Controlling runs": (
        steering.stop,
        steering.pause,
        steering.unpause,
        questions.answer,
        steering.skip,
        steering.restart,
    ),
    "Scripts and schedules": (saved.workflows, saved.save, authoring.draft, authoring.types, schedules.schedule_group),
    "Models and coding agents": (providers.providers, authoring.skill, authoring.mcp),
    "Services and upkeep": (
        services.up,
        services.down,
        services.worker,
        codec.codec,
        upkeep.doctor,
        upkeep.gc,
        upkeep.delete,
        completion.completion,
    ),
}
"""Every command, under its heading and in the order in which `perdure --help` lists it."""


@click.group(
    cls=SectionedGroup,
    sections=SECTIONS,
    epilog=f"{PLACEHOLDERS['RUN']} For a command's own help, type: perdure COMMAND --help",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="perdure")
def main() -> None:
    """perdure runs multi-agent scripts as Temporal workflows, so that they survive crashes and outages.

    To try it without an API key, run a bundled workflow on sample answers, and then look at the run:

    \b
      perdure run branch-summary --stub
      perdure status last
    """


def launch() -> None:
    """Runs the command line, with rare garbage collection and no interpreter teardown, since both are slow."""
    gc.set_threshold(200_000)
    try:
        main()
    except SystemExit as ending:
        if not isinstance(ending.code, int | None):
            raise
        atexit._run_exitfuncs()
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(ending.code or 0)
